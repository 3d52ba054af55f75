"""The Thumb-2, FPU and Helium mnemonics: which operands each writes, and its kind of work."""

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class Form(Enum):
    """Which operands are written. The others are read."""

    UNARY = auto()  # the first
    BINARY = auto()  # the first, which is also read if there are only two
    MODIFY = auto()  # the first, of which a part is kept
    INTO = auto()  # the first, which is also the accumulator
    ADDEND = auto()  # the first; the last is the accumulator
    LONG = auto()  # the first two
    LONG_INTO = auto()  # the first two, which are also the accumulator
    COMPARE = auto()  # none
    PREDICATE = auto()  # none; it governs the instructions that follow
    BRANCH = auto()
    STATUS = auto()  # VMRS
    MOVE = auto()  # VMOV
    LOAD = auto()
    STORE = auto()


class Mnemonic(NamedTuple):
    kind: str  # a key of `Pipeline.timings`
    form: Form
    reads: tuple[str, ...] = ()  # beyond its operands
    writes: tuple[str, ...] = ()
    is_conditional: bool = False


def _each(
    names: str, kind: str, form: Form, reads: str = "", writes: str = ""
) -> dict[str, Mnemonic]:
    """A name such as "vmull{b,t}" stands for each of its spellings."""
    found: dict[str, Mnemonic] = {}
    for name in names.split():
        spellings = [""]
        for choices in re.split(r"[{}]", name):
            spellings = [start + each for start in spellings for each in choices.split(",")]
        meaning = Mnemonic(kind, form, tuple(reads.split()), tuple(writes.split()))
        found |= dict.fromkeys(spellings, meaning)
    return found


_SCALAR = {
    **_each("mov movw mvn neg adr", "alu", Form.UNARY),
    **_each("add addw sub subw rsb and orr orn eor bic", "alu", Form.BINARY),
    **_each("adc sbc", "alu", Form.BINARY, reads="nzcv"),
    **_each("movt", "alu", Form.MODIFY),
    **_each("cmp cmn tst teq", "alu", Form.COMPARE, writes="nzcv"),
    **_each("lsl lsr asr ror", "shift", Form.BINARY),
    **_each("bfi bfc", "insert", Form.MODIFY),
    **_each("{s,u}xt{b,h,b16} clz", "simd", Form.UNARY),
    **_each("{s,u}{add,sub}{8,16} {s,u}{asx,sax}", "simd", Form.BINARY, writes="ge"),
    **_each("{s,u}h{add,sub}{8,16}", "simd", Form.BINARY),
    **_each("sel", "simd", Form.BINARY, reads="ge"),
    **_each("{s,u}xta{b,h,b16} pkh{bt,tb}", "pack", Form.BINARY),
    **_each("{s,u}bfx rev rev16 revsh rbit", "extract", Form.UNARY),
    **_each("{s,u}sat{,16}", "saturate", Form.UNARY),
    **_each("{q,uq}{add,sub}{8,16} q{,d}{add,sub} usad8", "saturating", Form.BINARY),
    **_each("usada8", "saturating", Form.ADDEND),
    **_each("mul smul{b,t,w}{b,t} smu{a,s}d{,x} smmul{,r}", "multiply", Form.BINARY),
    **_each("ml{a,s} smla{b,t,w}{b,t} sml{a,s}d{,x} smml{a,s}{,r}", "multiply", Form.ADDEND),
    **_each("{s,u}mull", "multiply", Form.LONG),
    **_each("{s,u}mlal umaal smlal{b,t}{b,t} sml{a,s}ld{,x}", "multiply", Form.LONG_INTO),
    **_each("{s,u}div", "divide", Form.BINARY),
    **_each("ldr pld", "load", Form.LOAD),
    **_each("ldr{,s}{b,h}", "narrow load", Form.LOAD),
    **_each("ldrd ldm{,ia,db} pop vldm{,ia,db} vpop", "wide load", Form.LOAD),
    **_each("str{,b,h}", "store", Form.STORE),
    **_each("strd stm{,ia,db} push vstm{,ia,db} vpush", "wide store", Form.STORE),
    **_each("b bx cbz cbnz tbb tbh", "branch", Form.BRANCH, writes="pc"),
    **_each("bl blx le letp wls wlstp", "branch", Form.BRANCH, writes="pc lr"),
    **_each("it{,t,e}{,t,e}{,t,e}", "if-then", Form.PREDICATE, reads="nzcv"),
    **_each("vldr", "float load", Form.LOAD),
    **_each("vstr", "float store", Form.STORE),
    **_each("vmov", "float move", Form.MOVE),
    **_each("vabs vneg vcvt{,a,m,n,p,r} vrint{a,m,n,p,r,x,z}", "float", Form.UNARY),
    **_each("vcvt{b,t}", "float", Form.MODIFY),
    **_each("vadd vsub vmul vnmul v{max,min}nm", "float", Form.BINARY),
    **_each("vsel{eq,ge,gt,vs}", "float", Form.BINARY, reads="nzcv"),
    **_each("vf{,n}m{a,s}", "float fused", Form.INTO),
    **_each("v{,n}ml{a,s}", "float chained", Form.INTO),
    **_each("vdiv", "float divide", Form.BINARY),
    **_each("vsqrt", "float divide", Form.UNARY),
    **_each("vcmp vcmpe", "float compare", Form.COMPARE, writes="fpscr"),
    **_each("vmrs", "float status", Form.STATUS),
    **_each("vctp", "predicate", Form.COMPARE, writes="vpr"),
    **_each("vpst{,t,e}{,t,e}{,t,e}", "predicate", Form.PREDICATE, reads="vpr", writes="vpr"),
}
_SETS_FLAGS = re.compile(r"(mov|mvn|neg|ad[dc]|sub|rsb|sbc|and|or[rn]|eor|bic|ls[lr]|asr|ror|mul)s")
_CONDITIONS = re.compile(r"eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le")

