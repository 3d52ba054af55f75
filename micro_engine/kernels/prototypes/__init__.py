"""The C types of the functions that drivers call, in a module for each family of layers."""
