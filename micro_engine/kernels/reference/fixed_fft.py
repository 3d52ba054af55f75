"""The real FFT of int16 and int32, and its inverse."""

from collections.abc import Iterator

import numpy as np

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.spectrum import Fft
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.fixed_fft import FixedFft


def candidates(layer: Fft) -> Iterator[Candidate]:
    source, output, rows = layer.node.inputs[0], layer.node.output, layer.rows
    fft, bits = FixedFft(layer.length, source.dtype, layer.inverse), 8 * source.type.element_bytes
    twiddles = np.concatenate([fft.twiddles, fft.split_twiddles]).astype(fft.dtype)
    yield Candidate.of(
        "reference/fixed_fft",
        f"{'inverse_' * fft.inverse}real_fft_{fft.dtype}",
        {
            "points": fft.points,
            "inputs": source.type.size // rows,
            "outputs": output.type.size // rows,
        },
        [source, np.argsort(fft.order).astype(np.int16), np.array(fft.radices, np.int16), twiddles],
        cycles=rows * fft.points * (len(fft.radices) + 1) * 5 * bits,
        rows=matching_rows(rows, [source], output),
        element=C_TYPES[fft.dtype],
        wide=f"int{2 * bits}_t",
        bits=bits - 1,
        one=f"INT{bits}_MAX",
        inverse=fft.inverse,
    )
