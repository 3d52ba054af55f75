"""The scalar FPU of the Cortex-M4, M7 and M33. Costs count the Cortex-M4's cycles.

VFMA takes three, and VMUL and VADD one each, so long as no instruction needs the result of the one
before it. A load takes one cycle straight after another that has an immediate offset.
"""

from collections.abc import Sequence
from types import MappingProxyType

from micro_engine.kernels.isa.thumb.assembly import add_constant, copy_words, count_off
from micro_engine.kernels.isa.thumb.gemm_loop import WEIGHTS
from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Address, Registers, Unit
from micro_engine.kernels.layers.storage import Storage
from micro_engine.kernels.prototypes.gemm import COPY, FILL
from micro_engine.kernels.source import Lines, asm_function, note
from micro_engine.ops.activation import FLOAT_MAX, Bounds

# The C library's memcpy and memset may well move a byte at a time.
_COPY = asm_function(
    "copy_x32_thumb",
    COPY,
    "Copies whole words.",
    [("r0", "buffer", "the next word"), ("r1", "input", "likewise"), ("r2", "count", "bytes left")],
    copy_words(),
)
_STORE = ["str r1, [r0], #4"]
_FILL = asm_function(
    "fill_x32_thumb",
    FILL,
    "Writes whole words.",
    [("r0", "buffer", "the next word"), ("r1", "value", "a word"), ("r2", "count", "bytes left")],
    [*count_off("r2", 16, _STORE * 4), *count_off("r2", 4, _STORE), "bx lr"],
)
_SPARE_IN_GEMM = ("r0", "r2", "r4", "r10", "r12", "lr")
_INFINITY = 0x7F800000  # its bits


def _weights(values: Registers, storage: Storage, offset: int, spare: Sequence[str]) -> Lines:
    """Loads weights from `offset` on as float32. It opens with its loads, to continue a run."""
    pairs = [values[first : first + 2] for first in range(0, len(values), 2)]

    def address(index: int, size: int = FLOAT) -> str:
        return f"[{WEIGHTS}, #{offset + size * index}]"

    if storage is Storage.FLOAT32:
        yield from (f"vldr {value}, {address(index)}" for index, value in enumerate(values))
    elif storage is Storage.FLOAT16:
        yield from (f"vldr {pair[-1]}, {address(index)}" for index, pair in enumerate(pairs))
        for pair in pairs:
            for half, value in zip("bt", pair, strict=False):
                yield f"vcvt{half}.f32.f16 {value}, {pair[-1]}"
    elif storage is Storage.BFLOAT16:  # the upper half of a float32
        low, *words = spare
        for first in range(0, len(pairs), len(words)):
            run = list(zip(words, pairs[first:], strict=False))
            yield from (f"ldr {word}, {address(n)}" for n, (word, _) in enumerate(run, first))
            for word, (even, *odd) in run:
                yield from (f"lsl {low}, {word}, #16", f"vmov {even}, {low}")
                for value in odd:
                    yield from (f"bfc {word}, #0, #16", f"vmov {value}, {word}")
    else:
        for first in range(0, len(values), len(spare)):
            held = list(zip(spare, values[first:], strict=False))
            yield from (f"ldrsb {word}, {address(n, 1)}" for n, (word, _) in enumerate(held, first))
            yield from (f"vmov {value}, {word}" for word, value in held)
        yield from (f"vcvt.f32.s32 {value}, {value}" for value in values)


def _make_finite(values: Registers, spare: Registers) -> Lines:
    """Clamps to the finite floats, at about one instruction a value if none is beyond them."""
    yield note("If the values have a finite sum, none is infinite:")
    sums = list(values[:2])  # two, so that no addition waits for the one before it
    for index, value in enumerate(values[2:]):
        yield f"vadd.f32 {spare[index % 2]}, {sums[index % 2]}, {value}"
        sums[index % 2] = spare[index % 2]
    if len(sums) > 1:
        yield f"vadd.f32 {spare[0]}, {sums[0]}, {sums[1]}"
    yield f"vmov r12, {spare[0] if len(sums) > 1 else sums[0]}"
    yield from ("lsl r12, r12, #1", f"cmp r12, #{_INFINITY << 1:#x}", "blo 9f")
    yield note("Else take 1 off the bits of each infinity, which gives the largest float:")
    listed = f"{{{', '.join(values)}}}"
    yield from ("push {r0, r1}", f"vpush {listed}", f"mov r12, #{_INFINITY << 1:#x}")
    yield from (f"movs r1, #{FLOAT * (len(values) - 1)}", "8:", "ldr r0, [sp, r1]")
    yield from ("cmp r12, r0, lsl #1", "it eq", "subeq r0, #1", "str r0, [sp, r1]")
    yield from (f"subs r1, #{FLOAT}", "bpl 8b", f"vpop {listed}", "pop {r0, r1}", "9:")


