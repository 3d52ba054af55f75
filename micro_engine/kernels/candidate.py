"""One way to compute a node, as lowering sees it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from micro_engine.graph import Array, Tensor
from micro_engine.kernels.parameters import Record, declare, encode
from micro_engine.kernels.source import c_code
from micro_engine.program import WHOLE, Code, Rows


@dataclass(frozen=True, eq=False)
class Packed:
    """Weights in a microkernel's own layout, which are packed only if its candidate is the best.

    `pack` gives None if the values fail a validity condition, and the next best is then tried.
    """

    pack: Callable[[], Array | None]
    bytes: int  # an estimate, without the padding to whole tiles
    passes: float  # how often a run reads them from flash, if it makes a single call
    staging_cycles: float = 0  # for each pass, if the pass copies them to scratch
    is_shared: bool = False  # it is the same for all layers with these weights and this `layout`
    layout: str = ""


Operand = Tensor | Array | Packed


@dataclass(frozen=True, eq=False)
class Candidate:
    kernel: Code | None  # None: the output is a view of the first input
    inputs: tuple[Operand, ...]
    parameters: bytes = b""
    cycles: int = 0  # an estimate
    rows: Rows = WHOLE
    scratch_bytes: int = 0
    # Whether it exists, or is valid, only for some weights, scales or zero points. Every node has
    # a candidate that is not value-dependent, and `--updatable` takes the best of those.
    value_dependent: bool = False
    refetched_bytes: float = 0  # of code, by those of its loops that outgrow the cache
    # If a run skips most of its code and constants, as a walk of trees does: what it reads of them.
    visited_bytes: float | None = None
    view_offset: int = 0  # in bytes; a multiple of 4, and of the element's size
    is_compact: bool = False  # it is there to save flash, so it counts only where that has a price

    @classmethod
    def of(
        cls,
        template: str,
        name: str,
        parameters: Record,
        inputs: Sequence[Operand],
        *,
        cycles: float,
        rows: Rows = WHOLE,
        scratch_bytes: int = 0,
        value_dependent: bool = False,
        needs: tuple[Code, ...] = (),
        **values: Hashable,
    ) -> "Candidate":
        """A candidate whose C is `template`, rendered with `name` and `values`.

        The template defines the function `name`, which finds `parameters` in a struct
        `NAME_parameters`. Kernels of one name must have the same text.
        """
        if parameters:
            needs = (*needs, declare(f"{name}_parameters", parameters))
        kernel, data = c_code(template, name, needs, **values), encode(parameters)
        return cls(kernel, tuple(inputs), data, round(cycles), rows, scratch_bytes, value_dependent)
