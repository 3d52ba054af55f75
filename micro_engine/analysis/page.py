"""A profile or an evaluation as one HTML page, which has no script and fetches nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from micro_engine.analysis.drawing import draw_arena, draw_graph
from micro_engine.analysis.evaluation.plots import Plot
from micro_engine.compiler import Model
from micro_engine.display import one_line
from micro_engine.image import Image
from micro_engine.image.decoding import decode
from micro_engine.resources import render

if TYPE_CHECKING:
    from micro_engine.analysis.evaluation.results import Evaluation
    from micro_engine.analysis.profiling import Profile


def profile_page(model: Model, profile: "Profile") -> str:
    return _render(
        "report/profile.html",
        model=model,
        profile=profile,
        hertz=profile.clock_hz,
        shares={each.index: each.cost / profile.cost for each in profile.layers},
        labels={each.index: each.label for each in profile.layers if each.index is not None},
        graph=draw_graph(model._graph),
        arena=draw_arena(model._program),
        flash=_flash_parts(model, profile),
    )


def evaluation_page(evaluation: "Evaluation", plots: Sequence[Plot]) -> str:
    return _render("report/evaluation.html", evaluation=evaluation, plots=plots, one_line=one_line)


def _render(template: str, **values: object) -> str:
    page = render(template, **values)
    return page.encode(errors="backslashreplace").decode()  # a name may hold half a surrogate pair


def _flash_parts(model: Model, profile: "Profile") -> dict[str, int]:
    sections = {
        name: each["bytes"] for name, each in decode(Image(model.image))["sections"].items()
    }
    parts = {
        "weights, biases and tables": sections["constants"],
        "layers and their parameters": sections["op_contexts"],
        "schedule": sections["schedule"],
        "debug names": sections.get("debug", 0),
    }
    parts["header and descriptions"] = len(model.image) - sum(parts.values())
    if profile.flash is not None:
        parts["code of the kernels and the runtime"] = profile.flash - len(model.image)
    return {name: size for name, size in sorted(parts.items(), key=lambda part: -part[1]) if size}
