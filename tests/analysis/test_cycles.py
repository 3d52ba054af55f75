"""Expected values are summed from the tables in the cores' reference manuals."""

import pytest

from micro_engine.analysis.cycles import TIMINGS
from micro_engine.runners.counting import Block, Counts

ENCODINGS = {
    "ldr r0, [r1]": "0868",
    "ldr r2, [r1, #4]": "4a68",
    "ldr r2, [r0]": "0268",
    "ldr r0, [r1], #4": "51f8040b",
    "str r0, [r1]": "0860",
    "str r0, [r1, r2]": "8850",
    "adds r1, #4": "0431",
    "push {r4, r5, lr}": "30b5",
    "ldr r4, [r5]": "2c68",
    "vmaxnm": "80fe810a",
    "sdiv": "91fbf2f0",
    "smlal": "c2fb0301",
    "mla": "01fb0230",
    "vfma": "a0ee810a",
    "vmul s0, s1, s2": "20ee810a",
    "vadd s3, s0, s4": "70ee021a",
    "vldrb q0": "b1ec101e",
    "vmladava r0, q2, q3": "f4ee260f",
    "c.addi": "0505",
    "mul": "3305b502",
}


@pytest.mark.parametrize(
    ("target", "code", "cost"),
    [
        ("cortex-m4", "ldr r0, [r1]; ldr r2, [r1, #4]", 3),
        ("cortex-m4", "ldr r0, [r1]; ldr r2, [r0]", 4),
        ("cortex-m4", "ldr r0, [r1], #4; ldr r2, [r1, #4]", 4),
        ("cortex-m4", "adds r1, #4; ldr r0, [r1]", 4),
        ("cortex-m4", "str r0, [r1]; str r0, [r1, r2]", 3),
        ("cortex-m4", "push {r4, r5, lr}; sdiv", 11),
        ("cortex-m4", "smlal; mla", 2),
        ("cortex-m3", "smlal; mla", 7),
        ("cortex-m4", "vfma; vmul s0, s1, s2; vadd s3, s0, s4", 6),
        ("cortex-m0plus", "ldr r0, [r1]; ldr r2, [r1, #4]; adds r1, #4; push {r4, r5, lr}", 9),
        ("cortex-m33", "ldr r0, [r1]; sdiv; vmaxnm; smlal", 11),
        ("cortex-m7", "smlal; smlal; smlal; smlal", 4),  # there is one multiplier
        ("cortex-m7", "smlal; ldr r4, [r5]; smlal; ldr r4, [r5]", 2),  # a load issues beside it
        ("cortex-m55", "vldrb q0; vldrb q0; vmladava r0, q2, q3; vmladava r0, q2, q3", 6),
        ("cortex-m55", "vldrb q0; vmladava r0, q2, q3; vldrb q0; vmladava r0, q2, q3", 4),
        ("rv32imc", "c.addi; mul", 2),
    ],
)
def test_a_block_costs_what_the_manual_says(target, code, cost):
    assert (
        TIMINGS[target].block(bytes.fromhex("".join(map(ENCODINGS.get, code.split("; "))))) == cost
    )


@pytest.mark.parametrize("shift", [0, 0x400])
def test_a_loop_across_the_end_of_a_page_is_modelled_as_one_block(shift):
    """As Unicorn reports a loop of 288 turns with a long instruction across the boundary."""
    pieces = [(0x27FB0, 0x4E, 1, 0), (0x27FC6, 0x38, 287, 0), (0x27FFE, 4, 288, 0)]
    pieces += [(0x28002, 0x38, 288, 287), (0x2803A, 6, 1, 1)]
    counts = Counts([Block(at + shift, *rest, 0, 0) for at, *rest in pieces], 0, 0)
    assert [(at - shift, size, runs) for at, size, runs in counts.whole_blocks() if runs] == [
        (0x27FB0, 0x8A, 1),
        (0x27FC6, 0x74, 287),
        (0x2803A, 6, 1),
    ]
