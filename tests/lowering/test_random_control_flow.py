"""A few seeds of `benchmarks.fuzzing_control_flow`."""

import pytest

from tests.support.control_flow import check, check_quantized


# Among them are all three types, ring buffers, sliding states, and control flow three deep.
@pytest.mark.parametrize("seed", [0, 9, 14, 31, 45, 62])
def test_a_random_model_runs_as_in_tflite_micro(seed):
    check(seed)


@pytest.mark.parametrize("seed", [9])
def test_a_random_model_that_is_quantised_gives_its_reference(seed):
    check_quantized(seed)
