"""Bilinear resizing of floats, in the order of `generic/resize.py` and from the same table."""

from collections.abc import Iterator, Sequence
from functools import cache

from micro_engine.kernels.isa.generic import resize as generic
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.fallback import with_fallback, without
from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Unit
from micro_engine.kernels.layers.resize import Resize
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.resize import RESIZE
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

_MOST_SCALARS, _MOST_VECTORS = 7, 3  # of a group's registers, so that all of its sets fit


def microkernels(layer: Resize, unit: Unit) -> Iterator[Microkernel]:
    channels, is_wide = layer.channels, unit.lanes > 1
    if layer.output.dtype != "float32" or not layer.blends or channels < unit.lanes:
        return
    groups = -(-channels // (unit.lanes * _MOST_VECTORS if is_wide else _MOST_SCALARS))
    table, group = generic.float_columns(layer), -(-channels // groups)
    plain = without(unit.name, generic.float_code(layer, f"without_{unit.name}"))
    code = with_fallback(_code(unit, channels, group, len(table)), unit.name, plain)
    cycles = layer.lines * groups * len(table) * (4 + 2.5 * -(-group // unit.lanes))
    yield Microkernel(code, cycles, table.copy)


@cache
def _code(unit: Unit, channels: int, group: int, entries: int) -> Code:
    output, upper, lower, columns, entry, end, out, left = (f"r{n}" for n in range(8))
    above, below, count, stack, is_wide = "r8", "r9", "lr", Stack(), unit.lanes > 1
    # The last vector may step back to overlap the one before.
    offsets = [FLOAT * min(at, group - unit.lanes) for at in range(0, group, unit.lanes)]
    size = len(offsets)
    befores, values, totals, products = (
        unit.registers[n * size : (n + 1) * size] for n in range(4)
    )
    # The weights of the two lines, and those of the two columns.
    down, across = (("r10", "r11"), (above, below)) if is_wide else (("s28", "s29"), ("s30", "s31"))
    load, store = ("vldrw.32", "vstrw.32") if is_wide else ("vldr", "vstr")
    totals = [totals[at % 2] for at in range(size)] if is_wide and size > 1 else totals

    def blend(
        to: Sequence[str], xs: Sequence[str], ys: Sequence[str], weights: Sequence[str]
    ) -> list[list[str]]:
        """The instructions of each register."""
        return [
            [
                f"vmul.f32 {total}, {x}, {weights[0]}",
                *(
                    [f"vfma.f32 {total}, {y}, {weights[1]}"]
                    if is_wide
                    else [
                        f"vmul.f32 {products[at]}, {y}, {weights[1]}",
                        f"vadd.f32 {total}, {total}, {products[at]}",
                    ]
                ),
            ]
            for at, (total, x, y) in enumerate(zip(to, xs, ys, strict=True))
        ]

    def ordered(steps: list[list[str]]) -> Lines:
        """Vectors go one by one, as they share registers. Scalars take each step in turn."""
        return (
            line for lines in (steps if is_wide else zip(*steps, strict=True)) for line in lines
        )

    def column() -> Lines:
        yield from [
            f"ldrd {below}, {count}, [{entry}], #8",
            f"add {above}, {upper}, {below}, lsl #2",
        ]
        yield f"add {below}, {lower}, {below}, lsl #2"
        steps = blend(values, values, totals, down)
        for lines, before, value, total, at in zip(
            steps, befores, values, totals, offsets, strict=True
        ):
            lines[:0] = (
                f"vmov{'.f32' * (not is_wide)} {before}, {value}",
                f"{load} {value}, [{above}, #{at}]",
                f"{load} {total}, [{below}, #{at}]",
            )
        yield from ordered(steps)

    def pixel() -> Lines:
        yield f"{'ldm' if is_wide else 'vldmia'} {entry}!, {{{', '.join(across)}}}"
        steps = blend(totals, befores, values, across)
        for lines, total, at in zip(steps, totals, offsets, strict=True):
            lines.append(f"{store} {total}, [{out}, #{at}]")
        yield from [*ordered(steps), *add_constant(out, out, FLOAT * channels)]

    def body() -> Lines:
        yield from ["vmov s29, r12", "vmov.f32 s28, #1.0", "vsub.f32 s28, s28, s29"]
        yield from [f"vmov {down[0]}, s28", f"mov {down[1]}, r12"] * is_wide
        yield from [*add_constant(end, columns, 4 * entries), *set_constant(left, channels - group)]
        yield from ["1:", f"mov {entry}, {columns}", f"mov {out}, {output}", "2:", *column()]
        yield from [f"cmp {count}, #0", "beq 4f", "3:", *pixel(), f"subs {count}, #1", "bne 3b"]
        yield from ["4:", f"cmp {entry}, {end}", "bne 2b"]
        # The last group of channels steps back to overlap its neighbour.
        yield from [f"cbz {left}, 5f", f"mov r12, #{group}", f"cmp r12, {left}", "it gt"]
        yield from [f"movgt r12, {left}", f"sub {left}, r12"]
        yield from (f"add {each}, {each}, r12, lsl #2" for each in (output, upper, lower))
        yield from ["b 1b", "5:"]

    return asm_function(
        f"resize_bilinear_f32_{group}c_{unit.name}",
        RESIZE,
        f"Blends a line of pixels of {channels} floats, {group} channels along it at a time.",
        [
            (output, "output", "these channels of the first pixel"),
            ((upper, lower), "line", "likewise, in the two input lines"),
            (columns, "columns", "input columns, each with a count and the weights of its outputs"),
            (entry, "entry", "the next of `columns`"),
            (end, "end", "that of `columns`"),
            (out, "out", "the next outputs"),
            (left, "left", "the channels after these"),
            (values, "value", "the last column, blended vertically"),
            (befores, "before", "the column before that"),
        ],
        ["ldr r12, [sp]", *stack.around(body(), saves_vectors=True)],
    )
