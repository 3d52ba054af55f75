"""Models as C arrays, in the forms in which people save them."""

import random

import numpy as np
import onnx.parser
import pytest

import micro_engine as me
from micro_engine.importers import find_model
from tests.support.c_arrays import elements, xxd
from tests.support.commands import ROOT, run
from tests.support.damage import damage_c
from tests.support.samples import classifier

MODEL = classifier().bytes()
OTHER = (ROOT / "examples/digits/digits_float32.tflite").read_bytes()
SIZE, HEX = len(MODEL), elements(MODEL)
FIRST, REST = HEX.split("\n", 1)
LICENCE = "/* © Société {x}, don't \"copy\n * 著作権 // 表 */\n// it's ソ\n"


def words(dtype, spell):
    padded = MODEL + bytes(-SIZE % np.dtype(dtype).itemsize)
    return elements(np.frombuffer(padded, dtype).tolist(), spell)


def strings(spell):
    lines = ("".join(map(spell, MODEL[at : at + 20])) for at in range(0, SIZE, 20))
    return "\n".join(f'  "{line}"' for line in lines)


def readable(byte):
    named = {7: "\\a", 9: "\\t", 10: "\\n", 34: '\\"', 39: "\\'", 63: "\\?", 92: "\\\\"}
    return named.get(byte, chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")


def array(body, declaration="const unsigned char m[]"):
    return f"{declaration} = {{\n{body}}};\n"


# Each is valid C++ that defines `m`, so a compiler can say what it holds.
FORMS = {
    "xxd": xxd(MODEL, "m"),
    "generator": f"const unsigned int m_size = {SIZE};\nalignas(16) const unsigned char m[] = "
    f"{{{','.join(map(hex, MODEL))}}};",
    "tinymlgen": "#ifdef __has_attribute\n#define HAVE(x) __has_attribute(x)\n#else\n"
    "#define HAVE(x) 0\n#endif\n#if HAVE(aligned) || (defined(__GNUC__) && !defined(__clang__))\n"
    "#define ALIGNED __attribute__((aligned(4)))\n#else\n#define ALIGNED\n#endif\n"
    + array(HEX, "const unsigned char m[] ALIGNED"),
    "guarded": f"#ifndef M_H\n#define M_H\n#define M_LEN {SIZE}u\n#define PROGMEM\n"
    + array(HEX + ",", "static const uint8_t m[M_LEN] PROGMEM")
    + "#endif // M_H",
    "attributes": "#define SECTION(x)\ninline namespace models {\nSECTION(a.b)\n"
    + array(HEX, f'__attribute__((section(".x"), aligned(8))) uint8_t m [{SIZE}]')
    + "}",
    "std::array": f"alignas(8) constexpr std::array<uint8_t, {SIZE}> m{{{{\n{HEX}}}}};",
    "std::byte": array(elements(MODEL, "std::byte{{{}}}".format), "std::byte m[]"),
    "upper case": array(elements(MODEL, "0X{:02X}U".format)),
    "decimal": array(elements(MODEL, "{:3}".format, 1)),
    "octal": array(elements(MODEL, "0{:o}".format)),
    "signed": array(words("i1", str), "const signed char m[]"),
    "casts": array(elements(MODEL, "(unsigned char) 0x{:x}".format)),
    "C++ casts": array(elements(MODEL, "static_cast<char>(0x{:x})".format), "char m[]"),
    "characters": array(elements(MODEL, lambda byte: f"'{readable(byte)}'"), "char m[]"),
    "16 bits": array(words("<u2", hex), "const uint16_t m[]"),
    "32 bits": array(words("<u4", "0x{:08x}UL".format), "uint32_t m[]") + f"int m_len = {SIZE};",
    "signed 32 bits": array(words("<i4", str), "const int32_t m[]"),
    "64 bits": array(words("<u8", "0x{:x}ull".format), "const uint64_t m[]"),
    "hex string": "const char m[] =\n" + strings("\\x{:x}".format) + f";\nint m_len = {SIZE};",
    "octal string": f"const unsigned char m[{SIZE + 1}] = {{\n{strings(readable)}\n}};",
    "comments inside": array(
        f'// 0x01, }}\n{FIRST} /* 0x02,\n "*/\n#if 0\n  1, 2,\n#endif\n#pragma GCC poison z\n{REST}'
    ),
    "two declarations": "#ifdef ARDUINO\nconst unsigned char m[] PROGMEM = {\n#else\n"
    f"const unsigned char m[] = {{\n#endif\n{HEX}}};",
    "old ones": f"/*\n{xxd(OTHER, 'm')}*/\n#if 0\n#if 1\n{xxd(OTHER, 'm')}#endif\n#else\n"
    + xxd(MODEL, "m")
    + "#endif\n"
    + "".join(f"// {line}\n" for line in xxd(OTHER, "m").splitlines()),
    "chosen by a macro": "#define SMALL 1\n#define WHICH SMALL\n#if WHICH == 0\n"
    f"{xxd(OTHER, 'm')}#elif defined(SMALL)\n{xxd(MODEL, 'm')}#else\n{xxd(OTHER, 'm')}#endif\n",
    "a sketch": 'const char *labels[] = {"a{", "//", "/*"};\nconst float mean[] = {1.5f, 2e3};\n'
    + 'const char page[] = R"html(<a href="//x">/* { \n)html";\n'
    + xxd(bytes(range(200)), "test_image")
    + xxd(MODEL, "m")
    + "int m_arena_size = 9;\nvoid loop() { if (m[0] == '{') { return; } }\n",
    "a macro": "#define BYTES { \\\n" + HEX.replace("\n", " \\\n") + "}\nuint8_t m[] = BYTES;",
}


def found(text, tmp_path, name=None, file="net.h"):
    data = text.encode() if isinstance(text, str) else text
    return find_model(tmp_path / file, data, name).data


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_models_bytes(form, tmp_path):
    data = found(LICENCE + FORMS[form], tmp_path)
    assert data[:SIZE] == MODEL and not any(data[SIZE:])


def test_a_compiler_reads_the_forms_alike(tmp_path):
    # A macro of one form must not reach the next.
    undefine = "".join(f"#undef {name}\n" for name in ("PROGMEM", "SMALL"))
    text = "#include <array>\n#include <cstddef>\n#include <cstdint>\n#include <cstdio>\n"
    for number, form in enumerate(FORMS.values()):
        text += f"namespace n{number} {{\n{form}\n}}\n{undefine}"
    calls = "".join(f"fwrite(&n{number}::m, 1, {SIZE}, f);" for number in range(len(FORMS)))
    text += f'int main() {{ FILE *f = fopen("out", "wb"); {calls} return fclose(f); }}'
    (tmp_path / "all.cc").write_text(text)
    run("g++", "-std=c++17", "-w", "all.cc", "-o", "all", cwd=tmp_path)
    run(str(tmp_path / "all"), cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == MODEL * len(FORMS)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252", "shift_jis", "gb18030"]
)
def test_the_encoding_and_the_line_endings_do_not_matter(encoding, ending, tmp_path):
    text = (LICENCE + xxd(MODEL)).replace("\n", ending)
    assert found(text.encode(encoding, "replace"), tmp_path, file="net.tflite") == MODEL


@pytest.mark.parametrize("text", [HEX, f"{{{HEX}}}", f"[{HEX}]", f"// a model\n{HEX},\n"])
def test_a_bare_list_is_a_model(text, tmp_path):
    assert found(text, tmp_path, file="net.txt") == MODEL


REFUSALS = {
    "no closing brace": xxd(MODEL)[:3000],
    "its len says 7": array(HEX) + "const int m_len = 7;",
    "its size says 9,999": "#define M_SIZE (9999)\n" + array(HEX),
    "its declaration says 99,999": array(HEX, "uint8_t m[99999]"),
    "its declaration says 5": array(HEX, "std::array<uint8_t, 5> m"),
    f"holds {SIZE - 12:,} bytes": xxd(MODEL).replace(REST.split("\n")[3] + "\n", "", 1),
    "holds '... 0x": array(f"{FIRST}\n ...\n{REST}"),
    "holds '1 2' where": array(f"{FIRST} 1 2, {REST}"),
    "256, which does not fit": array(HEX + ", 256"),
    "an #if inside it": array(f"{FIRST}\n#ifdef BIG\n1, 2,\n#endif\n{REST}"),
    "it has no end": ("char m[] =\n" + strings(readable))[:500],
    "does not stand for one byte": f'char m[] =\n{strings(readable)} "\\x123";',
    "only declares 'g_model'": "extern const unsigned char g_model[];\nextern int g_model_len;",
    "come from 'kws.inc'": array('#include "kws.inc"\n'),
    "come from 'a/kws.tflite'": 'INCBIN(incbin_kws, "a/kws.tflite");',
    "no array in it begins as": xxd(bytes(range(100))),
    "2 models: a, b; pick one with --array": xxd(MODEL, "a") + xxd(OTHER, "b"),
    "2 models: m:2, m:": f"#ifdef BIG\n{xxd(OTHER, 'm')}#else\n{xxd(MODEL, 'm')}#endif",
    "more than 64 models": array(elements(MODEL[:40])) * 65,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_damaged_or_ambiguous_is_refused(message, tmp_path):
    with pytest.raises(me.Error, match=message):
        found(REFUSALS[message], tmp_path)


def test_the_option_picks_one_of_several(tmp_path):
    text = xxd(MODEL, "a") + array(elements(OTHER), "std::array<uint8_t, N> b PROGMEM")
    assert [found(text, tmp_path, name) for name in "ab"] == [MODEL, OTHER]
    assert found(REFUSALS["2 models: m:2, m:"], tmp_path, "m:2") == OTHER
    with pytest.raises(me.Error, match="'c' is none of its models, which are: a, b"):
        found(text, tmp_path, "c")
    with pytest.raises(me.Error, match="--array picks a model in C source"):
        found(MODEL, tmp_path, "a")


def test_a_header_names_the_source_beside_it(tmp_path):
    (tmp_path / "net.cpp").write_text(xxd(MODEL))
    with pytest.raises(me.Error, match="may be .*net.cpp"):
        found(REFUSALS["only declares 'g_model'"], tmp_path)


def test_every_function_takes_a_c_array(tmp_path):
    plain, source = ROOT / "examples/digits/digits_float32.tflite", tmp_path / "models.cc"
    source.write_text(xxd(MODEL, "a") + xxd(OTHER, "g_digits_float32_model_data"))
    chosen = {"array": "g_digits_float32_model_data"}
    model = me.compile(source, **chosen)
    assert (model.name, model.image) == ("digits_float32", me.compile(plain).image)
    assert me.inspect(source, **chosen) == me.inspect(plain) == me.inspect(model)
    assert me.verify(model, 2, oracle="litert")
    samples = np.random.default_rng(0).random((8, 8, 8, 1), np.float32)
    assert me.compare(me.quantize(source, samples, **chosen), me.quantize(plain, samples)) == []


@pytest.mark.parametrize(
    ("file", "name"),
    [("kws_model_data.cc", "kws"), ("model_data.h", "model"), ("vww.tflite.h", "vww")],
)
def test_the_library_is_named_as_the_models_file_was(file, name, tmp_path):
    (tmp_path / file).write_text(xxd(MODEL))
    assert me.compile(tmp_path / file).name == name


def test_an_onnx_model_can_be_an_array(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> n (float[2] x) => (float[2] y) { y = Relu(x) }'
    data = onnx.parser.parse_model(text).SerializeToString()
    (tmp_path / "net.h").write_text(xxd(data))
    assert me.verify(tmp_path / "net.h", 2, oracle="onnxruntime")


def test_damaged_source_is_read_or_refused(tmp_path):
    outcomes, forms = set(), list(FORMS.values())
    for rng in map(random.Random, range(400)):
        try:
            outcomes.add(found(damage_c(rng.choice(forms).encode(), rng), tmp_path) == MODEL)
        except me.Error:
            outcomes.add("refused")
    assert outcomes >= {True, "refused"}
