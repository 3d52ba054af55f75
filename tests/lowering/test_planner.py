from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from micro_engine.lowering.planner import Block, plan


def peak(blocks, addresses):
    return max(at + block.size for at, block in zip(addresses, blocks, strict=True))


@st.composite
def problems(draw):
    eights = st.integers(1, 40).map(lambda count: 8 * count)
    spans = draw(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 3)), min_size=1, max_size=12))
    blocks = [Block(draw(eights), first, first + length) for first, length in spans]
    overlaps = {
        (a, b): min(draw(eights) - 8, blocks[a].size)
        for a, b in combinations(range(len(blocks)), 2)
        if blocks[a].first == blocks[b].last and draw(st.booleans())
    }
    return blocks, overlaps


@given(problems())
def test_blocks_that_are_live_together_share_memory_only_as_permitted(problem):
    blocks, overlaps = problem
    at = plan(blocks, overlaps)
    assert min(at) >= 0
    for a, b in combinations(range(len(blocks)), 2):
        if blocks[a].first <= blocks[b].last and blocks[b].first <= blocks[a].last:
            assert (
                at[a] + overlaps.get((a, b), blocks[a].size) <= at[b]
                or at[b] + blocks[b].size <= at[a]
            )


def test_a_chain_without_overlaps_needs_its_largest_pair():
    blocks = [Block(size, time, time + 1) for time, size in enumerate([80, 160, 40, 200, 8, 120])]
    assert peak(blocks, plan(blocks, {})) == 240


def test_a_chain_with_overlaps_slides_down_from_the_top():
    blocks = [Block(800, time, time + 1) for time in range(5)]
    assert plan(blocks, {(time + 1, time): 16 for time in range(4)}) == [64, 48, 32, 16, 0]
