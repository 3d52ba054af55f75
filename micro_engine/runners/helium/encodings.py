"""The Armv8.1-M instructions that the interpreter knows, and their bits.

These are the instructions of the Helium microkernels, and their close relatives. To add one, give
it a line here, a case in `runner/helium.c.jinja` and an example in `tests/runners/test_helium.py`.

A pattern has an instruction's 32 bits, the first halfword first. Its letters are fields:

    d  the vector written, or stored    s  log2 of a lane's bytes; of the narrower, if there are two
    n  the first vector read            u  lanes are unsigned
    m  the second vector read           h  the top half of each wider lane, not the bottom
    r  a core register read             i  an immediate
    t  a core register written          j, l  more of an immediate
    k  the mask of a VPT block          c  a condition
    e  log2 of an element's bytes in memory
    p, a, w  the offset applies before the access, is added, is written back
"""

from enum import Enum, auto
from typing import NamedTuple


class Group(Enum):
    """How the operands of an instruction are read and written."""

    LANES = auto()  # d = f(n, m or r, d), lane by lane
    PAIRS = auto()  # the same, but a lane also reads its neighbour, as in a complex number
    SHIFT = auto()  # the same, by an immediate
    CONSTANT = auto()  # d = an immediate
    FLOATS = auto()  # as LANES, in float32
    COMPLEX = auto()  # as FLOATS, on pairs of lanes; the immediate says how m is rotated
    WIDEN = auto()  # from half of the lanes of n and m, to lanes of twice their size
    NARROW = auto()  # from n, to half of the lanes of d
    COMPARE = auto()  # sets the predicate from n, and m or r
    REDUCE = auto()  # sums over the lanes, into t; in a long sum, r holds the high word
    MEMORY = auto()  # at r plus an immediate, or at r plus each lane of m
    MOVE = auto()  # between single lanes and core registers
    PREDICATE = auto()
    LOOP = auto()


