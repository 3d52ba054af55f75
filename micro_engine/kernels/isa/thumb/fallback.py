"""C that replaces a microkernel in a build that lacks its unit, as under the soft float ABI.

It reads the same packed weights, so an image does not depend on the flags of a build.
"""

import re
from dataclasses import replace

from micro_engine.kernels.source import c_code
from micro_engine.program import Code
from micro_engine.resources import render

# For each unit, the preprocessor condition under which the firmware has turned it on.
_CONDITIONS = {
    "vfp": "defined(__ARM_FP) && (__ARM_FP & 4)",
    "helium": "defined(__ARM_FEATURE_MVE)",
    "helium_float": "defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)",
}


def fallback(unit: str, template: str, *needs: Code, **values: str) -> Code:
    """The function in `template`, which is compiled only without `unit`, once for all layers."""
    name = "_".join([template.partition("/")[2], *values.get("kind", "").split(), "without", unit])
    return without(unit, c_code(template, name, needs, unit=unit, **values))


def without(unit: str, code: Code) -> Code:
    return replace(code, text=f"#if !({_CONDITIONS[unit]})\n{code.text}#endif\n", is_fallback=True)


def with_fallback(code: Code, unit: str, plain: Code, **constants: int) -> Code:
    """Without `unit`, `code` is a call of `plain` with its own arguments and then `constants`."""
    comment, declaration = code.text.rstrip(";\n").splitlines()
    text = render(
        "kernels/fallback/choice.c",
        name=code.name,
        comment=comment,
        declaration=declaration,
        condition=_CONDITIONS[unit],
        plain=plain.name,
        arguments=re.findall(r"(\w+)[,)]", declaration),
        constants=constants,
    )
    return replace(code, text=text, needs=(plain,))
