"""Quantises floats, where a multiplication is proved to do that exactly, and dequantises them."""

from collections.abc import Iterator
from dataclasses import replace

from micro_engine import ops
from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.helium.vector_loop import HeldVectors, vector_loop
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.layers.reciprocal import NOTE, fit_reciprocal
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    op = layer.node.op
    if layer.function == "dequantize":
        yield vector_loop(Formula.of(layer), _dequantize, vectors=1, value_dependent=False)
    if not isinstance(op, ops.Quantize) or layer.input.dtype != "float32":
        return
    if not (reciprocal := fit_reciprocal(layer)):
        return

    def quantize(held: HeldVectors, value: str, quotient: str) -> Lines:
        """VMAXNM takes NaN to the lower bound, as the reference does."""
        first = held["reciprocal_low" if reciprocal.low else "reciprocal_high"]
        yield f"vmul.f32 {quotient}, {value}, {first}"
        yield from [f"vfma.f32 {quotient}, {value}, {held['reciprocal_high']}"] * bool(
            reciprocal.low
        )
        yield f"vmaxnm.f32 {value}, {quotient}, {held.splat(held['low'])}"
        yield f"vcvt{'a' if op.halves == 'away' else 'n'}.s32.f32 {value}, {value}"
        yield f"vqadd.s32 {value}, {value}, {held['zero_point']}"
        greatest = held.literal("greatest", layer.output.limits[1])
        yield f"vmin.s32 {value}, {value}, {held.splat(greatest)}"

    plain = Formula.of(layer)
    more = {f"reciprocal_{name}": bits for name, bits in reciprocal._asdict().items()}
    yield vector_loop(replace(plain, constants={**plain.constants, **more}), quantize, NOTE)


def _dequantize(held: HeldVectors, value: str) -> Lines:
    yield f"vcvt.f32.s32 {value}, {value}"
    yield f"vsub.f32 {value}, {value}, {held['zero_point']}"
    yield f"vmul.f32 {value}, {value}, {held['scale']}"
