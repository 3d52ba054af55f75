"""Makes a candidate from a driver's template, a layer and a microkernel."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from micro_engine.kernels.candidate import Candidate, Operand, Packed
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import STAGE, Microkernel
from micro_engine.kernels.nibbles import unpacked_when_staged
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.source import Prototype, c_code
from micro_engine.program import Code, Rows, title_of, unique_name

Functions = Mapping[str, tuple[Prototype, Code | None]]  # by the driver's name for each
# A module's drivers, by the kind of layer and the class of microkernel that each takes.
Drivers = dict[tuple[type, type], Callable[[Any, Any], Iterable[Candidate]]]

_Microkernel = TypeVar("_Microkernel", bound=Microkernel)
_MOST_COPIED_BYTES = 32 * 1024  # of weights that are staged unchanged


def bind(
    template: str,
    layer: Layer,
    microkernel: Microkernel,
    functions: Functions,
    operands: Mapping[str, Operand],
    parameters: Record,
    rows: Rows,
    cycles: float = 0,
    scratch_bytes: int = 0,
    title: str = "",
    refetched_bytes: float = 0,
    variant: str = "",
) -> Candidate:
    """The kernel is a one-line function that calls `drivers/TEMPLATE` with `functions`.

    So all layers share one copy of the driver. The kernel has its microkernel's name, but opens
    with `title`, or else with the template's first word. `cycles` are the driver's own.

    A driver with the function "stage" gets room for a panel of weights after its own scratch.
    `variant` ends the driver's name, where a template serves both with that function and without.
    """
    panel_at = "index * p->panel_output_bytes"
    if isinstance(layer, FourBitGemm) and layer.repeated:
        last = (layer.filters - layer.repeated - layer.group_filters) * layer.output.element_bytes
        parameters, variant = {**parameters, "last_panel_at": last}, f"{variant}_ragged"
        panel_at = f"me_min({panel_at}, p->last_panel_at)"
    if "stage" in functions:
        staged_at = -(-scratch_bytes // 4) * 4
        parameters = {**parameters, "staged_at": staged_at}
        if microkernel.staging:
            scratch_bytes = staged_at + microkernel.staging.bytes
    low, high = clamp_bounds(layer, microkernel)
    shared = Candidate.of(
        f"drivers/{template}",
        f"drive_{template}{variant}",
        {"output_row_bytes": rows.output_bytes, "activation_min": low, "activation_max": high}
        | dict(parameters),
        list(operands.values()),
        cycles=cycles + microkernel.cycles,
        rows=replace(rows, keeps_scratch=False),
        scratch_bytes=scratch_bytes,
        value_dependent=microkernel.value_dependent,
        needs=tuple(typedef(prototype) for prototype, _ in functions.values()),
        arguments=", ".join(f"{kind.name} *{role}" for role, (kind, _) in functions.items()),
        operands=", ".join(f"ARG_{name.upper()}" for name in operands),
        stages="stage" in functions,
        panel_at=panel_at,
    )
    _, _, rest = title_of(microkernel.code.name).partition("_")
    title = f"{title or template.partition('_')[0]}_{rest}"
    called = tuple((role, code) for role, (_, code) in functions.items())
    return replace(
        shared,
        kernel=_entry(title, shared.kernel, called),
        refetched_bytes=refetched_bytes,
        is_compact=microkernel.is_compact,
    )


def clamp_bounds(layer: Layer, microkernel: Microkernel) -> tuple[int, int]:
    """For `me_clamp_int8`, which all of int8 turns off."""
    return layer.bounds if layer.output.dtype == "int8" and not microkernel.clamps else (-128, 127)


def gemm_stagings(layer: Gemm, microkernel: _Microkernel) -> Iterator[_Microkernel]:
    """Four-bit weights are always staged, so a microkernel with no unpacker does not take them."""
    if not isinstance(layer, FourBitGemm):
        yield from stagings(microkernel, layer.pixels)
    elif microkernel.unpacker and not layer.is_too_large_to_stage:
        yield unpacked_when_staged(layer, microkernel)


def stagings(microkernel: _Microkernel, pixels: int) -> Iterator[_Microkernel]:
    """The microkernel reading its weights from flash, and from scratch, as far as it can do each.

    Copying them cannot pay unless `pixels` is more than one tile.
    """
    staging = microkernel.staging
    if not staging or staging.is_needed:
        yield microkernel
        return
    yield replace(microkernel, staging=None)
    if pixels > microkernel.tile and staging.bytes <= _MOST_COPIED_BYTES:
        yield microkernel


def stage_function(microkernel: Microkernel) -> Functions:
    return {"stage": (STAGE, microkernel.staging.code if microkernel.staging else None)}


def packed_weights(layer: Layer, microkernel: Microkernel, pixels: int, staged: int = 1) -> Operand:
    """They are read from flash once for each tile of `pixels`, or else `staged` times.

    Beside its weights, a filter has a bias, and if it is quantised a multiplier and a shift.
    """
    assert microkernel.pack
    weights = layer.node.inputs[1].type
    constants = weights.shape[0] * (12 if weights.quantization else 4)
    are_bytes = isinstance(layer, Gemm) and layer.has_nine_bits
    size = microkernel.packed_bytes or (weights.size if are_bytes else weights.bytes) + constants
    if isinstance(layer, FourBitGemm):
        size = (layer.filters - layer.repeated) * (12 + layer.k // 2)
    if staging := microkernel.staging:
        return Packed(microkernel.pack, size, staged, staging.cycles)
    return Packed(microkernel.pack, size, pixels / microkernel.tile)


@cache
def typedef(prototype: Prototype) -> Code:
    name, parameters, contract, result = prototype
    return Code(name, f"/* {contract} */\ntypedef {result} {name}({parameters});\n")


@cache
def _entry(title: str, driver: Code, functions: tuple[tuple[str, Code | None], ...]) -> Code:
    arguments = tuple((role, code.name if code else "NULL") for role, code in functions)
    needs = (driver, *(code for _, code in functions if code))
    name = unique_name(title, driver.name, arguments)
    return c_code("drivers/entry", name, needs, driver=driver.name, functions=arguments)
