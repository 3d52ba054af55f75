"""Renders `NAME_self_test`, for the end of `NAME.c`."""

from collections.abc import Iterable

import numpy as np

from micro_engine.codegen.names import comment
from micro_engine.codegen.self_test import GOLDEN, SelfTest
from micro_engine.codegen.self_test.noise import INCREMENT, MULTIPLIER
from micro_engine.kernels.source import C_TYPES
from micro_engine.resources import render


def self_test_source(test: SelfTest, **values: object) -> str:
    summed = dict.fromkeys(check.tensor.dtype for check in test.checks if check.sums)
    return render(
        "library/self_test.c",
        test=test,
        summed_types=list(summed),
        c_types=C_TYPES,
        multiplier=MULTIPLIER,
        golden=GOLDEN,
        increment=INCREMENT,
        comment=comment,
        literals=_float_literals,
        **values,
    )


def _float_literals(values: Iterable[float]) -> str:
    return ", ".join(f"{np.format_float_scientific(np.float32(x), trim='0')}f" for x in values)
