"""Elementwise microkernels in plain C, each written as the formula for one element."""

from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.elementwise import Binary, Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.parameters import Record, declare, encode
from micro_engine.kernels.prototypes.elementwise import ELEMENTWISE
from micro_engine.kernels.reference import arithmetic, unary
from micro_engine.kernels.reference.formulas import promoted
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.program import Code, unique_name

_TYPE_NAMES = {"float32": "f32", "bool": "bool", "uint8": "u8"}
_TYPE_NAMES |= {f"int{bits}": f"s{bits}" for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Formula:
    """In its C, `x` and `y` are the operands, `p` holds the constants, and `table` follows them.

    Assembly that packs the same constants can have this C as its fallback.
    """

    layer: Elementwise
    name: str
    comment: str
    constants: Record
    result: str = ""  # an expression; none, if only assembly reads these constants
    steps: tuple[str, ...] = ()  # the statements before it
    table: Array | None = None
    is_swapped: bool = False  # whether `x` comes from `b`, and `y` from `a`

    @classmethod
    def of(cls, layer: Elementwise) -> "Formula":
        """The reference kernel's own."""
        found = (arithmetic if isinstance(layer, Binary) else unary).expression(layer.node)
        name, comment = layer.function, f"The {layer.function.replace('_', ' ')} of each element."
        constants, table = found.parameters, found.table
        return cls(layer, name, comment, constants, found.text, (), table, layer.is_swapped)

    @property
    def title(self) -> str:
        """Such as vadd_s8, or vquantize_f32_s8."""
        types = dict.fromkeys(_TYPE_NAMES[dtype] for dtype in self.layer.dtypes)
        return "_".join([f"v{self.name}", *types])

    def code(self, suffix: str = "c") -> Code:
        record = declare(f"{self.title}_constants", self.constants) if self.constants else None
        if record:  # formulas of one title may have different constants
            record = declare(unique_name(record.name, record.text), self.constants)
        types = (tensor.type for tensor in self.layer.operands)
        operands = zip("yx" if self.is_swapped else "xy", "ab", types, strict=False)
        return c_function(
            "generic/formula",
            f"{self.title}_{suffix}",
            ELEMENTWISE,
            *([record] if record else []),
            comment=self.comment,
            record=record and record.name,
            operands=tuple((x, a, C_TYPES[each.dtype], promoted(each)) for x, a, each in operands),
            element=C_TYPES[self.layer.output.dtype],
            table=None if self.table is None else C_TYPES[self.table.dtype.name],
            steps=self.steps,
            result=self.result,
        )

    def pack(self) -> Array:
        data = encode(self.constants) + (b"" if self.table is None else self.table.tobytes())
        return np.frombuffer(data or bytes(1), np.uint8)

    def microkernel(self, cycles: float, *, value_dependent: bool = False) -> Microkernel:
        """`cycles` are those of one element."""
        total = cycles * self.layer.output.size
        return Microkernel(
            self.code(), total, self.pack, value_dependent=value_dependent, clamps=True
        )
