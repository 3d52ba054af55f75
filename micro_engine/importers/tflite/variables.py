"""A file's variables, as the graph's states."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from micro_engine.errors import require
from micro_engine.graph import State, Tensor


@dataclass
class Variables:
    """The variables' values at one point of a run.

    A key is a resource's number, a variable tensor's first value, or a node and a role.
    """

    values: dict[Hashable, Tensor] = field(default_factory=dict)
    is_open: bool = True  # whether variables can be added, which they cannot in a loop or a branch
    _firsts: dict[Hashable, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def declare(self, key: Hashable, initial: Tensor) -> Tensor:
        """Makes variable `key` a state of the graph, starting as the constant `initial`."""
        require(self.is_open, f"{initial.name!r} is state that only a loop or a branch knows")
        current = self.values[key] = Tensor(initial.name, initial.type)
        self._firsts[key] = current, initial
        return current

    def assign(self, key: Hashable, value: Tensor) -> None:
        before = self.values.get(key)
        require(
            before or self.is_open, f"{value.name!r} is state that only a loop or a branch knows"
        )
        require(
            not before or (before.dtype, before.shape) == (value.dtype, value.shape),
            f"it gives {value.type} to a variable that is {before and before.type}",
        )
        self.values[key] = value

    def currents(self) -> dict[Hashable, Tensor]:
        """Each state's value when a run begins."""
        return {key: current for key, (current, _) in self._firsts.items()}

    def states(self) -> tuple[State, ...]:
        return tuple(
            State(current, self.values[key], initial.value)
            for key, (current, initial) in self._firsts.items()
        )