_PATTERNS = {
    Group.LANES: """
        vadd          1110 1111 00ss nnn0  ddd0 1000 0100 mmm0
        vadd          1110 1110 00ss nnn1  ddd0 1111 0100 rrrr
        vsub          1111 1111 00ss nnn0  ddd0 1000 0100 mmm0
        vsub          1110 1110 00ss nnn1  ddd1 1111 0100 rrrr
        vqadd         111u 1111 00ss nnn0  ddd0 0000 0101 mmm0
        vqadd         111u 1110 00ss nnn0  ddd0 1111 0110 rrrr
        vqsub         111u 1111 00ss nnn0  ddd0 0010 0101 mmm0
        vqsub         111u 1110 00ss nnn0  ddd1 1111 0110 rrrr
        vhadd         111u 1111 00ss nnn0  ddd0 0000 0100 mmm0
        vhsub         111u 1111 00ss nnn0  ddd0 0010 0100 mmm0
        vrhadd        111u 1111 00ss nnn0  ddd0 0001 0100 mmm0
        vabs          1111 1111 1011 ss01  ddd0 0011 0100 nnn0
        vneg          1111 1111 1011 ss01  ddd0 0011 1100 nnn0
        vclz          1111 1111 1011 ss00  ddd0 0100 1100 nnn0
        vmax          111u 1111 00ss nnn0  ddd0 0110 0100 mmm0
        vmin          111u 1111 00ss nnn0  ddd0 0110 0101 mmm0
        vand          1110 1111 0000 nnn0  ddd0 0001 0101 mmm0
        vbic          1110 1111 0001 nnn0  ddd0 0001 0101 mmm0
        vorr          1110 1111 0010 nnn0  ddd0 0001 0101 mmm0
        veor          1111 1111 0000 nnn0  ddd0 0001 0101 mmm0
        vmul          1110 1111 00ss nnn0  ddd0 1001 0101 mmm0
        vmul          1110 1110 00ss nnn1  ddd1 1110 0110 rrrr
        vmulh         111u 1110 00ss nnn1  ddd0 1110 0000 mmm1
        vrmulh        111u 1110 00ss nnn1  ddd1 1110 0000 mmm1
        vmla          111u 1110 00ss nnn1  ddd0 1110 0100 rrrr
        vmlas         111u 1110 00ss nnn1  ddd1 1110 0100 rrrr
        vqdmulh       1110 1111 00ss nnn0  ddd0 1011 0100 mmm0
        vqdmulh       1110 1110 00ss nnn1  ddd0 1110 0110 rrrr
        vqrdmulh      1111 1111 00ss nnn0  ddd0 1011 0100 mmm0
        vqrdmulh      1111 1110 00ss nnn1  ddd0 1110 0110 rrrr
        vqdmlah       1110 1110 00ss nnn0  ddd0 1110 0110 rrrr
        vqrdmlah      1110 1110 00ss nnn0  ddd0 1110 0100 rrrr
        vshl          111u 1111 00ss mmm0  ddd0 0100 0100 nnn0
        vshl          111u 1110 0011 ss01  ddd1 1110 0110 rrrr
        vrshl         111u 1111 00ss mmm0  ddd0 0101 0100 nnn0
        vrshl         111u 1110 0011 ss11  ddd1 1110 0110 rrrr
        vrev64        1111 1111 1011 ss00  ddd0 0000 0100 nnn0
        vrev32        1111 1111 1011 0s00  ddd0 0000 1100 nnn0
        vrev16        1111 1111 1011 0000  ddd0 0001 0100 nnn0
        vpsel         1111 1110 0011 nnn1  ddd0 1111 0000 mmm1
        vdup.8        1110 1110 1110 ddd0  rrrr 1011 0001 0000
        vdup.16       1110 1110 1010 ddd0  rrrr 1011 0011 0000
        vdup.32       1110 1110 1010 ddd0  rrrr 1011 0001 0000
    """,
    Group.PAIRS: """
        vcadd         1111 1110 00ss nnn0  dddi 1111 0000 mmm0
        vqrdmlsdh     1111 1110 000s nnn0  ddd0 1110 0000 mmm1
        vqrdmladhx    1110 1110 000s nnn0  ddd1 1110 0000 mmm1
    """,
    Group.SHIFT: """
        vshl          1110 1111 10ii iiii  ddd0 0101 0101 nnn0
        vshr          111u 1111 10ii iiii  ddd0 0000 0101 nnn0
        vrshr         111u 1111 10ii iiii  ddd0 0010 0101 nnn0
    """,
    Group.CONSTANT: """
        vmov.8        111i 1111 1000 0iii  ddd0 1110 0101 iiii
        vmov.16       111i 1111 1000 0iii  ddd0 10j0 0101 iiii
        vmov.32       111i 1111 1000 0iii  ddd0 0jj0 0101 iiii
        vmvn.16       111i 1111 1000 0iii  ddd0 10j0 0111 iiii
        vmvn.32       111i 1111 1000 0iii  ddd0 0jj0 0111 iiii
    """,
    Group.FLOATS: """
        vadd.32       1110 1111 0000 nnn0  ddd0 1101 0100 mmm0
        vadd.32       1110 1110 0011 nnn0  ddd0 1111 0100 rrrr
        vsub.32       1110 1111 0010 nnn0  ddd0 1101 0100 mmm0
        vsub.32       1110 1110 0011 nnn0  ddd1 1111 0100 rrrr
        vmul.32       1111 1111 0000 nnn0  ddd0 1101 0101 mmm0
        vmul.32       1110 1110 0011 nnn1  ddd0 1110 0110 rrrr
        vfma.32       1110 1111 0000 nnn0  ddd0 1100 0101 mmm0
        vfma.32       1110 1110 0011 nnn1  ddd0 1110 0100 rrrr
        vfmas.32      1110 1110 0011 nnn1  ddd1 1110 0100 rrrr
        vmaxnm.32     1111 1111 0000 nnn0  ddd0 1111 0101 mmm0
        vcvt.32       1111 1111 1011 1011  ddd0 0110 0100 nnn0
        vcvtb.32      1111 1110 0011 1111  ddd0 1110 0000 nnn1
        vcvta.32      1111 1111 1011 1011  ddd0 0000 0100 nnn0
        vcvtn.32      1111 1111 1011 1011  ddd0 0001 0100 nnn0
    """,
    Group.COMPLEX: """
        vcadd.32      1111 110i 1001 nnn0  ddd0 1000 0100 mmm0
        vcmla.32      1111 110i i011 nnn0  ddd0 1000 0100 mmm0
        vcmul.32      1111 1110 0011 nnn0  dddi 1110 0000 mmmi
    """,
    Group.WIDEN: """
        vmull         111u 1110 00ss nnn1  dddh 1110 0000 mmm0
        vshll         111u 1110 101i iiii  dddh 1111 0100 nnn0
    """,
    Group.NARROW: """
        vmovn         1111 1110 0011 0s01  dddh 1110 1000 nnn1
        vqmovn        111u 1110 0011 0s11  dddh 1110 0000 nnn1
        vshrn         1110 1110 100i iiii  dddh 1111 1100 nnn1
        vrshrn        1111 1110 100i iiii  dddh 1111 1100 nnn1
        vqrshrn       111u 1110 100i iiii  dddh 1111 0100 nnn1
    """,
    Group.COMPARE: """
        vcmp          1111 1110 0kss nnn1  kkkc 1111 c000 mmmc
        vcmp          1111 1110 0kss nnn1  kkkc 1111 c1c0 rrrr
        vfcmp.32      1110 1110 0k11 nnn1  kkk1 1111 c000 mmmc
        vfcmp.32      1110 1110 0k11 nnn1  kkk1 1111 c1c0 rrrr
    """,
    Group.REDUCE: """
        vmladav.8     111u 1110 1111 nnn0  ttt0 1111 00a0 mmm0
        vmladav.16    111u 1110 1111 nnn0  ttt0 1110 00a0 mmm0
        vmladav.32    111u 1110 1111 nnn1  ttt0 1110 00a0 mmm0
        vmlaldav.32   111u 1110 1jjj nnn1  ttt0 1110 00a0 mmm0
        vaddv         111u 1110 1111 ss01  ttt0 1111 00a0 nnn0
    """,
    Group.MEMORY: """
        vldr          1110 110p a0w1 rrrr  ddd1 111s siii iiii
        vldr          111u 110p a0w1 errr  ddd0 111s siii iiii
        vldr          111u 1100 1001 rrrr  ddd0 111s se0e mmmj
        vstr          1110 110p a0w0 rrrr  ddd1 111s siii iiii
        vstr          1110 110p a0w0 errr  ddd0 111s siii iiii
        vstr          1110 1100 1000 rrrr  ddd0 111s se0e mmmj
    """,
    Group.MOVE: """
        to_lanes.32   1110 1100 0001 tttt  ddd0 1111 000i rrrr
        from_lanes.32 1110 1100 0000 tttt  nnn0 1111 000i rrrr
        to_lane.8     1110 1110 01i0 dddi  rrrr 1011 0ii1 0000
        to_lane.16    1110 1110 00i0 dddi  rrrr 1011 0i11 0000
        from_lane.8   1110 1110 u1i1 nnni  tttt 1011 0ii1 0000
        from_lane.16  1110 1110 u0i1 nnni  tttt 1011 0i11 0000
    """,
    Group.PREDICATE: """
        vpst          1111 1110 0k11 0001  kkk0 1111 0100 1101
        vctp          1111 0000 00ss rrrr  1110 1000 0000 0001
        vmsr          1110 1110 1110 1101  rrrr 1010 0001 0000
    """,
    Group.LOOP: """
        dls           1111 0000 0100 rrrr  1110 0000 0000 0001
        dlstp         1111 0000 00ss rrrr  1110 0000 0000 0001
        wls           1111 0000 0100 rrrr  1100 liii iiii iii1
        wlstp         1111 0000 00ss rrrr  1100 liii iiii iii1
        le            1111 0000 0000 1111  1100 liii iiii iii1
        letp          1111 0000 0001 1111  1100 liii iiii iii1
    """,
}

