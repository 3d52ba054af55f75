"""The exception for generated C that misbehaves. Rejected input raises `Error` instead."""


class KernelFault(RuntimeError):
    """The C crashed, or wrote where it may not."""
