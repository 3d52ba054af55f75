"""A signature changes with what a kernel does, and with nothing else."""

from dataclasses import replace

import pytest

from micro_engine import kernels
from micro_engine.program import Code, Register, signature
from micro_engine.program.signature import canonical_tokens
from micro_engine.resources import RUNTIME
from micro_engine.targets import TARGETS
from tests.support.commands import run
from tests.support.nodes import GROUPS, nodes

STRUCT = "typedef struct sizes { int32_t width; int32_t rows; } sizes;"
TEXT = """
/* Doubles its input. */
static me_status twice(const me_call *call) {
    const sizes *p = call->parameters;
    const int8_t *in = me_input(call, 0);
    int32_t rows = call->rows, first_row = 0; // both count lines
#if defined(__ARM_FP)
    first_row = rows-- - me_min(p->width, 1);
#endif
    inner(in, rows * p->rows + first_row);
    return ME_OK;
}
"""
INNER = Code("inner", "void inner(const int8_t *in, int32_t count);", assembly="    lsls r0, #1\n")


def kernel(*edits, inner=INNER, is_users=False):
    def edited(text):
        for old, new in edits:
            text = text.replace(old, new)
        return text

    needs = (
        Code(edited("sizes"), edited(STRUCT)),
        replace(inner, name=edited(inner.name), text=edited(inner.text)),
    )
    return Code(edited("twice"), edited(TEXT), needs, is_users=is_users)


@pytest.mark.parametrize(
    "edit",
    [
        ("Doubles its", "Multiplies by two its\n * own"),
        (" // both count lines", ""),
        ("    ", "\t"),
        (", ", " ,\n"),
        ("twice", "double_s8"),
        ("inner", "vshl_s8_dsp"),
        ("sizes", "parameters_of_twice"),
        ("width", "columns"),
        ("first_row", "start"),
    ],
    ids=str,
)
def test_names_comments_and_spacing_do_not_count(edit):
    assert kernel(edit) != kernel()
    assert signature(kernel(edit)) == signature(kernel())


def test_nor_do_the_comments_and_register_names_of_assembly():
    registers = (Register(("r0",), "value", "the input"),)
    inner = replace(
        INNER, assembly="    /* Double: */\n    lsls r0/*=x*/, #1\n", registers=registers
    )
    assert signature(kernel(inner=inner)) == signature(kernel())


@pytest.mark.parametrize(
    "edit",
    [
        ("me_min", "me_max"),
        ("int8_t", "uint8_t"),
        ("call, 0", "call, 1"),
        ("call->rows", "call->first_row"),
        ("int32_t width; int32_t rows;", "int32_t rows; int32_t width;"),
        ("p->width", "p->rows"),
        ("rows-- - me_min", "rows - --me_min"),
        ("__ARM_FP", "__ARM_FEATURE_MVE"),
        ("ME_OK", "ME_ERROR_DATA_OUT_OF_RANGE"),
    ],
    ids=str,
)
def test_all_that_changes_a_result_counts(edit):
    assert signature(kernel(edit)) != signature(kernel())


@pytest.mark.parametrize("instruction", ["lsrs r0, #1", "lsls r1, #1", "lsls r0, #2"])
def test_each_part_of_an_instruction_counts(instruction):
    assert signature(kernel(inner=replace(INNER, assembly=instruction))) != signature(kernel())


def test_a_plug_in_may_call_any_function_so_its_names_count_but_not_its_comments():
    sine, cosine = (kernel(("me_min", name), is_users=True) for name in ("sinf", "cosf"))
    assert signature(sine) != signature(cosine)
    reworded = kernel(("me_min", "sinf"), ("Doubles", "Scales"), ("twice", "gain"), is_users=True)
    assert signature(reworded) == signature(sine)


@pytest.mark.parametrize(
    "texts",
    [
        ("#define F(x) -1\n", "#define F (x) -1\n"),
        ("out = 1; // a\nout = 2;", "out = 1; // a \\\nout = 2;"),
        ("#define N 1 /*\n*/\n+ 2\n", "#define N 1 /*\n*/ + 2\n"),
        ("size = sizeof TEXT(a+b);", "size = sizeof TEXT(a + b);"),
        ('puts("/* a */");', 'puts("/* b */");'),
    ],
)
def test_what_a_plug_ins_preprocessor_can_tell_apart_counts(texts):
    assert len({signature(Code("gain", text, is_users=True)) for text in texts}) == 2


def test_no_kernel_borrows_a_name_that_its_signature_leaves_out(tmp_path):
    """With each name that a signature replaces replaced in the C too, every kernel still builds."""
    found = {
        candidate.kernel.name.rpartition("_k")[0] or candidate.kernel.name: candidate.kernel
        for target in ("host", "cortex-m0plus", "cortex-m55")
        for group in GROUPS
        for node, _ in nodes(group)
        for candidate in kernels.candidates(node, TARGETS[target])
        if candidate.kernel
    }
    assert len(found) > 300
    sources = ['#include "micro_engine_kernel.h"']
    for number, each in enumerate(found.values()):
        c_only = replace(each, needs=tuple(map(without_assembly, each.needs)))
        text = " ".join(canonical_tokens(c_only))
        sources.append(text.replace("$", f"k{number}_").replace("@", "\n").replace("#", "\n#"))
    (tmp_path / "all.c").write_text("\n".join(sources))
    run("gcc", "-std=c99", "-Werror", "-fsyntax-only", f"-I{RUNTIME}", tmp_path / "all.c")


def without_assembly(code):
    return replace(code, assembly="", needs=tuple(map(without_assembly, code.needs)))
