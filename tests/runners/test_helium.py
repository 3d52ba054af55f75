"""The interpreter of Helium, held to QEMU on each instruction and to the reference on kernels."""

import re
from functools import cache, partial

import numpy as np
import pytest

import micro_engine as me
from micro_engine.analysis.meters import trace_run
from micro_engine.program import with_needs
from micro_engine.runners.counting import Counter
from micro_engine.runners.faults import KernelFault
from micro_engine.runners.helium.decoding import is_new, split
from micro_engine.runners.helium.disassembly import disassemble
from micro_engine.runners.helium.emulator import HeliumEmulator
from micro_engine.runners.helium.encodings import ENCODINGS
from micro_engine.runners.qemu import Qemu
from micro_engine.targets import TARGETS
from micro_engine.targets.operations import parse
from tests.support.commands import need, run
from tests.support.forcing import Bench, force
from tests.support.graphs import assert_matches_reference
from tests.support.libraries import running_sum
from tests.support.nodes import nodes

M55 = TARGETS["cortex-m55"]

# Each choice in braces makes an example. r1 points into memory, r12 holds 0 to 39, and q7 holds
# offsets below 32 in each word. A semicolon parts the instructions of one example. The VFMA of
# constants is just off a tie, where rounding twice would go wrong.
_EXAMPLES = """
    v{add,sub,mul}.i{8,16,32} q1, q2, {q4,r9}
    v{qadd,qsub}.{s,u}{8,16,32} q6, q2, {q5,r3}
    v{max,min,shl,rshl,hadd,hsub,rhadd,mulh,rmulh}.{s,u}{8,16,32} q3, q4, q1
    vclz.i{8,16,32} q3, q4
    v{abs,neg}.s{8,16,32} q3, q4
    v{shl,rshl}.{s,u}{8,16,32} q3, {r2,r12}
    vsub.i8 q2, q2, q2; vsub.i8 q2, q2, r12; v{shl,rshl}.{s,u}{8,16,32} q3, q4, q2
    v{and,bic,orr,eor} q0, q5, q3
    vmla{,s}.s{8,16,32} q4, q1, r10
    vq{,r}dmulh.s{8,16,32} q2, q6, {q6,q1,r4}
    vq{,r}dmlah.s{8,16,32} q2, q6, r4
    vcadd.i{8,16,32} q1, q2, q5, #{90,270}
    vqrdml{sdh,adhx}.s{8,16} q2, q6, {q6,q1}
    vrev{64.8,64.16,64.32,32.8,32.16,16.8} q1, q6
    vdup.{8,16,32} q5, r11
    v{shl.i,shr.s,shr.u,rshr.s,rshr.u}{8,16,32} q1, q4, #{1,7}
    v{,r}shr.{s,u}32 q1, q4, #{31,32}
    vmov.i8 q2, #0x93
    v{mov,mvn}.i16 q2, #0x93{,00}
    v{mov,mvn}.i32 q2, #0xa5{,00,0000,000000}
    v{add,sub,mul,fma}.f32 q1, q2, {q4,r9}
    vfmas.f32 q1, q2, r9
    vmaxnm.f32 q1, q2, q4
    vcadd.f32 q1, q2, {q2,q4}, #{90,270}
    vc{mul,mla}.f32 q1, q2, q4, #{0,90,180,270}
    vcvt{.f32.s32,a.s32.f32,n.s32.f32,b.f32.f16} q1, q2
    vshr.u32 q2, q2, #22; vcvtb.f32.f16 q1, q2
    vshr.u32 q2, q2, #31; vmov.i32 q3, #0xfc00; vorr q2, q2, q3; vcvtb.f32.f16 q1, q2
    vshr.s32 q2, q2, #28; vcvt.f32.s32 q2, q2; vmov.i32 q3, #0x3f000000; vmul.f32 q2, q2, q3; \
        vcvt{a,n}.s32.f32 q1, q2
    vmul.f32 q1, q2, q4; vsub.f32 q3, q0, q1; vfma.f32 q3, q2, q4
    movw r2, #0x800; movt r2, #0x3f80; vdup.32 q2, r2; vmov.i32 q1, #0x{01,81}000000; \
        vfma.f32 q1, q2, r2
    vmull{b,t}.{s,u}{8,16,32} q0, q3, q5
    vmovl{b,t}.{s,u}{8,16} q6, q1
    vshll{b,t}.{s,u}{8,16} q6, q1, #{1,7}
    v{movnb.i,movnt.i,qmovnb.s,qmovnt.s,qmovnb.u,qmovnt.u}{16,32} q3, {q3,q4}
    v{shrnb.i,shrnt.i,rshrnb.i,rshrnt.i,qrshrnb.s,qrshrnt.u}{16,32} q3, q4, #{1,8}
    vcmp.{i8 eq,i32 ne,u16 cs,u32 hi,s8 ge,s16 lt,s32 gt,s8 le}, q1, {q2,r5}; vpsel q3, q4, q5
    vpte.f32 {ge,lt,gt,le}, q1, {q2,r5}; vorrt q3, q4, q4; vadde.i8 q5, q5, q6
    vmladav{,a}.{s,u}{8,16,32} {r2,lr}, q1, q6
    vmlaldav{,a}.{s,u}32 {r2^ r11,r4^ r5}, q1, q6
    vaddv{,a}.{s,u}{8,16,32} r8, q3
    v{ldr,str}{b.u8,h.u16,w.u32} q2, [r1{],^ #12],^ #-12]!,]^ #36,]^ #-4}
    vldr{b.s16,b.u16,b.s32,b.u32,h.s32,h.u32} q2, [r1{^ #6]!,]^ #-2}
    vstr{b.16,b.32,h.32} q2, [r1{^ #6]!,]^ #-2}
    v{ldrb.u8,ldrb.s16,ldrb.s32,strb.8,strb.32} q2, [r1, q7]
    v{ldrh.u16,ldrh.s32,strh.16,strh.32} q2, [r1, q7, uxtw #1]
    v{ldrw.u32,strw.32} q2, [r1, q7, uxtw #2]
    vmov {q3[2]^ q3[0],q3[3]^ q3[1]}, r4, lr
    vmov r4, lr, {q3[2]^ q3[0],q3[3]^ q3[1]}
    vmov.{8,16} q4[{0,3,5,6}], r6
    vmov.{s,u}{8,16} r6, q4[{0,3,5,6}]
    vmov.8 q4[{10,13}], r6; vmov.s8 r7, q5[{9,14}]
    vctp.{8,16,32} r12; vpstt; vldrwt.u32 q1, [r1], #16; vstrbt.8 q2, [r1]
    vmsr p0, r3; vpstete; vaddt.i32 q1, q2, q3; vmule.i16 q2, q3, q4; vldrht.u16 q3, [r1]; \
        vmladavae.s8 r4, q5, q6; vpsel q0, q5, q6
    vmsr p0, r3; vpstee; vctpt.16 r12; vqmovnte.s16 q1, q2; vcmpe.s8 gt, q3, q4; vpsel q0, q5, q6
    add r2, r12, #1; dls lr, r2; 1: vadd.i8 q1, q1, q2; le lr, 1b
    wls lr, r12, 2f; 1: vadd.i8 q1, q1, q2; adds r3, #1; le lr, 1b; 2:
    add r2, r12, #1; dlstp.{8,16,32} lr, r2; 1: vadd.i8 q1, q1, q2; letp lr, 1b; vorr q3, q4, q4
    wlstp.{8,16,32} lr, r12, 2f; 1: vstrb.8 q1, [r1], #4; vaddva.s8 r2, q1; letp lr, 1b; 2:
"""

