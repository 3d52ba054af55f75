"""The header's macros for inputs and outputs, as a C program reads them."""

import numpy as np

import micro_engine as me
from tests.support.commands import run
from tests.support.libraries import WARNINGS
from tests.support.pipelines import passing

LABELS = ['say "hi"', "back\\slash??/", "*/ #error\x01f", "größe 5%"]
PROGRAM = r"""
#include <stdio.h>
#include "net.h"
static const char *const labels[NET_OUTPUT_1_LABEL_COUNT] = NET_OUTPUT_CLASSES_LABELS;
int main(void) {
    printf("%d %d %d ", NET_INPUT_0_RANK, NET_INPUT_0_DIM_0, NET_INPUT_0_DIM_1);
    printf("%d %a %d ", NET_INPUT_IN0_DIM_2, (double)NET_OUTPUT_0_SCALE, 1-NET_OUTPUT_0_ZERO_POINT);
    printf("%d %g\n", NET_INPUT_0_SAMPLE_RATE, (double)NET_OUTPUT_SCORES_SCALE);
    for (int i = 0; i < NET_OUTPUT_1_LABEL_COUNT; i++) puts(labels[i]);
    return 0;
}
"""


def test_dims_scales_and_labels_reach_c_exactly(tmp_path):
    before = {"step": "window", "hop": 2, "sample_rate": 50}
    after = {"step": "top_k", "k": 1, "labels": LABELS}
    model = passing((1, 4), "int8", 1e-5 / 3, -7)
    me.compile(model, name="net", pipeline={"before": [before], "after": [after]}).save(tmp_path)
    program = tmp_path / "program"
    run("gcc", "-std=c99", *WARNINGS, f"-I{tmp_path}/src", "-xc", "-", "-o", program, input=PROGRAM)
    numbers, *labels = run(program, encoding="utf-8").splitlines()
    *dims, scale, zero_point, rate, unquantized = numbers.split()
    assert (dims, zero_point, rate, unquantized) == (["3", "1", "2", "1"], "8", "50", "0")
    assert float.fromhex(scale) == float(np.float32(1e-5 / 3))
    assert labels == LABELS


def test_an_updatable_model_has_no_macros_for_what_an_update_may_change():
    header = me.compile(passing((1, 4), "int8", 0.5), updatable=True)._files["src/model.h"].decode()
    assert "MODEL_INPUT_0_DIM_1 4" in header
    assert "_SCALE" not in header and "_ZERO_POINT" not in header