class _Vfp(Unit):
    name = "vfp"
    lanes = 1
    registers = tuple(f"s{number}" for number in range(32))
    tiles = ((4, 4), (4, 5), (3, 6), (1, 8), (1, 5))
    unrolled = 4
    fits_cache = True
    width = 8
    add_cycles = 2.2
    convert_cycles = MappingProxyType(dict(zip(Storage, (0, 0.5, 1.5, 2.1), strict=True)))
    copy, fill = _COPY, _FILL

    def __init__(self) -> None:
        self.scalar = self

    def load(self, values: Registers, pointer: str, advance: bool = True) -> Lines:
        yield f"vldm {pointer}{'!' * advance}, {{{', '.join(values)}}}"

    def load_weights(self, values: Registers, storage: Storage, spare: Sequence[str]) -> Lines:
        if storage is Storage.FLOAT32:
            yield from self.load(values, WEIGHTS)
        else:
            yield from _weights(values, storage, 0, spare)
            yield from add_constant(WEIGHTS, WEIGHTS, storage.step_bytes(len(values)))

    def store(self, values: Registers, pointer: str) -> Lines:
        yield f"vstm {pointer}!, {{{', '.join(values)}}}"

    def broadcast(self, value: str, bits: str) -> Lines:
        yield f"vmov {value}, {bits}"

    def multiply_add(self, accumulators: Registers, left: Registers, right: Registers) -> Lines:
        yield from (f"vmul.f32 {x}, {x}, {y}" for x, y in zip(left, right, strict=True))
        yield from (f"vadd.f32 {s}, {s}, {x}" for s, x in zip(accumulators, left, strict=True))

    def replace_if_greater(self, left: str, right: str, to: str, source: str) -> Lines:
        yield f"vcmp.f32 {left}, {right}"
        yield "vmrs APSR_nzcv, fpscr"
        yield "it gt"
        yield f"vmovgt.f32 {to}, {source}"

    def replace_unless_greater(self, left: str, right: str, to: str, source: str) -> Lines:
        yield from (f"vcmp.f32 {left}, {right}", "vmrs APSR_nzcv, fpscr")
        yield from ("it le", f"vmovle.f32 {to}, {source}")  # less, equal or unordered

    def activate(self, values: Registers, bounds: Bounds, spare: Registers) -> Lines:
        """A comparison takes four instructions for each value and bound, so the finite floats are
        reached another way. Without infinities, a ReLU is x / 2 + |x / 2|, which takes three."""
        low, high = bounds
        if high != FLOAT_MAX:
            yield from super().activate(values, bounds, spare)
            return
        yield from _make_finite(values, spare)
        if low == 0:
            yield f"vmov.f32 {spare[0]}, #0.5"
            yield from (f"vmul.f32 {value}, {value}, {spare[0]}" for value in values)
            for first in range(0, len(values), 2):
                pair = list(zip(values[first : first + 2], spare, strict=False))
                yield from (f"vabs.f32 {size}, {value}" for value, size in pair)
                yield from (f"vadd.f32 {value}, {value}, {size}" for value, size in pair)

    def replace_if_nan(self, to: str, source: str) -> Lines:
        yield from (f"vcmp.f32 {source}, {source}", "vmrs APSR_nzcv, fpscr")
        yield from ("it vs", f"vmovvs.f32 {to}, {source}")

    def gemm_steps(
        self,
        accumulators: Sequence[Registers],
        pixels: Sequence[Address],
        offsets: Sequence[int],
        storage: Storage = Storage.FLOAT32,
    ) -> Lines:
        width = len(accumulators[0])
        step_bytes = storage.step_bytes(width)
        products, inputs = self.registers[:2], self.registers[2:][: len(accumulators)]
        weights = self.registers[2 + len(accumulators) :][:width]
        terms = [
            (total, value, weight)
            for totals, value in zip(accumulators, inputs, strict=True)
            for total, weight in zip(totals, weights, strict=True)
        ]
        for step, offset in enumerate(offsets):
            for value, (pointer, start) in zip(inputs, pixels, strict=True):
                yield f"vldr {value}, [{pointer}, #{start + offset}]"
            yield from _weights(weights, storage, step * step_bytes, _SPARE_IN_GEMM)
            for first in range(0, len(terms), len(products)):
                pair = list(zip(products, terms[first:], strict=False))
                yield from (f"vmul.f32 {product}, {x}, {w}" for product, (_, x, w) in pair)
                yield from (f"vadd.f32 {s}, {s}, {product}" for product, (s, _, _) in pair)
        yield from add_constant(WEIGHTS, WEIGHTS, step_bytes * len(offsets))

    def step_registers(self, pixels: int, width: int) -> int:
        return 2 + pixels + width

    def step_cycles(self, pixels: int, width: int) -> float:
        return 2 * pixels * width + pixels + width + 1 + (pixels + 5) / self.unrolled


VFP = _Vfp()
