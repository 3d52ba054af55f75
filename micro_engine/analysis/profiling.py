"""`me.profile`: where a model's time and RAM go, on a core, a chip, a board or the host."""

import math
import os
from collections.abc import Iterator
from dataclasses import InitVar, asdict, dataclass, field, replace
from numbers import Real
from typing import Any

from micro_engine.analysis.inspection import inspect_compiled
from micro_engine.analysis.layer_costs import LayerProfile, layer_profiles, total
from micro_engine.analysis.meters import trace_board, trace_run
from micro_engine.analysis.page import profile_page
from micro_engine.analysis.samples import samples_for
from micro_engine.boards import Board, compile_for, load_board
from micro_engine.boards.chip_models import ChipModel, board_models, find_chip_model
from micro_engine.compiler import Model, Source
from micro_engine.display import Block, Displayed, Table
from micro_engine.errors import require
from micro_engine.limits import flash_bytes, ram_bytes
from micro_engine.progress import progress
from micro_engine.runners.board import check_connection
from micro_engine.targets import find_target

_NAME_WIDTH = 48


@dataclass(frozen=True)
class Profile(Displayed):
    """One run of a model. docs/profiling.md explains each member."""

    target: str
    chip: str | None
    unit: str
    cost: int  # with the waits
    waits: int | None  # cycles spent waiting for the chip's flash; None unless a core is emulated
    instructions: int | None  # None unless a core is emulated
    longest_step: int  # the costliest single call of me_step
    ram: int  # arena, state, engine and the stack's bound
    flash: int | None  # image and code; None for the host and portable targets
    layers: tuple[LayerProfile, ...] = field(repr=False)
    clock_hz: float | None
    notes: tuple[str, ...]
    model: InitVar[Model]  # for `page`. It is no field, so `asdict` gives plain data.

    def __post_init__(self, model: Model) -> None:
        vars(self)["_model"] = model

    @property
    def milliseconds(self) -> float | None:
        return 1000 * self.cost / self.clock_hz if self.clock_hz else None

    def page(self) -> str:
        """An HTML page with pictures of the graph, the arena and the flash."""
        return profile_page(vars(self)["_model"], self)

    def _record(self) -> dict[str, Any]:
        """For JSON. It has times only if there is a clock."""
        record = asdict(self)
        layers = record["layers"]
        if not self.clock_hz:
            del record["clock_hz"]
            return record
        for each in (record, *layers, *(part for layer in layers for part in layer["parts"])):
            each["milliseconds"] = 1000 * each["cost"] / self.clock_hz
        return record

    def _blocks(self) -> Iterator[Block]:
        hertz = self.clock_hz

        def cost(value: int) -> str:
            return f"{value:,} {self.unit}" + (f", {1000 * value / hertz:.3f} ms" if hertz else "")

        has_parts = any(layer.parts for layer in self.layers)
        rows = [
            self._row(each, is_part=each is not layer, has_parts=has_parts)
            for layer in self.layers
            for each in (layer, *layer.parts)
        ]
        yield Table(list(rows[0]), [list(row.values()) for row in rows])
        clock = f" at {hertz / 1e6:g} MHz" if hertz else ""
        yield ""
        yield f"total         {cost(self.cost)} on {self.chip or self.target}{clock}"
        if self.chip and self.waits is not None:
            yield f"waiting       {cost(self.waits)}, {self.waits / self.cost:.1%} of the total"
        elif self.unit == "modelled cycles":
            yield "waiting       not counted: this is flash without wait states; see --chip"
        yield f"longest step  {cost(self.longest_step)}"
        yield f"RAM           {self.ram:,} bytes"
        if self.flash is not None:
            yield f"flash         {self.flash:,} bytes"
        yield from (f"note: {note}" for note in self.notes)

    def _row(self, layer: LayerProfile, *, is_part: bool, has_parts: bool) -> dict[str, object]:
        """A layer's cells, by heading. A column that means nothing for this profile is left out."""
        name, kernels, indent = layer.label, layer.kernels, "  " * is_part
        name = name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"
        cells = {
            ">op": "" if layer.index is None or is_part else layer.index,
            "layer": indent + name,
            "operator": indent + layer.operator,
            "shape": layer.shapes,
            "kernel": kernels[0] + (f" and {len(kernels) - 1} more" if kernels[1:] else ""),
            ">calls": f"{layer.calls:,}" if has_parts else None,
            ">cost": f"{layer.cost:,}",
            ">waiting": f"{layer.waits:,}" if self.chip else None,
            ">ms": f"{1000 * layer.cost / self.clock_hz:.3f}" if self.clock_hz else None,
            ">share": f"{layer.cost / self.cost:.1%}",
            ">MACs": f"{layer.macs:,}" if layer.macs else "",
            ">per MAC": f"{layer.cost / layer.macs:.2f}" if layer.macs else "",
            ">live RAM": f"{layer.live_ram:,}",
        }
        return {heading: cell for heading, cell in cells.items() if cell is not None}


