"""Works out each candidate's `Cost`. Flash that several nodes can share is divided among them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from micro_engine.graph import Node, Tensor
from micro_engine.kernels import Candidate, Cost, Packed
from micro_engine.kernels.cost import code_bytes
from micro_engine.program import Code, with_needs


class Costing:
    def __init__(self, candidates: Mapping[Node, Sequence[Candidate]], updatable: bool) -> None:
        """With `updatable`, no cost depends on the values of weights or scales."""
        self._candidates = candidates
        self._code_shares: dict[Code | None, float] = {None: 0}
        first_alike: dict[Hashable, Node] = {}
        self._packing_keys = {
            node: node if updatable else first_alike.setdefault(_packed_from(node), node)
            for node, found in candidates.items()
            if any(isinstance(operand, Packed) for each in found for operand in each.inputs)
        }
        self._users = Counter(part for node in candidates for part in self._parts(node))

    def cost(self, node: Node, candidate: Candidate) -> Cost:
        kernel, constants = candidate.kernel, dict(self._constants(node, candidate))
        if kernel and kernel not in self._code_shares:
            pieces = {piece.name: code_bytes(piece) for piece in with_needs([kernel])}
            self._code_shares[kernel] = self._share(pieces.items())
        packed = [each for each in candidate.inputs if isinstance(each, Packed)]
        read = sum(constants.values()) + sum(each.bytes * (each.passes - 1) for each in packed)
        flash = self._code_shares[kernel] + self._share(constants.items())
        # Rows written ahead cannot overlap the input, so they cost RAM and count as scratch.
        ahead = (candidate.rows.block - 1) * candidate.rows.output_bytes
        return Cost(candidate.cycles, read, flash, candidate.scratch_bytes + ahead)

    def weight_growth(self, node: Node, candidate: Candidate) -> float:
        """Bytes of flash that the candidate's packed weights take beyond the reference kernel's."""
        packed = [each.bytes for each in candidate.inputs if isinstance(each, Packed)]
        if not packed:
            return 0
        least = self._share(self._constants(node, self._candidates[node][-1]))
        return max(self._share([(self._packing_keys[node], sum(packed))]) - least, 0)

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
                yield self._packing_keys[node], operand.bytes
            elif (data := operand.data if isinstance(operand, Tensor) else operand) is not None:
                is_weights = weights is not None and np.may_share_memory(data, weights)
                yield node.inputs[1] if is_weights else (node, index), data.nbytes


def _packed_from(node: Node) -> Hashable:
    """A key that is equal for nodes with identical packed weights. Packing includes the bias and
    scales, so the layers of an unrolled RNN share packed weights only if those match too."""
    source, weights, *bias = node.inputs
    return node.op, source.type, weights, *(each.value.tobytes() for each in bias), node.output.type
