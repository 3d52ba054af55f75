"""The integer stages before an FFT and after a filter bank."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.prototypes.scaling import MAGNITUDES, SHIFT_LEFT, Scaler
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.ops.microfrontend import LN_2, LOG_CORRECTIONS
from micro_engine.program import title_of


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
    yield Candidate.of(
        "reference/auto_scale",
        f"auto_scale_{node.op.library}_{title_of(scaler.code.name).partition('_')[2]}",
        {"samples": source.shape[-1]},
        [source],
        cycles=60 * rows + scaler.cycles,
        rows=matching_rows(rows, [source], node.outputs[0], reads_first=True),
        needs=(scaler.code, scaler.shift_left),
        library=node.op.library,
        magnitudes=scaler.code.name,
        shift_left=scaler.shift_left.name,
    )


def integer_sqrt(node: Node) -> Iterator[Candidate]:
    yield Candidate.of(
        "reference/integer_sqrt",
        "integer_sqrt",
        {"bands": node.output.shape[-1]},
        node.inputs,
        cycles=80 * node.output.type.size,
        rows=matching_rows(last_axis_rows(node.output), node.inputs, node.output),
    )


def spectral_subtraction(node: Node) -> Iterator[Candidate]:
    """The counts of bits are in its text, since a 64-bit shift by a variable is slow."""
    op, (frames, bands) = node.op, node.inputs[0].shape
    assert isinstance(op, ops.SpectralSubtraction)
    weights = {"smoothing": op.smoothing, "retention": op.retention, "floor": op.floor}
    yield Candidate.of(
        "reference/spectral_subtraction",
        f"spectral_subtraction_q{op.weight_bits}_q{op.noise_bits}{'_clamping' * op.clamps_noise}",
        {"frames": frames, "bands": bands, **weights},
        node.inputs,
        cycles=32 * frames * bands,
        weight_bits=op.weight_bits,
        noise_bits=op.noise_bits,
        clamps_noise=op.clamps_noise,
    )


def pcan(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Pcan)
    rows = last_axis_rows(node.output)
    yield Candidate.of(
        "reference/pcan",
        f"pcan_shift_{node.op.shift}",
        {"bands": node.output.shape[-1]},
        node.inputs,
        cycles=40 * node.output.type.size,
        rows=matching_rows(rows, node.inputs[:2], node.output, reads_first=True),
        shift=node.op.shift,
    )


def integer_log(node: Node) -> Iterator[Candidate]:
    op, output = node.op, node.output
    assert isinstance(op, ops.IntegerLog)
    yield Candidate.of(
        "reference/integer_log",
        f"integer_log_{'lowered_' * (op.shift < 0)}{output.dtype}",
        {
            "bands": output.shape[-1],
            "shift": abs(op.shift),
            "scale": op.scale,
            "maximum": op.maximum,
        },
        [node.inputs[0], LOG_CORRECTIONS],
        cycles=36 * output.type.size,
        rows=matching_rows(last_axis_rows(output), node.inputs, output, reads_first=True),
        operator=">>" if op.shift < 0 else "<<",
        result=C_TYPES[output.dtype],
        ln_2=LN_2,
    )
