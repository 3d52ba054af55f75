"""MINIMUM and MAXIMUM of int8 or int16."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.helium.vector_loop import HeldVectors, vector_loop
from micro_engine.kernels.layers.elementwise import Binary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    if layer.is_integer_extreme:
        bits = 8 * layer.output.element_bytes

        def chain(_: HeldVectors, a: str, b: str) -> Lines:
            yield f"v{layer.function[:3]}.s{bits} {a}, {a}, {b}"

        yield vector_loop(
            Formula.of(layer),
            chain,
            lane_bits=bits,
            most_chains=1,
            value_dependent=False,
            clamps=False,
        )
