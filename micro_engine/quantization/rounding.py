"""Rounds a layer's filters to four or eight bits, so that its outputs err as little as they can.

A layer's inputs are correlated, so the error of rounding one weight can largely be made up by
moving the weights that are not rounded yet. This is the method of GPTQ (Frantar and others, 2022).
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Array, Node, Quantization, Tensor
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import all_nodes
from micro_engine.passes.small_weights import WEIGHT_LIMIT, int8_filters, is_float_layer
from micro_engine.quantization.calibration import Calibration

_MAX_DEPTH = 2048  # weights in a filter; the covariance takes its square, and inverting it its cube
_ROWS = 16_384  # windows of input that a covariance is estimated from, at the most
_DAMPING = 0.01  # of the mean variance, added to each, so that the covariance has an inverse
_BLOCK = 64  # weights that are rounded between two updates of all the later ones
_FOUR_BITS = -8, 7
_SHARES = np.linspace(0.5, 1, 11)  # of the scale that saturates no weight: those tried for 4 bits


@dataclass
class _Moments:
    """Sums over the windows of input that one tensor of filters sees, for each of its groups."""

    count: int = 0
    sums: Array | float = 0
    products: Array | float = 0

    def add(self, windows: Array) -> None:
        self.count += windows.shape[1]
        self.sums = self.sums + windows.sum(axis=1, keepdims=True)
        self.products = self.products + windows.mT @ windows

    def covariance(self) -> Array:
        """Without the mean, whose error the bias makes up for. The fewer windows there were for
        each weight, the less of their correlation is believed."""
        mean = np.asarray(self.sums) / self.count
        found = np.asarray(self.products) / self.count - mean.mT * mean
        depth, variances = found.shape[-1], np.maximum(np.einsum("gii->gi", found), 0)
        # For an input that never varies, all that is left above is the error of the subtraction.
        cancelled = 1e-9 * np.square(mean).sum(axis=-1) + 1e-30
        floor = _DAMPING * variances.mean(axis=1, keepdims=True) + cancelled
        extra = floor + variances * depth / self.count
        return np.asarray(found + extra[:, None] * np.eye(depth))


def input_covariances(calibration: Calibration) -> dict[Tensor, Array]:
    """By the filters, since layers that share them must go on doing so: [groups, depth, depth]."""
    readers: dict[Tensor, list[Node]] = defaultdict(list)
    for node in filter(is_float_layer, all_nodes(calibration.graph)):
        seen = calibration.statistics.get(node.inputs[0])
        if seen and seen.range.peak < 1e18 and node.inputs[1].value[0].size <= _MAX_DEPTH:
            readers[node.inputs[0]].append(node)
    moments: dict[tuple[Tensor, int], _Moments] = defaultdict(_Moments)
    rng = np.random.default_rng(0)
    for tensor, values in calibration.values("Correlating inputs"):
        for node in readers.get(tensor, ()):
            rows = -(-_ROWS * len(values) // len(calibration.samples))
            windows = _windows(node, values, rows, rng)
            moments[node.inputs[1], len(windows)].add(windows)
    return {filters: each.covariance() for (filters, _), each in moments.items()}


def round_filters(
    filters: Tensor, bits: int, least_scales: Array, covariance: Array | None
) -> Tensor:
    """Each filter gets a scale of at least `least_scales`. Four-bit weights are held in int8 too.

    Without the `covariance` of the inputs, each weight goes to its nearest step.
    """
    nearest = int8_filters(filters.name, filters.value, least_scales)
    assert nearest.type.quantization is not None
    real = filters.value.reshape(len(least_scales), -1).astype(np.float64)
    scales, limits = np.array(nearest.type.quantization.scales), (-WEIGHT_LIMIT, WEIGHT_LIMIT)
    if bits == 4:
        variances = np.ones((1, 1)) if covariance is None else np.einsum("gii->gi", covariance)
        variances = np.repeat(variances, len(real) // len(variances), axis=0)
        scales, limits = np.maximum(_four_bit_scales(real, variances), scales), _FOUR_BITS
    quantization = Quantization(tuple(scales), (0,) * len(scales), 0)
    steps = real / np.array(quantization.scales)[:, None]
    if covariance is not None:
        steps = _compensated(steps.reshape(len(covariance), -1, real.shape[1]), covariance, limits)
    stored = np.clip(np.rint(steps), *limits).astype(np.int8).reshape(filters.shape)
    return Tensor.constant(filters.name, stored, quantization)


def _windows(node: Node, values: Array, most: int, rng: np.random.Generator) -> Array:
    """At most so many of the layer's rows of im2col, as [groups, rows, depth]."""

    def drawn(count: int) -> Array:
        return rng.choice(count, min(most, count), replace=False)

    channels = node.inputs[1].shape[-1]
    if not (window := traits_of(node).window):
        rows = values.reshape(-1, channels)
        return np.asarray(rows[drawn(len(rows))][None], np.float64)
    images = values.reshape(-1, *node.inputs[0].shape[1:])
    taps = [pixels for _, _, pixels in window.taps(images, fill=0)]
    places = np.unravel_index(drawn(taps[0][..., 0].size), taps[0].shape[:3])
    groups = images.shape[-1] // channels
    picked = np.stack([pixels[places].reshape(-1, groups, channels) for pixels in taps], axis=2)
    return np.asarray(picked.swapaxes(0, 1).reshape(groups, len(picked), -1), np.float64)


def _four_bit_scales(real: Array, variances: Array) -> Array:
    """With only 16 steps, it pays to saturate a filter's largest weights."""
    low, high = _FOUR_BITS
    widest = np.maximum(np.maximum(real.min(axis=1) / low, real.max(axis=1) / high), 1e-37)

    def error(scales: Array) -> Array:
        steps = real / scales[:, None]
        errors = (np.clip(np.rint(steps), low, high) - steps) ** 2 * variances
        return np.asarray(errors.sum(axis=1) * scales**2)

    return np.asarray(widest * _SHARES[np.argmin([error(widest * s) for s in _SHARES], axis=0)])


def _compensated(steps: Array, covariance: Array, limits: tuple[int, int]) -> Array:
    """Rounds `steps`, which is [groups, filters, depth], from the input that varies most on."""
    order = np.argsort(-np.einsum("gii->i", covariance), kind="stable")
    steps, covariance = steps[..., order], covariance[:, order][..., order]
    # Row i, over its diagonal element: how the later weights best answer an error in weight i.
    flipped = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    answers = np.linalg.inv(flipped)
    answers /= np.einsum("gii->gi", answers)[..., None].copy()
    for first in range(0, len(order), _BLOCK):
        end = min(first + _BLOCK, len(order))
        errors = np.zeros_like(steps[..., first:end])
        for i in range(first, end):
            error = errors[..., i - first] = steps[..., i] - np.clip(
                np.rint(steps[..., i]), *limits
            )
            steps[..., i:end] -= error[..., None] * answers[:, None, i, i:end]
        steps[..., end:] -= errors @ answers[:, first:end, end:]
    return np.asarray(steps[..., np.argsort(order)])
