"""The integer stages before an FFT and after a filter bank."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import cast

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.microfrontend import BandStage
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.microfrontend import BANDS, MAGNITUDES, SHIFT_LEFT, Scaler
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.ops.microfrontend import LN_2
from micro_engine.program import title_of, unique_name


def plain_scaler(samples: int, suffix: str = "c") -> Scaler:
    return Scaler(
        c_function("reference/magnitudes", f"magnitudes_s16_{suffix}", MAGNITUDES),
        8 * samples,
        shift_left=c_function("reference/shift_left", f"shift_left_s16_{suffix}", SHIFT_LEFT),
    )


def auto_scale(node: Node, scaler: Scaler | None = None) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.AutoScale)
    source, rows = node.inputs[0], last_axis_rows(node.inputs[0])
    scaler = scaler or plain_scaler(source.type.size)
    promise = matching_rows(rows, [source], node.outputs[0], reads_first=True)
    yield Candidate.of(
        "reference/auto_scale",
        f"auto_scale_{node.op.library}_{title_of(scaler.code.name).partition('_')[2]}",
        {"samples": source.shape[-1]},
        [source],
        cycles=60 * rows + scaler.cycles,
        rows=replace(promise, second_output_bytes=4),
        needs=(scaler.code, scaler.shift_left),
        library=node.op.library,
        magnitudes=scaler.code.name,
        shift_left=scaler.shift_left.name,
    )


def plain_stage(layer: BandStage, suffix: str = "c") -> Microkernel:
    """The operator's fields are in its text, since a 64-bit shift by a variable is slow."""
    code = c_function(
        f"reference/{layer.name}",
        f"{layer.name}_k{layer.bands}_{suffix}",
        BANDS,
        op=cast(Hashable, layer.node.op),
        bands=layer.bands,
        result=C_TYPES[layer.output.dtype],
        ln_2=LN_2,
    )
    return Microkernel(code, layer.input.size * (65 if layer.name == "integer_sqrt" else 32))


def band_stage(node: Node, loop: Microkernel | None = None) -> Iterator[Candidate]:
    layer, output = BandStage(node), node.outputs[0]
    loop, rows = loop or plain_stage(layer), 1 if layer.is_recurrent else layer.frames
    operands = {"BANDS": node.inputs[0], "SECOND": layer.second, "TABLE": layer.table}
    present = {role: tensor for role, tensor in operands.items() if tensor}
    walked = {"input": node.inputs[0], "second": layer.second, "output": output}
    yield Candidate.of(
        "reference/bands",
        unique_name(title_of(loop.code.name).replace(f"_k{layer.bands}", ""), loop.code.name),
        {"frames": layer.frames // rows}
        | {f"{role}_row_bytes": each.type.bytes // rows for role, each in walked.items() if each},
        list(present.values()),
        cycles=60 + loop.cycles,
        rows=matching_rows(rows, node.inputs[:2], output, reads_first=not layer.second),
        needs=(loop.code,),
        function=loop.code.name,
        operands=" ".join(present),
        has_second_output=len(node.outputs) > 1,
    )
