"""Users' compilers, with the FPU and Helium on and off: no warning, and the right results.

The builds run on QEMU's Cortex-M55, which also runs code for a Cortex-M4.
"""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Tensor
from micro_engine.passes.small_weights import shrink_weights
from micro_engine.runners import machine, qemu
from micro_engine.toolchain import Compiler
from tests.support import layers
from tests.support.commands import need, run
from tests.support.families.four_bits import narrowed
from tests.support.families.nine_bits import with_zero_points
from tests.support.graphs import Sketch, assert_matches_reference, variable
from tests.support.libraries import WARNINGS
from tests.support.vectors import as_float, gate

GCC = "arm-none-eabi-gcc"


def add_front_end(sketch, rng, signal):
    """In float. Helium's FFT has another order of twiddle factors than the FPU's."""
    window = Tensor.constant("window", rng.random(43, np.float32))
    frames = sketch.add(ops.WindowFrames(20), sketch.add(ops.Cast("int16"), signal), window)
    magnitudes = sketch.add(ops.Energy(root=True), sketch.add(ops.RealFft(48), frames))
    filters = Tensor.constant("filters", np.triu(rng.random((6, 25), np.float32)))
    sketch.add(ops.Unary("log"), sketch.add(ops.FilterBank(), magnitudes, filters))


def both_types():
    """Each kind of loop, with ragged blocks, in int8 and in float32."""
    sketch, rng = Sketch(), np.random.default_rng(0)
    wide, narrow, thin = (variable((1, 4, 5, n), scale=0.02, zero_point=9) for n in (30, 8, 3))
    for x, shape, temper in [
        (wide, (9, 3, 3, 30), "signed"),
        (wide, (4, 2, 2, 15), "rectified"),
        (wide, (7, 1, 1, 30), "wild"),
        (thin, (9, 3, 3, 3), "rectified"),
        (wide, (30, 3, 3, 1), "signed"),
        (thin, (3, 3, 3, 1), "wild"),
        (wide, (16, 1, 1, 30), "signed"),
        (wide, (16, 2, 2, 15), "rectified"),
        (narrow, (8, 3, 3, 1), "rectified"),
        (wide, (60, 2, 2, 1), "signed"),
    ]:
        layers.add_product(sketch, rng, ops.Conv2D, x, shape, temper, padding="same")
    layers.add_product(sketch, rng, ops.FullyConnected, wide, (15, 600), "signed")
    sketch.add(ops.Add("relu"), wide, variable(wide.shape, scale=0.03), scale=0.04)
    for kind in (ops.MaxPool2D, ops.AveragePool2D):
        sketch.add(kind((3, 2), (1, 2), "same"), wide)
    few = Sketch()
    for x, shape in [(thin, (3, 2, 2, 1)), (narrow, (8, 2, 2, 1)), (thin, (7, 1, 1, 3))]:
        layers.add_product(few, rng, ops.Conv2D, x, shape, "signed")
    sketch.draft.nodes += as_float(sketch.graph(), rng).nodes
    small = as_float(few.graph(), rng)
    for storage in ("int8", "float16", "bfloat16"):
        for node in shrink_weights(small, storage).nodes:
            sketch.add(node.op, *node.inputs)
    nibbles = Sketch()
    layers.add_product(nibbles, rng, ops.Conv2D, wide, (19, 1, 2, 30), "signed", padding="same")
    layers.add_product(nibbles, rng, ops.FullyConnected, narrow, (15, 160), "signed")
    sketch.draft.nodes += narrowed(nibbles.graph()).nodes
    offset = Sketch()
    for x, shape in [(wide, (9, 1, 2, 30)), (wide, (30, 3, 3, 1)), (thin, (3, 2, 2, 1))]:
        layers.add_product(offset, rng, ops.Conv2D, x, shape, "signed")
    layers.add_product(offset, rng, ops.FullyConnected, narrow, (17, 160), "signed")
    for node in offset.draft.nodes:
        sketch.draft.nodes.append(wider := with_zero_points(rng, node))
        for each in (node, wider)[: 2 * (node.inputs[0] is not thin)]:
            sketch.add(replace(each.op, dtype="int32"), *each.inputs)
    for op, shape, filters, types in [
        (ops.Conv2D(dtype="int8"), (1, 9, 1, 20), (10, 9, 1, 2), ("int16", "int32")),
        (ops.Conv2D(activation="relu"), (1, 3, 4, 19), (19, 2, 2, 1), ("int8", "int64")),
        (ops.Conv2D(padding="same"), (1, 3, 4, 11), (9, 2, 2, 11), ("int8", "int64")),
    ]:
        layers.add_int16_product(sketch, rng, op, shape, filters, types)
    gate(sketch, rng, wide, 7)
    gate(sketch, rng, variable((1, 40), scale=0.02), 64)
    terms = variable((2, 44), "int16", 2**-12)
    sketch.add(
        ops.LstmCell(3.0, "int8"), terms, terms, variable((2, 11), "int16", 2**-11), scale=0.01
    )
    add_front_end(sketch, rng, sketch.add(ops.Reshape((88,)), terms))
    return sketch.graph()


@pytest.mark.parametrize(
    ("cpu", "abi", "units"),
    [
        ("cortex-m4", "hard", {"vfp"}),
        ("cortex-m4", "soft", set()),
        ("cortex-m55", "hard", {"vfp", "helium", "helium_float"}),
        ("cortex-m55+nofp", "softfp", {"helium"}),
        ("cortex-m55", "soft", set()),
    ],
)
def test_a_build_uses_the_units_that_it_has_and_is_right(cpu, abi, units, monkeypatch, tmp_path):
    need("qemu-system-arm")
    flags = f"-mcpu={cpu}", "-mthumb", f"-mfloat-abi={abi}", "-std=c99", "-O1"
    gcc = Compiler((shutil.which(GCC), *flags), ("-nostartfiles", "-Wl,--fatal-warnings"), ".elf")
    monkeypatch.setattr(qemu, "cross_compiler", lambda core, entry: gcc)
    monkeypatch.setattr("micro_engine.runners.emulator.Emulator", machine.Qemu)
    assert_matches_reference(both_types(), target=cpu.split("+")[0]).save(tmp_path)

    sources = "src/model_kernels.c", "src/model_loops.S"
    for compiler in ((GCC,), ("clang", "--target=arm-none-eabi", "-ffreestanding")):
        allowed = ["-DME_ALLOW_FALLBACK"] * (abi == "soft" or "+" in cpu)
        run(*compiler, *flags, *WARNINGS, *allowed, "-O0", "-c", *sources, cwd=tmp_path)
        needed = run("arm-none-eabi-nm", "-u", "model_kernels.o", cwd=tmp_path)
        assert (
            set(re.findall(r"model_\w+_(vfp|helium_float|helium)(?:_\d+)?$", needed, re.M)) == units
        )
