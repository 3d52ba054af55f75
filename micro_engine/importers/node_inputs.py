"""Access to a node's inputs by position, which the rules of every file format share."""

from micro_engine.errors import Error
from micro_engine.graph import Tensor

DATA_DEPENDENT = "shapes must be known when compiling; export the model with fixed sizes"


class NodeInputs:
    """The base of each importer's `NodeContext`."""

    inputs: tuple[Tensor | None, ...]  # None for an optional input that the file leaves out

    def input(self, index: int) -> Tensor:
        """An input that the operator needs. Refuses a node that lacks it."""
        if tensor := self.optional(index):
            return tensor
        raise Error(f"it lacks input {index}")

    def optional(self, index: int) -> Tensor | None:
        """An input, or None if it is left out. A tensor without elements counts as given."""
        return self.inputs[index] if index < len(self.inputs) else None

    def expect_known(self, tensor: Tensor) -> None:
        """Refuses an input that decides a shape and is not a constant."""
        if tensor.data is None:
            raise Error(f"{tensor.name!r} depends on input data, and {DATA_DEPENDENT}")
