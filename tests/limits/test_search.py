import re

import pytest

import micro_engine as me
from micro_engine.limits import flash_bytes, ram_bytes
from micro_engine.limits.footprint import ENGINE_BYTES
from tests.support.graphs import assert_matches_reference
from tests.support.networks import mixed_network, network

GRAPH = network(3)


def program(**options):
    return me.compile(GRAPH, target="cortex-m4", **options)._program


def least_named(**options):
    with pytest.raises(me.Error, match=r"(fullest at|most of them for) '\w+_\d+'") as refusal:
        program(**options)
    return int(re.search(r"at least ([\d,]+)", str(refusal.value))[1].replace(",", ""))


def test_a_limit_that_the_fastest_plan_meets_changes_nothing():
    free = me.compile(GRAPH, target="cortex-m4")
    assert (
        me.compile(GRAPH, target="cortex-m4", ram_limit=ram_bytes(free._program)).image
        == free.image
    )


def test_the_least_ram_that_a_refusal_names_is_possible_and_a_byte_less_is_not():
    least = least_named(ram_limit=100)
    assert least < ram_bytes(program())
    model = assert_matches_reference(GRAPH, target="cortex-m4", ram_limit=least)
    assert ram_bytes(model._program) == least == least_named(ram_limit=least - 1)


@pytest.mark.parametrize(
    ("seed", "target", "limit"), [(13, "cortex-m55", 7512), (3, "cortex-m4", 8784)]
)
def test_a_limit_is_met_where_only_a_run_that_looks_larger_fits(seed, target, limit):
    """Each of these depth-first runs needs less than its estimate, which exceeds the limit."""
    model = me.compile(mixed_network(seed), target=target, ram_limit=limit)
    assert ram_bytes(model._program) <= limit


def test_a_tighter_limit_never_gives_a_faster_plan():
    least, most = least_named(ram_limit=100), ram_bytes(program())
    limits = [least, (least + most) // 2, most]
    programs = [program(ram_limit=limit) for limit in limits]
    assert all(ram_bytes(each) <= limit for each, limit in zip(programs, limits, strict=True))
    assert programs[0].cycles >= programs[1].cycles >= programs[2].cycles


def test_a_flash_limit_gives_up_tuned_kernels():
    free = me.compile(GRAPH, target="cortex-m4")
    limit = flash_bytes(free._program, free.image) - 1000
    model = assert_matches_reference(GRAPH, target="cortex-m4", flash_limit=limit)
    assert len(model.image) < flash_bytes(model._program, model.image) <= limit
    small = me.compile(GRAPH, target="cortex-m4", optimize="flash")
    assert 100 < least_named(flash_limit=100) <= flash_bytes(small._program, small.image) <= limit


def test_a_flash_limit_needs_a_core():
    with pytest.raises(me.Error, match="names a core"):
        me.compile(GRAPH, flash_limit=1 << 20)


def test_the_engines_size_is_that_on_a_core():
    with me.Engine(me.compile(GRAPH, target="cortex-m4")) as engine:
        assert engine._machine.call("me_runner_engine_bytes") == ENGINE_BYTES
