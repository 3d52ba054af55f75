"""What the SWAR microkernels need of an instruction set."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from micro_engine.kernels.source import Lines

Shift = Literal["left", "right", "signed_right"]
Condition = Literal["equal", "unequal", "below", "at_least", "positive"]  # "below" is unsigned


class Registers(NamedTuple):
    """Register roles outside the innermost loops. The first four hold a C function's arguments.

    An innermost loop may borrow all but `weights` and `at`, and the GEMM's may borrow `at` too.
    """

    result: str
    spare: str
    value: str
    at: str
    start: str  # these two, `span` and `margin` hold a filter's constants; see `requantize`
    slope: str
    out: str
    weights: str
    span: str  # this and `margin` can only be moved and compared
    margin: str


@runtime_checkable
class Machine(Hashable, Protocol):
    name: str
    registers: Registers
    accumulators: tuple[str, ...]  # they can only be moved and added to
    load_cycles: int  # also of a store
    dwconv_pixels: int  # the most in a tile
    gemm_unrolled: int  # the most steps in an iteration: 4 or 8
    gemv_tiles: tuple[int, ...]  # the numbers of filters that `gemv` can take

    def frame(self, words: int, body: Iterable[str], after: Iterable[str] = ()) -> Lines:
        """A C function with `words` of stack at sp, and then its subroutines."""

    def move(self, to: str, source: str) -> Lines: ...
    def constant(self, to: str, value: int) -> Lines: ...
    def add(self, to: str, other: str) -> Lines: ...
    def subtract(self, to: str, first: str, second: str) -> Lines: ...
    def multiply(self, to: str, first: str, second: str) -> Lines: ...
    def invert(self, register: str) -> Lines: ...
    def shift(self, kind: Shift, to: str, source: str, bits: int) -> Lines: ...
    def load(self, to: str, base: str, offset: int) -> Lines: ...
    def store(self, source: str, base: str, offset: int) -> Lines: ...
    def store_byte(self, source: str, base: str) -> Lines: ...
    def jump(self, label: str) -> Lines: ...

    def add_constant(self, to: str, source: str, value: int) -> Lines:
        """A large value clobbers the register `spare`."""

    def load_words(self, registers: Sequence[str], base: str) -> Lines:
        """Loads `registers`, in the order of `Registers`, and moves `base` past their words.
        May clobber `result` and `spare`."""

    def branch(self, condition: Condition, first: str, second: str | None, label: str) -> Lines:
        """Compares with zero if there is no `second`. A forward branch has a short range."""

    def call(self, label: str) -> Lines:
        """Calls this machine's `requantize`. Clobbers the register `value`."""

    def requantize(self) -> Lines:
        """TFLite Micro's requantisation of `result`, by the `exact_constants` at `spare`.

        A subroutine that changes no registers but those two and `value`, and a C function too.
        """

    def gather(self) -> Lines:
        """The `GATHER` function, which packs three pixels into lanes as `gemm_s8` describes."""

    def gemm_steps(self, accumulators: Sequence[Sequence[str]], unrolled: int) -> Lines:
        """For `slope` steps, a multiple of `unrolled`: adds to accumulators[filter][word] that word
        at `out` times that filter's byte at `weights`. Moves both pointers on."""

    def gemm_cycles(self, words: int, filters: int) -> float:
        """The cycles for one step of `gemm_steps`."""

    def dwconv_taps(self, accumulators: Sequence[str], count: int, stride: int, size: int) -> Lines:
        """For `count` pointers at `out` and aligned weights of `size` bytes at `weights`: adds to
        each accumulator the weight times an input, from pointer + `at` on and `stride` apart.
        Moves `out` on."""

    def dwconv_cycles(self, pixels: int) -> float:
        """The cycles for one tap of `dwconv_taps`."""

    def gemv(self, filters: int, straight: int, unrolled: int) -> Lines:
        """The C function that `gemv_s8` describes, for a depth of `straight` plus any multiple
        of `unrolled`."""

    def gemv_cycles(self, filters: int) -> float:
        """The cycles that `gemv` takes for each input element."""


def register_map(machine: Machine, **roles: str) -> list[tuple[Sequence[str], str, str]]:
    """The register map, with `roles` keyed by field of `Registers`. Physical names are kept,
    since the innermost loops borrow most of them."""
    r = machine.registers
    accumulators = [each for each in machine.accumulators if each.isalnum()]  # not on the stack
    return [
        *(([getattr(r, name)], "", role) for name, role in roles.items()),
        ([r.weights], "", "the next packed weights"),
        ((r.start, r.slope, r.span, r.margin), "", "requantisation's start, slope, span, margin"),
        (accumulators, "", "accumulators"),
    ]


def leaf_map(machine: Machine, *arguments: str) -> list[tuple[Sequence[str], str, str]]:
    """The register map of a small function, whose other registers are all temporaries."""
    pairs = zip(machine.registers, arguments, strict=False)
    return [([register], "", f"on entry, {argument}") for register, argument in pairs]


class Slots:
    """Named words of a function's stack frame."""

    def __init__(self, machine: Machine, *names: str) -> None:
        self._machine, self.names = machine, names

    def load(self, register: str, name: str) -> Lines:
        lines = self._machine.load(register, "sp", 4 * self.names.index(name))
        return (f"{line} /* {name} */" for line in lines)

    def store(self, register: str, name: str) -> Lines:
        lines = self._machine.store(register, "sp", 4 * self.names.index(name))
        return (f"{line} /* {name} */" for line in lines)

    def add(self, register: str, name: str, value: int) -> Lines:
        """Adds to a word, and leaves it in `register` too."""
        yield from self.load(register, name)
        yield from self._machine.add_constant(register, register, value)
        yield from self.store(register, name)
