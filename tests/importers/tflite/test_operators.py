"""Every stateless operator, in every type that it takes, against the oracles and as C."""

import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from micro_engine.importers.tflite import flex, signal, signal_buffers, tensor_lists, volumes
from micro_engine.importers.tflite.converter import RULES
from micro_engine.toolchain import host_compiler
from tests.importers.tflite.case import SCHEMES, Case, load
from tests.importers.tflite.cases import WRITERS
from tests.support.commands import ROOT
from tests.support.graphs import assert_matches_reference, assert_same
from tests.support.libraries import WARNINGS
from tests.support.pooled import pooled

# test_state.py, test_recurrent.py and tests/lowering/test_control_flow.py have their tests.
STATEFUL = {
    **dict.fromkeys(("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN"), ("float32",)),
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), ("float32",)),
    **dict.fromkeys(("LSTM", "SVDF"), ("float32", "int8")),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("float32", "int8", "int16"),
    **dict.fromkeys(("ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE", "CALL_ONCE"), SCHEMES),
    **dict.fromkeys(("IF", "WHILE"), SCHEMES),
    "CUSTOM 'CIRCULAR_BUFFER'": SCHEMES,  # test_circular_buffer.py
    # test_weights.py
    "CUSTOM 'TFLM_DECODE'": SCHEMES,
    "DENSIFY": ("float32", "int8"),
}
# test_signal.py has theirs, and docs/tflite.md lists them.
SIGNAL = {*signal.RULES, *signal_buffers.RULES}


def written(kind, scheme, seed, real=False):
    case = Case(kind, scheme, seed, real)
    WRITERS[kind][0](case)
    return case


@cache
def imported(kind, scheme):
    """Each case with its graph, or none if the operator refuses that type."""
    cases = [written(kind, scheme, seed) for seed in range(WRITERS[kind][1])]
    try:
        load(cases[0].file)
    except me.Error:
        return []
    return [(case, load(case.file)) for case in cases]


def assert_near_float(case, graph, ours):
    """Where no oracle takes the type, the operator's float32 form must give nearly the same."""
    twin = written(case.kind, case.scheme, case.seed, real=True)
    answers = twin.answers(load(twin.file))
    assert answers, f"no oracle runs {case}"
    for given, real, port in zip(ours, answers, graph.outputs, strict=True):
        type_ = port.tensor.type
        if type_.quantization and real.dtype == given.dtype:  # QUANTIZE, which rounds twice
            np.testing.assert_allclose(given, real, rtol=0, atol=1, err_msg=str(case))
        elif type_.quantization:
            steps = np.clip(real / type_.scale + type_.zero_point, *type_.limits)
            # An int16 table has a point every 128 steps, and cuts a corner of slope 2 by 64.
            limit = 0.6 if type_.element_bytes == 1 else 64
            np.testing.assert_allclose(given, steps, rtol=0, atol=limit, err_msg=str(case))
        else:
            np.testing.assert_allclose(
                given, real.astype(np.float64).astype(given.dtype), 1e-6, err_msg=str(case)
            )


def test_every_rule_has_cases():
    of_tensorflow = {*flex.RULES, *tensor_lists.RULES, *volumes.POOLING_RULES}
    assert {*WRITERS, *STATEFUL, *SIGNAL, *of_tensorflow} == set(RULES)


def test_every_kernel_of_tflite_micro_has_a_rule():
    """Its library exports a function Register_NAME for each, with variants for some types."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro._runtime")
    symbols = re.findall(
        rb"_ZN6tflite\w*?\d+Register_(\w+?)Ev", Path(runtime.__file__).read_bytes()
    )
    kernels = {re.sub(r"_(INT\d+|FLOAT)\w*|_", "", each.decode()) for each in symbols}
    names = "CUSTOM '(Signal|TFLite_|TFLM_)?|['_]"
    assert len(kernels) > 100
    kernels.discard("L2NORMREF")  # another name for L2_NORMALIZATION
    assert kernels - {re.sub(names, "", kind).upper() for kind in RULES} == {"ETHOSU"}


@pytest.mark.parametrize("kind", WRITERS)
def test_an_operator_means_what_the_oracles_compute(kind):
    cases = [pair for scheme in SCHEMES for pair in imported(kind, scheme)]
    assert cases
    for case, graph in cases:
        ours, answers = Evaluator(graph)(*case.values), case.answers(graph)
        if answers is None:
            assert_near_float(case, graph, ours)
        elif (kind, case.scheme) == ("GELU", "int16"):  # LiteRT's table comes from its libm
            np.testing.assert_allclose(ours[0], answers[0], rtol=0, atol=1)
        else:
            for given, right in zip(ours, answers, strict=True):
                assert_same(given, right, str(case))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_kernels_compute_the_reference_and_build_without_warnings(scheme, tmp_path):
    cases = [pair for kind in WRITERS for pair in imported(kind, scheme)]
    graph, inputs = pooled([(graph, case.values) for case, graph in cases])
    assert_matches_reference(graph, [inputs]).save(tmp_path)
    source = tmp_path / "src/model_kernels.c"
    subprocess.run([*host_compiler().command, *WARNINGS, "-fsyntax-only", source], check=True)


@pytest.mark.parametrize("scheme", ["float32", "int8", "int16"])
def test_kernels_compute_the_reference_on_a_core(scheme):
    cases = [pair for kind in WRITERS for pair in imported(kind, scheme)[:2]]
    graph, inputs = pooled([(graph, case.values) for case, graph in cases])
    assert_matches_reference(graph, [inputs], target="cortex-m4")


def test_the_list_of_operators_is_current(tmp_path):
    supported = {kind: [each for each in SCHEMES if imported(kind, each)] for kind in WRITERS}
    lines = [f"| operator | {' | '.join(SCHEMES)} |", "|---" * (len(SCHEMES) + 1) + "|"]
    for kind, schemes in sorted((supported | STATEFUL).items()):
        lines.append(f"| {kind} | {' | '.join('yes' * (each in schemes) for each in SCHEMES)} |")
    page = (ROOT / "docs/operators.md").read_text()
    current = page[: page.index("| operator |")] + "\n".join(lines) + "\n"
    (tmp_path / "operators.md").write_text(current)
    assert page == current, f"copy {tmp_path / 'operators.md'} to docs/"
