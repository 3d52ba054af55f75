"""The drivers of fused pairs: an elementwise epilogue, and an operand whose channels are padded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from micro_engine import ops
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import bind, clamp_bounds, typedef
from micro_engine.kernels.fused import Fused
from micro_engine.kernels.layers.elementwise import ChannelPrelu
from micro_engine.kernels.parameters import declare, encode
from micro_engine.kernels.prototypes.elementwise import ELEMENTWISE
from micro_engine.kernels.prototypes.movement import COPY_RUNS, Copier
from micro_engine.kernels.reference.movement import fill_pattern
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import c_code
from micro_engine.program import Code, ReceptiveField, title_of, unique_name

_BUFFER_BYTES = 512  # of padded pixels, or else one


def with_epilogues(chain: Sequence[Fused], producers: Iterable[Candidate]) -> Iterator[Candidate]:
    """After each call of a producer, the chain's microkernels work in place on the rows written.
    One function calls them all in turn, so the stack does not grow with the chain."""
    prelus = [each.second for each in chain if isinstance(each.second, ChannelPrelu)]
    functions = "_".join(each.second.function for each in reversed(chain))
    computes = [each.microkernel.code for each in chain]
    for producer in producers:
        row_bytes = producer.rows.output_bytes or chain[0].second.output.bytes
        if not producer.kernel or any(row_bytes % layer.channels for layer in prelus):
            continue
        candidate, epilogues = producer, []
        for fused in chain:
            epilogues.append((len(candidate.parameters) // 4, fused.microkernel.code.name))
            candidate, driver = _extended(candidate, fused, row_bytes)
        first, needs = producer.kernel.name, (producer.kernel, driver, *computes)
        kind, _, rest = (title_of(first) or first).partition("_")
        name = unique_name(f"{kind}_{functions}_{rest}".rstrip("_"), first, epilogues)
        kernel = c_code("drivers/fused", name, needs, producer=first, epilogues=tuple(epilogues))
        yield replace(candidate, kernel=kernel)


def _extended(candidate: Candidate, fused: Fused, row_bytes: int) -> tuple[Candidate, Code]:
    """The candidate with an epilogue's operands and parameters, and the driver that reads them."""
    layer, microkernel, output = fused.second, fused.microkernel, fused.second.output
    low, high = clamp_bounds(layer, microkernel)
    rows, count = candidate.rows, len(candidate.inputs)
    places = [-1 if each is fused.between else count + 1 for each in layer.operands]
    parameters = {
        "whole_after": 0 if rows.output_bytes else rows.count,
        "row_bytes": row_bytes,
        "length": row_bytes // output.element_bytes,
        "constants": count,
        "operands": (places[0], places[-1]),
        "activation_min": low,
        "activation_max": high,
    }
    needs = declare("drive_epilogue_parameters", parameters), typedef(ELEMENTWISE)
    late = ReceptiveField(row_bytes, is_late=True) if rows.output_bytes else None
    fields = *map(rows.receptive_field, range(count)), None, *[late] * len(fused.others)
    extended = replace(
        candidate,
        inputs=(*candidate.inputs, fused.constants, *fused.others),
        parameters=candidate.parameters + encode(parameters),
        cycles=candidate.cycles + round(microkernel.cycles),
        rows=replace(rows, inputs=fields),
    )
    return extended, c_code("drivers/epilogue", "drive_epilogue", needs)


def padded(fused: Fused, copier: Copier) -> Candidate:
    """The operand is padded a few pixels at a time, in scratch."""
    layer, pad, (other,) = fused.second, fused.first, fused.others
    assert isinstance(pad.op, ops.Pad)
    source, unit, pixels = pad.inputs[0], layer.output.element_bytes, last_axis_rows(pad.output)
    pixel_bytes = pad.output.shape[-1] * unit
    buffer_pixels = min(max(_BUFFER_BYTES // pixel_bytes, 1), pixels)
    operands: dict[str, Operand] = {"narrow": source, "other": other, "constants": fused.constants}
    parameters = {
        "narrow_bytes": source.shape[-1] * unit,
        "before_bytes": pad.op.amounts[-1][0] * unit,
        "channels": pad.output.shape[-1],
        "buffer_pixels": buffer_pixels,
        "is_first": int(layer.operands[0] is fused.between),
        "pattern": fill_pattern(pad.op.stored_value(source.type)),
    }
    return bind(
        "padded",
        layer,
        fused.microkernel,
        {"compute": (ELEMENTWISE, fused.microkernel.code), "copy_runs": (COPY_RUNS, copier.code)},
        operands,
        parameters,
        matching_rows(pixels, [source, other], layer.node.output, reads_first=True),
        pixels * copier.run_cycles(source.shape[-1] * unit) + 150 * pixels / buffer_pixels,
        buffer_pixels * pixel_bytes,
        f"padded_{layer.function}",
    )
