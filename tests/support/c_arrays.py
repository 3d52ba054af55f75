"""Writes bytes as C."""


def elements(data, spell="0x{:02x}".format, per_line=12):
    words = list(map(spell, data))
    lines = (", ".join(words[at : at + per_line]) for at in range(0, len(words), per_line))
    return "  " + ",\n  ".join(lines) + "\n"


def xxd(data, name="model_tflite"):
    length = f"unsigned int {name}_len = {len(data)};\n"
    return f"unsigned char {name}[] = {{\n{elements(data)}}};\n{length}"