def profile(
    model: Source | Model,
    sample: Any = None,
    *,
    chip: str | None = None,
    clock_hz: float | None = None,
    board: str | os.PathLike[str] | None = None,
    port: str | None = None,
    emulate: bool = False,
    **options: Any,
) -> Profile:
    """Run a model once, and measure or model each layer. `options` are those of `compile`.

    `sample` is an array, or a tuple with one for each input. Without it, the input is seeded noise.
    """
    _check_chip(chip, clock_hz)
    described, modelled = None if board is None else load_board(board), None
    if connected := bool(port or emulate):
        check_connection(board, port, emulate)
        require(chip is None, "--chip models a chip, and does not go with --port or --emulate")
    else:
        modelled = _modelled_chip(chip, described, clock_hz)
        options = _for_core(model, options, modelled or described)

    with progress("Profiling"):
        compiled = compile_for(described, model, options)
        given = 1 if sample is None else sample if callable(sample) else [sample]
        inputs = samples_for(compiled, given)[0]
        if board is not None and connected:
            trace = trace_board(compiled, inputs, board, port)
        else:
            trace = trace_run(_on_core(compiled, modelled or described), inputs, modelled)
        program, has_cycles = compiled._program, trace.unit.endswith("cycles")
        require(
            has_cycles or not clock_hz,
            f"--clock needs cycles, and {compiled.target} is measured in {trace.unit}",
        )
        notes = []
        if modelled and modelled.clock_hz > modelled.most_hz:
            notes.append(f"{modelled.name} is rated for at most {modelled.most_hz / 1e6:g} MHz")
        return Profile(
            compiled.target,
            modelled.name if modelled else None,
            trace.unit,
            *total(reading.spent for reading in trace.readings),
            max(reading.spent.cost for reading in trace.readings),
            ram_bytes(program),
            flash_bytes(program, compiled.image) if program.target.core else None,
            layer_profiles(compiled, trace, inspect_compiled(compiled)),
            clock_hz or trace.hertz or (described.clock_hz if described and has_cycles else None),
            tuple(notes),
            compiled,
        )


def compile_for_chip(
    model: Source | Model, chip: str | None, clock_hz: float | None, options: dict[str, Any]
) -> Model:
    """The model as `profile` compiles it, for a caller that has other uses for it too."""
    _check_chip(chip, clock_hz)
    return compile_for(None, model, _for_core(model, options, _modelled_chip(chip, None, clock_hz)))


def _check_chip(chip: str | None, clock_hz: float | None) -> None:
    require(
        clock_hz is None or (isinstance(clock_hz, Real) and 0 < float(clock_hz) < math.inf),
        f"clock_hz is {clock_hz!r:.80}, and must be a frequency, such as 80e6",
    )
    require(isinstance(chip, str | None), f"chip is {chip!r:.80}, and must be a name")


def _modelled_chip(name: str | None, board: Board | None, hertz: float | None) -> ChipModel | None:
    """The chip that --chip names or the board implies, at --clock or else at the board's clock."""
    implied = board_models(board) if board else []
    chip = next(iter(implied), None) if name is None else find_chip_model(name)
    if chip is None:
        return None
    if board:
        # A board with start-up code of its own does not say which chip it has.
        fits = chip.target == board.target if board.chip_source else chip in implied
        require(fits, f"--chip {chip.name} is not the chip of {board.name}; leave one of them out")
    return chip.at(hertz or (board.clock_hz if board else chip.clock_hz))


def _for_core(
    model: Source | Model, options: dict[str, Any], place: ChipModel | Board | None
) -> dict[str, Any]:
    """`options` with the target of the chip or board. Only that and plain C can be modelled."""
    if not place:
        return options
    is_compiled = isinstance(model, Model)
    asked = model.target if isinstance(model, Model) else options.get("target", place.target)
    target = find_target(asked).name
    remedy = "compile it for that" if is_compiled else "leave --target out"
    require(
        target in (place.target, "portable"),
        f"{place.name} is modelled with code for {place.target}, not {target}; {remedy}",
    )
    return options if is_compiled else options | {"target": target}


def _on_core(model: Model, place: ChipModel | Board | None) -> Model:
    """Portable C would run on the host. This is the same C, to be built for the place's core."""
    if place is None or model.target == place.target:
        return model
    return replace(model, _program=replace(model._program, target=find_target(place.target)))