# The block at r0 holds the vectors, then the core registers, then the memory that r1 points into.
_CORES, _MEMORY, _BYTES = 128, 256, 512
_AROUND = f"""
    push {{r4-r11, lr}}; vpush {{d8-d15}}
    vldm r0, {{d0-d15}}; add r1, r0, #{_CORES + 4}; ldm r1, {{r2-r12, lr}}
    add r1, r0, #{_MEMORY + 16}
    %s
    vstm r0, {{d0-d15}}; sub r1, r0; add r0, #{_CORES}; stm r0, {{r1-r12, lr}}
    vpop {{d8-d15}}; pop {{r4-r11, pc}}
"""


def expand(line):
    """Within braces, ^ stands for a comma."""
    if not (choice := re.search(r"\{(.*?)\}", line)):
        return [line.replace("^", ",").strip()]
    lines = (line[: choice.start()] + each + line[choice.end() :] for each in choice[1].split(","))
    return [example for each in lines for example in expand(each)]


EXAMPLES = [example for line in _EXAMPLES.strip().splitlines() for example in expand(line)]


def assembled(bodies):
    """The files of a build in which the function `f0` has the first body, and so on."""
    functions = (
        f".global f{index}\n.type f{index}, %function\nf{index}:\n{body}\n"
        for index, body in enumerate(bodies)
    )
    return {"examples.S": "\n".join([M55.core.directives, *functions]).encode()}


@cache
def interpreted_examples():
    return HeliumEmulator(assembled(_AROUND % each for each in EXAMPLES))


