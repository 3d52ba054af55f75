"""Works out each candidate's `Cost`. Flash that several nodes can share is divided among them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import starmap
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Node, Tensor
from micro_engine.kernels import Candidate, Cost, Packed
from micro_engine.kernels.best_class import WithBestClass
from micro_engine.kernels.code_size import code_bytes, linked_bytes
from micro_engine.kernels.fused import Fused
from micro_engine.program import Code, with_needs

_NOT_PREFETCHED = 0.7  # the share of a wait for code that prefetching does not hide
_KERNEL_RECORD_BYTES = 20  # its signature in the image, and its entry in the table
_INPUT_RECORD_BYTES = 8


class Part(NamedTuple):
    """A piece of code, a constant or some records. Flash has equal parts only once."""

    key: Hashable
    bytes: int  # for code and for packed weights, an estimate
    is_rough: bool = False  # it is C, whose size depends on the compiler


class Costing:
    def __init__(self, candidates: Mapping[Node, Sequence[Candidate]], updatable: bool) -> None:
        """With `updatable`, no cost depends on the values of weights or scales."""
        self._candidates = candidates
        self._code: dict[Code | None, tuple[int, float]] = {None: (0, 0)}  # bytes, and a share
        self._reference_bytes: dict[Node, float] = {}
        first_alike: dict[Hashable, Node] = {}
        self._packing_keys = {
            node: node if updatable else first_alike.setdefault(_packed_from(node), node)
            for node, found in candidates.items()
            if any(isinstance(operand, Packed) for each in found for operand in each.inputs)
        }
        self._users = Counter(part for node in candidates for part in self._parts(node))

    def cost(self, node: Node, candidate: Candidate, calls: int = 1) -> Cost:
        """Each of the `calls` over its rows finds the cache and the scratch used by other steps."""
        kernel, constants = candidate.kernel, dict(self._constants(node, candidate))
        if kernel and kernel not in self._code:
            pieces = {piece.name: code_bytes(piece) for piece in with_needs([kernel])}
            self._code[kernel] = sum(pieces.values()), self._share(pieces.items())
        code, code_share = self._code[kernel]
        cycles: float = candidate.cycles
        fetched = calls * code + candidate.refetched_bytes
        read = _NOT_PREFETCHED * fetched + sum(constants.values())
        for packed in (each for each in candidate.inputs if isinstance(each, Packed)):
            passes = max(packed.passes, calls)
            cycles += passes * packed.staging_cycles
            read += (passes - 1) * packed.bytes
        if candidate.visited_bytes is not None:
            read = min(read, candidate.visited_bytes)
        flash = code_share + self._share(constants.items())
        return Cost(cycles, read, flash, candidate.scratch_bytes + candidate.rows.ahead_bytes)

    def parts(self, node: Node, candidate: Candidate) -> frozenset[Part]:
        """All that the candidate puts in flash."""
        records = len(candidate.parameters) + _INPUT_RECORD_BYTES * len(candidate.inputs)
        parts = [Part((node, "records"), records), *self.packed_parts(node, candidate).values()]
        as_they_are = tuple(each for each in candidate.inputs if not isinstance(each, Packed))
        parts += starmap(Part, self._constants(node, replace(candidate, inputs=as_they_are)))
        return _code_parts(candidate.kernel).union(part for part in parts if part.bytes)

    def packed_parts(self, node: Node, candidate: Candidate) -> dict[int, Part]:
        """By the index of each operand. Each kernel has its own layout, unless that `is_shared`."""
        layout = candidate.kernel and candidate.kernel.name
        return {
            index: Part((self._key(node, each), each.is_shared or (layout, index)), each.bytes)
            for index, each in enumerate(candidate.inputs)
            if isinstance(each, Packed)
        }

    def weight_growth(self, node: Node, candidate: Candidate) -> float:
        """Bytes of flash that the candidate's packed weights take beyond the reference kernel's."""
        packed = [each for each in candidate.inputs if isinstance(each, Packed)]
        if not packed:
            return 0
        if node not in self._reference_bytes:
            constants = self._constants(node, self._candidates[node][-1])
            self._reference_bytes[node] = self._share(constants)
        size = self._share((self._key(node, each), each.bytes) for each in packed)
        return max(size - self._reference_bytes[node], 0)

    def _key(self, node: Node, packed: Packed) -> Hashable:
        return (node.inputs[1], packed.layout) if packed.is_shared else self._packing_keys[node]

    def _share(self, parts: Iterable[tuple[Hashable, int]]) -> float:
        return sum(size / self._users[part] for part, size in parts)

    def _parts(self, node: Node) -> set[Hashable]:
        """The keys of all the code and the constants that the node might put in flash."""
        found = self._candidates[node]
        pieces = with_needs(each.kernel for each in found if each.kernel)
        constants = {part for each in found for part, _ in self._constants(node, each)}
        return constants | {piece.name for piece in pieces}

    def _constants(self, node: Node, candidate: Candidate) -> Iterator[tuple[Hashable, int]]:
        """(key, bytes) of each constant; nodes that share one give the same key. Only weights
        count as shared, since sharing of other constants can depend on their values."""
        weights = node.inputs[1].data if node in self._packing_keys else None
        for index, operand in enumerate(candidate.inputs):
            if isinstance(operand, Packed):
                yield self._key(node, operand), operand.bytes
            elif (data := operand.data if isinstance(operand, Tensor) else operand) is not None:
                is_weights = weights is not None and np.may_share_memory(data, weights)
                yield node.inputs[1] if is_weights else (node, index), data.nbytes


@cache
def _code_parts(kernel: Code | None) -> frozenset[Part]:
    if not kernel:
        return frozenset()
    pieces = (
        Part(each.name, linked_bytes(each), not each.assembly) for each in with_needs([kernel])
    )
    record = Part((kernel.name, "records"), _KERNEL_RECORD_BYTES)
    return frozenset([record, *(piece for piece in pieces if piece.bytes)])


def _packed_from(node: Node) -> Hashable:
    """A key that is equal for nodes with identical packed weights. Unless they are
    `is_shared`, packing includes the bias and the scales."""
    if isinstance(node.op, Fused | WithBestClass):
        return _packed_from(node.op.first)
    source, weights, *bias = node.inputs
    return node.op, source.type, weights, *(each.value.tobytes() for each in bias), node.output.type
