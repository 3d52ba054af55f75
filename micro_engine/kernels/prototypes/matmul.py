"""The prototypes of products of two activations, and the record of their microkernels."""

from dataclasses import dataclass
from typing import NamedTuple

from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Prototype
from micro_engine.program import Code

PACK = Prototype(
    "me_pack_fn",
    "void *packed, const void *source, int32_t count, int32_t zero_point",
    "Copies `count` rows or columns of a matrix to the layout that a microkernel reads.",
)
MATMUL = Prototype(
    "me_matmul_fn",
    "const void *left, const void *right, void *output, int32_t rows, const void *constants",
    "Multiplies `rows` rows, one whole tile or more, by all the packed columns.",
)


class Packer(NamedTuple):
    code: Code  # a `PACK` function
    bytes: int  # of scratch: for one row of the left matrix, or for all of the right one
    cycles: float  # for each element


@dataclass(frozen=True, kw_only=True)
class MatMulMicrokernel(Microkernel):
    """A `MATMUL` function for `tile` rows at a time."""

    remainder: Code  # the function for one row at a time
    left: Packer | None  # None: it reads the rows where they lie
    right: Packer
