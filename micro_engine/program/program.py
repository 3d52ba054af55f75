"""The whole program, with a place for every tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from micro_engine.graph import Port, Tensor
from micro_engine.program.code import Code, Symbols
from micro_engine.program.frames import Frame, Instruction, flatten
from micro_engine.program.step import Step
from micro_engine.targets import Target

HEAD_BYTES = 4
CALL_CYCLES = 300  # about what the runtime and a kernel spend on one call, beside its work


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that is planned as one piece: a tensor and its views, or a step's scratch."""

    name: str
    bytes: int
    region: Literal["arena", "state"] = "arena"
    is_ring: bool = False  # it holds only the latest `bytes` bytes of its tensor
    input: int | None = None  # the model input that it holds, unless the user registers their own
    # If not 0, it is a sliding state in a ring, which turns by this many bytes after each run.
    # Places in it are those of the first run: the new rows come last, and then the ring's head.
    turn: int = 0

    @property
    def head_at(self) -> int:
        """In a ring that turns, the place of the word that says where the new rows go."""
        return self.bytes - HEAD_BYTES

    @property
    def new_rows_at(self) -> int:
        return self.head_at - self.turn


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0


class Lifetime(NamedTuple):
    """The schedule positions between which a buffer can be handed to the user."""

    ready: int
    overwritten: int | None


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    target: Target
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    source_outputs: tuple[int, ...]  # how many outputs each node of the source model has
    init: Frame  # gives the state its first value, and never touches the arena
    main: Frame
    last: Frame  # writes state back
    places: Mapping[Tensor, Place]  # of all tensors but constants
    scratch: Mapping[Step, Buffer]
    has_input_slots: bool = True  # without them the user has to register every input

    # The memory plan.
    addresses: Mapping[Buffer, int] = field(default_factory=dict)  # each in its region
    lifetimes: Mapping[Buffer, Lifetime] = field(default_factory=dict)
    arena_bytes: int = 0
    fast_arena_bytes: int = 0  # the first part of the arena, which may be a buffer of its own
    state_bytes: int = 0
    stack_bytes: int | None = None  # a bound for one call into the library, where one is known

    @cached_property
    def stages(self) -> Frame:
        return Frame(self.name, (self.init, self.main, self.last))

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(dict.fromkeys(self.stages.steps()))

    @cached_property
    def schedule(self) -> tuple[Instruction, ...]:
        return tuple(flatten(self.stages))

    @cached_property
    def kernels(self) -> tuple[Code, ...]:
        """The distinct kernels that the steps call."""
        return tuple(dict.fromkeys(step.kernel for step in self.steps if step.kernel))

    @cached_property
    def symbols(self) -> Symbols:
        return Symbols(self.kernels)

    def kernel_name(self, step: Step) -> str:
        """The kernel's symbol in the generated C, or "" for a step that runs no code."""
        return self.symbols.resolve(step.kernel.name) if step.kernel else ""

    @cached_property
    def cycles(self) -> int:
        """An estimate, with each loop's body counted once."""
        return sum(step.cycles for step in self.steps) + CALL_CYCLES * len(self.schedule)

    @property
    def slow_arena_bytes(self) -> int:
        return self.arena_bytes - self.fast_arena_bytes

    def address(self, tensor: Tensor) -> int:
        buffer, offset = self.places[tensor]
        return self.addresses[buffer] + offset
