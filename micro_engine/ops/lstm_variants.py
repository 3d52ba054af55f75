"""The cell of an int8 LSTM with peepholes, layer norm or a coupled gate, in LiteRT's arithmetic.

TFLite Micro has no such LSTM. LiteRT's differs from `LstmCell` even without them: it saturates only
the input's term, and its logistic function and tanh are series in 16-bit fixed point.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.fixed_point import Multiplier, rescale, rounding_shift, single, wrap
from micro_engine.ops.operands import expect_constant, expect_dtype, expect_inputs, requantized
from micro_engine.ops.traits import Primitive
from micro_engine.ops.transcendental import inverse_root

_ONE = 32767  # in Q15


@dataclass(frozen=True)
class VariantLstmCell(Primitive):
    """Outputs: the int8 hidden state before any projection, and the int16 cell.

    Inputs: the int32 accumulators of the input's and the hidden state's dense layers, the cell, and
    three constants of [gates, units]: int16 peepholes, int16 norm weights and int32 norm biases.
    The gates are the input, forget, cell and output gates, or the last three if the first two are
    coupled. Each field that is a tuple has a factor for each gate.
    """

    input_factors: tuple[float, ...]  # from an accumulator to the gate's int16
    hidden_factors: tuple[float, ...]
    peephole_factors: tuple[float, ...]  # 0 for a gate without a peephole
    norm_factors: tuple[float, ...] = ()  # the norm weights' scales; none without layer norm
    clip: int = 0  # a bound on the stored cell's magnitude; 0 for none

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 6)
        for tensor, bits in zip(inputs, (32, 32, 16, 16, 16, 32), strict=True):
            expect_dtype(tensor, f"int{bits}")
        for tensor in inputs[3:]:
            expect_constant(tensor)
        cell, gates = inputs[2].type, len(self.input_factors)
        require(
            gates in (3, 4)
            and gates == len(self.hidden_factors) == len(self.peephole_factors)
            and len(self.norm_factors) in (0, gates)
            and cell.rank == 2
            and inputs[0].shape == inputs[1].shape == (cell.shape[0], gates * cell.shape[1])
            and all(each.shape == (gates, cell.shape[1]) for each in inputs[3:]),
            f"its terms, constants and factors do not fit a cell that is {cell}",
        )
        require(0 <= self.clip <= _ONE, f"its clip is {self.clip}")
        hidden = requantized(inputs[2], cell.shape, quantization, "int8")
        self.gate_table()
        integer_bits(cell)
        hidden_multiplier(hidden)
        return hidden, cell

    def gate_table(self) -> Array:
        """For each gate: four multipliers, of the input's term, the hidden state's, the peephole
        and the norm; then the variance that stands in for 0."""
        rows = []
        norms = self.norm_factors or (0.0,) * len(self.input_factors)
        lists = self.input_factors, self.hidden_factors, self.peephole_factors, norms
        for *factors, norm in zip(*lists, strict=True):
            require(min(*factors, norm) >= 0, "a factor is negative")
            multipliers = map(Multiplier.of, (*factors, norm * 4096))
            parts = [part for each in multipliers for part in each]
            rows.append([*parts, int(min(max(single(10000 * norm), 1), 1 << 30))])
        return np.array(rows, np.int32)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        from_input, from_hidden, cell, peepholes, weights, biases = (
            each.astype(np.int64) for each in values
        )
        (hidden_type, cell_type), table = (t.type for t in node.outputs), self.gate_table().tolist()
        bits = integer_bits(cell_type)
        terms = [np.split(each, len(table), axis=1) for each in (from_input, from_hidden)]

        def total(gate: int, seen: Array) -> Array:
            row = table[gate]
            value = _saturated(rescale(terms[0][gate], *row[0:2]))
            value = _saturated(wrap(value + rescale(terms[1][gate], *row[2:4])))
            value = _saturated(wrap(value + rescale(peepholes[gate] * seen, *row[4:6])))
            if self.norm_factors:
                value = wrap(_normalized(value, row[8]) * weights[gate] + biases[gate])
                value = _saturated(rescale(rounding_shift(value, 10), *row[6:8]))
            return value

        keep = _logistic(total(-3, cell))
        admit = _logistic(total(0, cell)) if len(table) == 4 else _ONE - keep
        gained = rounding_shift(admit * _tanh(total(-2, cell), 3), 15 + bits)
        cell = _saturated(rounding_shift(keep * cell, 15) + gained)
        cell = np.clip(cell, -self.clip, self.clip) if self.clip else cell
        shown = _logistic(total(-1, cell)) * _tanh(cell, bits)
        hidden = wrap(rescale(shown, *hidden_multiplier(hidden_type)) + hidden_type.zero_point)
        return np.clip(hidden, -128, 127).astype(np.int8), cell.astype(np.int16)


def integer_bits(cell: TensorType) -> int:
    bits = 15 + math.log2(cell.scale)
    require(
        bits in range(7) and not cell.zero_point,
        "its cell needs a zero point of 0, and a power of two from 2^-15 to 2^-9 as its scale",
    )
    return int(bits)


def hidden_multiplier(hidden: TensorType) -> Multiplier:
    return Multiplier.of(single(2**-30 / hidden.scale))


def _saturated(value: Array) -> Array:
    return np.asarray(np.clip(value, -32768, _ONE))


def _normalized(x: Array, least_variance: int) -> Array:
    """Each row less its mean, over its deviation, in steps of 2^-10."""
    count, total = x.shape[1], 1024 * x.sum(1, keepdims=True)
    mean = np.sign(total) * (np.abs(total) // count)
    variance = ((x * x).sum(1, keepdims=True) * ((1 << 20) // count) - mean * mean) >> 20
    return rescale(1024 * x - mean, *inverse_root(np.where(variance < 1, least_variance, variance)))


def _q15(real: float) -> int:
    return round(real * 32768)


def _multiply(a: Array | int, b: Array | int) -> Array:
    return np.asarray((np.multiply(a, b) + (1 << 14)) >> 15)


def _two_over_one_plus_exp(size: Array, bits: int) -> Array:
    """2 / (1 + exp(-size)) in Q2.13, for a `size` above 0 with that many integer bits.

    The steps are those of `exp_of_negative` and `inverse_of_one_plus`, on 16 bits.
    """
    quarter = 1 << (13 - bits)
    part = (-size & (quarter - 1)) - quarter
    t = (part << bits) + _q15(1 / 8)
    square, at_centre = _multiply(t, t), _q15(math.exp(-1 / 8))
    cubic = rounding_shift(_multiply(square, square), 2) + _multiply(square, t)
    series = t + rounding_shift(_multiply(cubic, _q15(1 / 3)) + square, 1)
    power = _saturated(at_centre + _multiply(at_centre, series))
    for exponent in range(-2, bits):
        factor, bit = _q15(math.exp(-(2.0**exponent))), 15 - bits + exponent
        power = np.where((part + size) >> bit & 1, _multiply(power, factor), power)
    half = (power + _ONE + 1) >> 1
    estimate = _q15(12 / 17) + _multiply(half, _q15(-8 / 17))
    for _ in range(3):
        estimate = estimate + 4 * _multiply(estimate, (1 << 13) - _multiply(half, estimate))
    return estimate


def _logistic(x: Array) -> Array:
    """From Q3.12 to Q15."""
    upper = _saturated(2 * _two_over_one_plus_exp(np.abs(x), 3))
    return np.select([x > 0, x < 0], [upper, _ONE - upper], 1 << 14)


def _tanh(x: Array, bits: int) -> Array:
    """To Q15. Reading `x` with one more integer bit doubles it."""
    return np.asarray(
        np.sign(x) * _saturated(4 * (_two_over_one_plus_exp(np.abs(x), bits + 1) - 8192))
    )
