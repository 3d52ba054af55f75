"""The float FFT of any length in plain C. It is also the fallback of the tuned ones."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.butterflies import (
    RADICES,
    Step,
    butterfly,
    in_registers,
    on_real_numbers,
)
from micro_engine.kernels.layers.fft_plan import FftPlan, Pass
from micro_engine.kernels.layers.spectrum import Fft
from micro_engine.kernels.prototypes.rowwise import ROWWISE
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.source import c_code, c_function
from micro_engine.program import Code, title_of, unique_name

_STEP_CYCLES = 2  # of one real step of a butterfly, with an FPU


def candidates(layer: Fft) -> Iterator[Candidate]:
    plan, node = FftPlan(layer.length), layer.node
    code = function(plan, layer.samples, "c", layer.inverse)
    yield Candidate.of(
        "reference/real_fft_f32",
        unique_name(title_of(code.name).removesuffix("_c"), code.name),
        {"input_row_bytes": layer.input_row_bytes, "row_bytes": layer.output.bytes // layer.rows},
        [node.inputs[0], plan.pack()],
        cycles=layer.rows * _STEP_CYCLES * (20 * plan.points + sum(map(_steps, plan.passes))),
        rows=matching_rows(layer.rows, node.inputs, node.output),
        scratch_bytes=scratch_bytes(plan),
        needs=(code,),
        function=code.name,
    )


def scratch_bytes(plan: FftPlan) -> int:
    """The passes alternate between two buffers of points. The output is one, if it can hold it."""
    return 8 * plan.points * (1 if plan.is_halved else 2)


def function(plan: FftPlan, samples: int, suffix: str, inverse: bool = False) -> Code:
    """A `ROWWISE` function, whose constants are the plan's."""
    buffers = ["last", "other"] * len(plan.passes) + ["last"]
    *targets, start = buffers[: len(plan.passes) + 1]
    is_direct = plan.is_halved and plan.passes and samples == plan.length and not inverse
    route = ["in" if is_direct else start, *reversed(targets)]
    codes = [_pass(each.radix, each.done > 1, plan.lanes, suffix) for each in plan.passes]
    names = [code.name for code in codes]
    return c_function(
        "reference/fft_rows_f32",
        f"{'i' * inverse}rfft_f32_n{plan.length}_{suffix}",
        ROWWISE,
        *dict.fromkeys(codes),
        length=plan.length,
        points=plan.points,
        samples=samples,
        inverse=inverse,
        is_halved=plan.is_halved,
        start=route[0],
        passes=tuple(zip(names, route, route[1:], plan.offsets, plan.passes, strict=False)),
        last_table=plan.offsets[-1],
    )


def _steps(each: Pass) -> int:
    if each.radix not in RADICES:
        return 16 * each.radix**2 * each.done * each.blocks
    return len(on_real_numbers(butterfly(each.radix, each.done > 1))) * each.done * each.blocks


@cache
def _pass(radix: int, has_twiddles: bool, lanes: int, suffix: str) -> Code:
    """Its values share a few variables, since each takes stack in a build without optimisation."""
    if radix not in RADICES:
        return c_code("reference/fft_prime_pass_f32", f"fft_prime_pass_f32_{suffix}")
    variables = [f"v{number}" for number in range(2 * radix + 8)]
    steps = list(in_registers(on_real_numbers(butterfly(radix, has_twiddles)), variables))
    title = f"fft_{'pass' if has_twiddles else 'first_pass'}_f32_r{radix}_{suffix}"
    return c_code(
        "reference/fft_pass_f32",
        unique_name(title, lanes),
        radix=radix,
        lanes=lanes,
        has_twiddles=has_twiddles,
        variables=", ".join(dict.fromkeys(step.result for step in steps if step.result)),
        statements=tuple(_statement(step, lanes) for step in steps),
    )


def _statement(step: Step, lanes: int) -> str:
    if step.action == "store":
        return f"y[{step.leg} * out_leg + {step.part}] = {step.operands[0]}"
    formulas = {
        "load": f"x[{step.leg} * in_leg + {step.part}]",
        "twiddle": f"w[{2 * lanes * (step.leg - 1) + step.part}]",
        "add": "{} + {}",
        "sub": "{} - {}",
        "multiply": "{} * {}",
        "scale": f"{np.float32(step.factor):#.9g}f * {{}}",
    }
    return f"{step.result} = {formulas[step.action].format(*step.operands)}"
