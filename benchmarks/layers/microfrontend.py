"""The integer stages of a wake word's front end, on three frames of 30 ms.

Each is measured behind those before it, since the later ones take less time on small numbers.
"""

from collections.abc import Iterator

import numpy as np

from layers import Case, Net, variable
from micro_engine import ops
from micro_engine.graph import Operator, Tensor
from micro_engine.pipeline import microfrontend_tables as tables


def cases() -> Iterator[Case]:
    net, found = Net(), list[Case]()

    def stage(title: str, count: int, unit: str, op: Operator, *inputs: Tensor) -> list[Tensor]:
        outputs = net.draft.add(op, inputs, name=f"node_{len(found)}")
        before = found[-1].graph if found else None
        found.append(Case(f"microfrontend: {title}", net.graph(), 3 * count, unit, without=before))
        return list(outputs)

    window = Tensor.constant("window", tables.hann_window(480))
    filters = Tensor.constant("filters", tables.mel_filters(40, 125, 7500, 16000, 257))
    gains = Tensor.constant("gains", tables.pcan_gains(0.95, 80, 21, 7))
    silence = Tensor.constant("noise", np.zeros(40, np.int32))
    subtraction = ops.SpectralSubtraction((409, 983), (15975, 15401), 819)

    x = stage("window", 480, "sample", ops.WindowFrames(160, 12), variable("int16", 800), window)
    *x, shifts = stage("scaling", 480, "sample", ops.AutoScale("microfrontend"), *x)
    x = stage("FFT of 512", 512, "point", ops.RealFft(512), *x)
    x = stage("energy", 257, "bin", ops.Energy(), *x)
    x = stage("filter bank", 40, "band", ops.FilterBank(), *x, filters)
    x = stage("square root", 40, "band", ops.IntegerSqrt(), *x, shifts)
    x = stage("spectral subtraction", 40, "band", subtraction, *x, silence)
    x = stage("PCAN", 40, "band", ops.Pcan(6), *x, gains)
    stage("logarithm", 40, "band", ops.IntegerLog(64, 3), *x)
    return iter(found)
