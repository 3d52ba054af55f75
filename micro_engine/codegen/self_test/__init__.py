"""`--self-test`: C that runs the model on seeded noise, and holds it to the NumPy reference.

A classifier's outputs on noise are few and often saturated, and prove little. So the test also
checks the layers before them, as it steps through the run.
"""

import zlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from micro_engine.codegen.self_test.noise import Noise, Style, noise_for
from micro_engine.codegen.self_test.reference import Expected, expected_values
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Graph, Tensor
from micro_engine.image import Image
from micro_engine.ops.activation import FLOAT_MAX
from micro_engine.program import Lifetime, Program

# Element i of a run has the weight 1 + (i * GOLDEN >> 30) in its sum, so that their order counts.
GOLDEN = 0x9E37_79B9

_RUNS_WITH_STATE = 4  # so that a run reads what earlier ones left, and rings turn
_MOST_LAYERS = 32
_SUMS_OF_OUTPUT, _SUMS_OF_LAYER = 128, 8
_TOLERANCE = 1e-3  # of a sum, as a share of the greatest sum of magnitudes in its tensor
_SPREADS = 4  # the tolerance also covers this many times what rounding was seen to change
_STEPS = 2  # and this many steps of a quantised value


class Check(NamedTuple):
    """A tensor's CRC or, if rounding can change it, the sums of runs of its elements."""

    tensor: Tensor
    offset: int  # in the arena
    lifetime: Lifetime
    crc: int = 0
    sums: tuple[float, ...] = ()
    run: int = 0  # the elements in each sum
    tolerance: float = 0


@dataclass(frozen=True)
class SelfTest:
    runs: int
    inputs: tuple[Noise, ...]
    checks: tuple[Check, ...]  # the layers in the order of the schedule, and then the outputs
    image_crc: int


def plan_self_test(graph: Graph, program: Program, image: Image) -> SelfTest:
    """`graph` is the one that was lowered to `program`."""
    runs = _RUNS_WITH_STATE if graph.states else 1
    inputs, expected = _usable_noise(graph, runs)
    layers = [each for each in _stored_whole(program) if each.tensor in expected]
    layers = layers[:: -(-len(layers) // _MOST_LAYERS) or 1]
    end = Lifetime(len(program.schedule), None)
    outputs = [
        _filled(Check(tensor, program.address(stored), end), expected[tensor], _SUMS_OF_OUTPUT)
        for (_, tensor), (_, stored) in zip(graph.outputs, program.outputs, strict=True)
    ]
    filled = [_filled(each, expected[each.tensor], _SUMS_OF_LAYER) for each in layers]
    checks = tuple(filter(None, (*filled, *outputs)))
    require(checks, "--self-test: float rounding could change every result of this model")
    return SelfTest(runs, inputs, checks, image.header.crc)


def _usable_noise(graph: Graph, runs: int) -> tuple[tuple[Noise, ...], dict[Tensor, Expected]]:
    for style in get_args(Style):
        inputs = noise_for(graph, style)
        try:
            expected = expected_values(graph, [each.values for each in inputs], runs)
        except Error as error:
            cause = str(error)
            continue
        if all(np.isfinite(expected[port.tensor].value).all() for port in graph.outputs):
            return inputs, expected
        cause = "its outputs are not finite"
    raise Error(f"--self-test runs it on noise, which it cannot take: {cause}; leave that flag out")


def _stored_whole(program: Program) -> list[Check]:
    """The tensors, other than outputs, that alone fill a buffer of the arena, by when they do."""
    written = [tensor for step in program.steps if step.kernel for tensor in step.outputs]
    users = Counter(program.places[t].buffer for t in written)
    users.update(program.places[port.tensor].buffer for port in (*program.inputs, *program.outputs))
    found = [
        Check(tensor, program.address(tensor), program.lifetimes[buffer])
        for tensor in written
        if users[buffer := program.places[tensor].buffer] == 1
        and (buffer.region, buffer.is_ring, buffer.bytes) == ("arena", False, tensor.type.bytes)
    ]
    return sorted(found, key=lambda check: check.lifetime.ready)


def _filled(check: Check, expected: Expected, most_sums: int) -> Check | None:
    """None for a tensor whose right value is not certain enough to be checked."""
    value, is_float = expected.value, expected.value.dtype.kind == "f"
    if not value.size:
        return None
    if not is_float and not expected.rounded:
        return check._replace(crc=zlib.crc32(value.tobytes()))
    run = -(-value.size // most_sums)
    weights = 1 + (np.arange(run, dtype=np.uint32) * np.uint32(GOLDEN) >> 30)

    def sums(values: Array) -> Array:
        weighted = values.astype(np.float64).ravel() * np.resize(weights, values.size)
        return np.add.reduceat(weighted, range(0, values.size, run))

    with np.errstate(all="ignore"):
        right, largest = sums(value), sums(np.abs(value.astype(np.float64))).max()
        spread = np.abs([sums(each) - right for each in expected.rounded]).max(initial=0)
        tolerance = _TOLERANCE * largest + _SPREADS * spread
    if not largest + tolerance < FLOAT_MAX:
        return None
    if not is_float and not check.tensor.type.quantization:  # an index or a truth value
        is_steady = all(np.array_equal(each, value) for each in expected.rounded)
        return check._replace(crc=zlib.crc32(value.tobytes())) if is_steady else None
    if is_float:  # a core may flush the smallest floats to zero
        tolerance += weights.sum() * float(
            max(np.finfo(np.float32).tiny, np.finfo(value.dtype).smallest_subnormal)
        )
    else:
        tolerance += _STEPS * np.linalg.norm(weights)
    return check._replace(sums=tuple(right.tolist()), run=run, tolerance=float(tolerance))