_VECTOR = {
    **_each("vldr{b,h,w}", "vector load", Form.LOAD),
    **_each("vstr{b,h,w}", "vector store", Form.STORE),
    **_each("vmov", "vector move", Form.MOVE),
    **_each("vdup vmvn vabs vneg vmovl{b,t} vshll{b,t} vrev{16,32,64}", "vector", Form.UNARY),
    **_each("v{,q,h}{add,sub} vand vbic veor vorn vorr vmax vmin vsh{l,r}", "vector", Form.BINARY),
    **_each("vclz", "vector", Form.UNARY),
    **_each("vcadd", "vector", Form.BINARY),
    **_each("vs{l,r}i", "vector", Form.MODIFY),
    **_each("vpsel", "vector", Form.BINARY, reads="vpr"),
    **_each("v{q,r,qr}shl vrshr vrhadd", "vector round", Form.BINARY),
    **_each("v{,q}movn{b,t} v{,q}{,r}shrn{b,t}", "vector narrow", Form.MODIFY),
    **_each("vmul vmull{b,t} v{,r}mulh vq{,r}dmulh", "vector multiply", Form.BINARY),
    **_each("vmla{,s} vq{,r}dmla{,s}h", "vector multiply", Form.MODIFY),
    **_each("vqrdmlsdh vqrdmladhx", "vector multiply", Form.MODIFY),
    **_each("vmlaldav", "vector reduce", Form.LONG),
    **_each("vmlaldava", "vector reduce", Form.LONG_INTO),
    **_each("vmladav vmlav vaddv", "vector reduce", Form.UNARY),
    **_each("vmladava vmlava vaddva", "vector reduce", Form.INTO),
    **_each("vcvt{,a,b,n}", "vector float", Form.UNARY),
    **_each("vmaxnm", "vector float", Form.BINARY),
    **_each("vcmul", "vector multiply", Form.BINARY),
    **_each("vfmas", "vector fused", Form.MODIFY),
    **_each("vfm{a,s} vcmla", "vector fused", Form.INTO),
    **_each("vcmp", "vector compare", Form.PREDICATE, writes="vpr"),
    **_each("vpt{,t,e}{,t,e}{,t,e}", "vector compare", Form.PREDICATE, writes="vpr"),
}


@cache
def look_up(mnemonic: str, is_vector: bool) -> Mnemonic | None:
    """`is_vector` says that an operand is a q register. Only that tells Helium's VMOVLT, which
    widens the top lanes, from the FPU's VMOV if less than."""
    name, _, data_type = mnemonic.partition(".")
    if not is_vector:
        if found := _unconditional(name):
            return found
        found = _unconditional(name[:-2]) if _CONDITIONS.fullmatch(name[-2:]) else None
        return found and found._replace(reads=(*found.reads, "nzcv"), is_conditional=True)
    found = _VECTOR.get(name)
    if not found and name[-1:] in ("t", "e") and (found := _VECTOR.get(name[:-1])):
        found = found._replace(reads=(*found.reads, "vpr"), is_conditional=True)
    if found and found.kind == "vector" and data_type.startswith("f"):
        return found._replace(kind="vector float")
    return found


def _unconditional(name: str) -> Mnemonic | None:
    if _SETS_FLAGS.fullmatch(name):
        return _SCALAR[name[:-1]]._replace(writes=("nzcv",))
    return _SCALAR.get(name)