def operands(rng):
    """Random bits, of which some words are the edges of integers and floats."""
    edges = [0, 1, 0x7F, 0x80808080, 0x7F7F7F7F, 0x80008000, 0x7FFF7FFF, 0xFFFFFFFF, 0x80000000]
    edges += [0x7FFFFFFF, 0x7F800000, 0xFF800000, 0x00800000, 0x00400000, 0x3F7FFFFF, 0x7F7FFFFF]
    count = _BYTES // 4
    floats = rng.normal(size=count).astype(np.float32).view(np.uint32)
    kinds = rng.integers(1 << 32, size=count), rng.choice(edges, count), floats
    words = np.choose(rng.choice(3, count, p=rng.dirichlet([0.5] * 3)), kinds).astype(np.uint32)
    words[28:32], words[_CORES // 4 + 11] = rng.integers(32, size=4), rng.integers(-4, 40).clip(0)
    return words.tobytes()


def test_each_instruction_does_what_it_does_on_qemu():
    """QEMU answers slowly over its pipe, so one call there runs an example on every sample."""
    rng, samples = np.random.default_rng(0), 48
    repeat = f"""push {{r4-r6, lr}}; mov r4, r0; mov r5, r1; mov r6, #{samples}
        1: mov r0, r4; blx r5; add r4, #{_BYTES}; subs r6, #1; bne 1b; pop {{r4-r6, pc}}"""
    files = assembled([*(_AROUND % each for each in EXAMPLES), repeat])
    machines = Qemu(M55.core, files), HeliumEmulator(files)
    blocks = [each.allocate(samples * _BYTES) for each in machines]
    data = b"".join(operands(rng) for _ in range(samples))
    for index, example in enumerate(EXAMPLES):
        results = []
        for machine, block in zip(machines, blocks, strict=True):
            machine.write(block, data)
            machine.call(f"f{len(EXAMPLES)}", block, machine.elf.symbols[f"f{index}"])
            results.append(np.frombuffer(machine.read(block, len(data)), np.uint32))
        np.testing.assert_array_equal(results[1], results[0], example)
        assert results[0].tobytes() != data


def test_every_encoding_has_an_example():
    runs = interpreted_examples().elf.thumb_code
    words = {word for _, code in runs for _, word in split(code) if is_new(word)}
    assert [each for _, each in ENCODINGS if not any(map(each.matches, words))] == []


def test_both_assemblers_give_each_instruction_the_same_bits(tmp_path):
    """That keeps VQSHRN out, which binutils 2.40 assembles as VQRSHRN without a word.

    It also doubles the numbers of VCVTB's registers, so `codegen` writes that one as its bits.
    """
    examples = [re.sub(r"(vcvtb\S+) q\d, q\d", r"\1 q0, q0", each) for each in EXAMPLES]
    (tmp_path / "examples.S").write_bytes(assembled(examples)["examples.S"])
    words = []
    for compiler in (("arm-none-eabi-gcc",), ("clang", "--target=arm-none-eabi")):
        run(*compiler, "-mthumb", "-c", "examples.S", cwd=tmp_path)
        run("arm-none-eabi-objcopy", "-O", "binary", "examples.o", "code", cwd=tmp_path)
        words.append([word for _, word in split((tmp_path / "code").read_bytes()) if is_new(word)])
    assert [hex(word) for word in words[0]] == [hex(word) for word in words[1]]
    assert len(words[0]) > len(EXAMPLES)


def test_the_disassembly_is_timed_as_the_source_is():
    """Each instruction does the same kind of work, on the same registers."""

    def timed(text):
        found = parse(text)
        return found and (found.meaning.kind, set(found.reads), set(found.writes), found.updated)

    machine, compared = interpreted_examples(), 0
    for index, example in enumerate(EXAMPLES[:-1]):
        start, end = (machine.elf.symbols[f"f{at}"] & -2 for at in (index, index + 1))
        texts = disassemble(machine.read(start, end - start))
        lines = (re.sub(r"\d:", "", line).strip() for line in example.split(";"))
        sources = [line for line in lines if re.match("v|[dw]ls|le", line)]
        for text, source in zip((t for t in texts if isinstance(t, str)), sources, strict=True):
            if timed(source):
                assert timed(text) == timed(source), (text, source)
                compared += 1
    assert compared > 0.9 * len(EXAMPLES)


@pytest.mark.parametrize(
    "instruction",
    [
        "lsll r0, r1, #3",  # Armv8-M would take these three for others
        "csel r0, r1, r2, eq",
        "clrm {r0, r1}",
        "vabd.s8 q0, q1, q2",
        "vadd.f16 q0, q1, q2",
        "vadd.f16 s0, s1, s2",
        "vld20.8 {q0, q1}, [r0]",
        "vpnot",
        "lctp",
        "vmrs r0, p0",
        "it eq; vmoveq.8 q0[1], r0",
    ],
)
def test_an_unknown_instruction_is_refused(instruction):
    with pytest.raises(me.Error, match=r"f0\+0x[24] has the Armv8.1-M instruction 0x.*QEMU"):
        HeliumEmulator(assembled([f"nop; {instruction}; bx lr"]))


def test_data_among_the_code_is_left_alone():
    machine = HeliumEmulator(assembled(["ldr r0, 1f; bx lr; .balign 4; 1: .word 0x0844EF22"]))
    assert machine.call("f0") == 0x0844EF22  # the bytes of a VADD


def test_an_access_that_silicon_would_trap_faults():
    load, store = "vldrw.32 q0, [r0]; bx lr", "vstrw.32 q0, [r0]; bx lr"
    machine = HeliumEmulator(assembled([load, store, f"vctp.32 r1; vpst; vldrwt{load[5:]}"]))
    memory, flash = machine.allocate(32), machine.elf.symbols["f0"] & -4
    for function, *arguments in [
        ("f0", memory + 2),
        ("f0", memory + 20),
        ("f1", memory + 20),
        ("f1", flash),
        ("f2", memory + 20, 4),
    ]:
        with pytest.raises(KernelFault, match=f"{function} faulted"):
            machine.call(function, *arguments)
    machine.call("f2", memory + 20, 3)


@cache
def helium_candidates():
    """A candidate for each Helium microkernel, on the smallest node that reaches it."""
    found = {}
    pairs = [pair for group in ("int8", "int16", "float32") for pair in nodes(group)]
    for node, values in sorted(pairs, key=lambda pair: pair[0].output.type.size):
        for forced in force(node, values, M55):
            for piece in with_needs([forced.step.kernel]):
                if piece.assembly and "helium" in piece.name:
                    found.setdefault(piece, forced)
    assert len(found) > 100
    return list({id(each): each for each in found.values()}.values())


def test_every_microkernel_gives_the_reference_in_as_many_instructions_as_on_qemu():
    """QEMU is given the same build, whose C is the Cortex-M33's. Its monitor adds a few."""

    def on_qemu(files):
        macro = b"#define __ARM_FEATURE_MVE 3\n"
        same = {name: macro + text for name, text in files.items() if not name.endswith(".h")}
        return Qemu(TARGETS["cortex-m33"].core, files | same)

    forced, counts = helium_candidates(), []
    with Bench(M55, forced, start=HeliumEmulator) as bench:
        counter = Counter(bench.machine, split_accesses=False)
        for each in forced:
            blocks = counter.count(partial(bench.check, each))[1].blocks
            codes = ((block.runs, bench.machine.read(*block[:2])) for block in blocks)
            counts.append(sum(runs * len(list(split(code))) for runs, code in codes))
    with Bench(M55, forced, start=on_qemu) as bench:
        counted = []
        for each in forced:
            bench.check(each)
            counted.append(bench.machine.instructions())
    monitor = np.median(np.subtract(counted, counts))
    assert 0 <= monitor < 30
    np.testing.assert_allclose(counts, counted - monitor, rtol=1e-5, atol=1)  # of QEMU's timer


def test_without_qemu_an_engine_interprets(monkeypatch):
    monkeypatch.setattr("micro_engine.runners.machine.find_qemu", lambda: None)
    model = assert_matches_reference(running_sum(), target="cortex-m55")
    assert isinstance(me.Engine(model)._machine, HeliumEmulator)


def test_a_plugin_with_helium_of_its_own_is_counted_on_qemu_or_else_refused(monkeypatch):
    class Halve(me.CustomOperator, name="helium.halve"):
        helpers = "#include <arm_mve.h>"
        source = "vst1q_s8(output0, vhaddq_n_s8(vld1q_s8(input0), 0));"

        def output_types(self, inputs, quantization):
            return inputs

        def compute(self, values, inputs, outputs):
            return [values[0] >> 1]

    builder = me.GraphBuilder("halving", (16,), "int8", me.Quantization.per_tensor(1.0))
    graph = builder.set_input("helium.halve", "Input").set_output("helium.halve").build()
    model, inputs = me.compile(graph, target="cortex-m55"), [np.zeros(16, np.int8)]
    with monkeypatch.context() as patch, pytest.raises(me.Error, match="install QEMU"):
        patch.setenv("PATH", "")
        trace_run(model, inputs)
    need("qemu-system-arm")
    assert trace_run(model, inputs).unit == "instructions"