# Where Armv8.1-M has its new instructions. A Cortex-M33 would fault on most of them, but it would
# take a long shift or a CSEL for an ORRS, and a CLRM for an LDM.
_NEW_SPACES = """
    vectors       111. 1111 .... ....  .... .... .... ....
    vectors       111. 11.. .... ....  .... 111. .... ....
    halves        111. 11.. .... ....  .... 100. .... ....
    lanes         1110 1110 1... ....  .... 1011 ...1 ....
    lanes         1110 1110 .1.. ....  .... 1011 ...1 ....
    lanes         1110 1110 .... ....  .... 1011 ..11 ....
    predicates    1110 1110 111. 11..  .... 1010 ...1 ....
    loops         1111 0... .... ....  11.0 .... .... ....
    long_shifts   1110 1010 0101 ....  .... .... .... 11.1
    selects       1110 1010 0101 ....  1... .... .... ....
    clears        1110 1000 1001 1111  .... .... .... ....
    clears        1110 1100 1.01 1111  .... 101. .... ....
"""


class Encoding(NamedTuple):
    name: str  # the mnemonic, and the bits of a lane if no field gives them
    pattern: str
    fixed: int  # a mask of the bits that are in no field
    value: int  # those bits

    def matches(self, word: int) -> bool:
        return word & self.fixed == self.value

    def fields(self, word: int) -> dict[str, int]:
        found: dict[str, int] = {}
        for index, letter in enumerate(self.pattern):
            if letter.isalpha():
                found[letter] = found.get(letter, 0) << 1 | word >> 31 - index & 1
        return found


def _parse(table: str) -> list[Encoding]:
    encodings = []
    for name, *nibbles in map(str.split, table.strip().splitlines()):
        pattern = "".join(nibbles)
        fixed = int("".join("01"[bit in "01"] for bit in pattern), 2)
        value = int("".join("01"[bit == "1"] for bit in pattern), 2)
        encodings.append(Encoding(name, pattern, fixed, value))
    return encodings


ENCODINGS = [(group, each) for group, table in _PATTERNS.items() for each in _parse(table)]
NEW_SPACES = _parse(_NEW_SPACES)
