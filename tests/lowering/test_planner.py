from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from micro_engine.lowering.planner import Block, fill, plan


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


def assert_apart(blocks, overlaps, at):
    assert min(at.values(), default=0) >= 0
    for a, b in combinations(sorted(at), 2):
        if blocks[a].first <= blocks[b].last and blocks[b].first <= blocks[a].last:
            assert (
                at[a] + overlaps.get((a, b), blocks[a].size) <= at[b]
                or at[b] + blocks[b].size <= at[a]
            )


@given(problems())
def test_blocks_that_are_live_together_share_memory_only_as_permitted(problem):
    assert_apart(*problem, dict(enumerate(plan(*problem))))


@given(problems(), st.integers(0, 900))
def test_a_filled_limit_is_kept_and_takes_the_first_block_that_fits(problem, limit):
    blocks, at = problem[0], fill(*problem, limit)
    assert_apart(*problem, at)
    assert all(at[index] + blocks[index].size <= limit for index in at)
    fitting = [index for index, block in enumerate(blocks) if block.size <= limit]
    assert list(at)[:1] == fitting[:1]


def test_filling_moves_earlier_blocks_to_make_room_for_a_chain():
    blocks = [Block(800, time, time + 1) for time in range(5)]
    assert len(fill(blocks, {(time + 1, time): 16 for time in range(4)}, 864)) == 5


def test_a_chain_without_overlaps_needs_its_largest_pair():
    blocks = [Block(size, time, time + 1) for time, size in enumerate([80, 160, 40, 200, 8, 120])]
    assert peak(blocks, plan(blocks, {})) == 240


def test_a_chain_with_overlaps_slides_down_from_the_top():
    blocks = [Block(800, time, time + 1) for time in range(5)]
    assert plan(blocks, {(time + 1, time): 16 for time in range(4)}) == [64, 48, 32, 16, 0]
