"""Damages model files: as a disk or a download would, or field by field as a faulty tool would."""

import json
import math

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

_INTEGERS = (-(1 << 31), -2, -1, 0, 0, 1, 2, 3, 4, 7, 127, 255, 4096, 1 << 16, 1 << 24, 2**31 - 1)
_FLOATS = (0.0, -1.0, 1e-45, 1e-20, 1e-6, 1.0, 1e6, 1e20, 3e38, math.inf, math.nan)
_C_PIECES = (
    *rb""" { } [ ] ( ) " ' \ /* */ // , ; = - 0x \x R"( 999 /**/ """.split(),
    *(
        b"\n#%s\n" % each
        for each in (b"if 0", b"ifdef A", b"else", b"elif", b"endif", b"define A 1")
    ),
    *(b"\\\n", b"\r", b" ", b"\n", b"\xff"),
)


def damage(data, suffix, rng):
    """`rng` is a `random.Random`. Most damage is to fields, since it gets further."""
    if rng.random() < 0.3:
        return _damage_bytes(bytearray(data), rng)
    formats = {".tflite": _damage_tflite, ".json": _damage_json, ".onnx": _damage_onnx}
    return formats.get(suffix, damage_c)(data, rng)


def damage_c(data, rng):
    """As an editor would: a piece of C put in, or a run of text taken out or repeated."""
    for _ in range(rng.choice((1, 1, 2, 8))):
        at = int(len(data) * rng.betavariate(0.4, 0.4))
        end = at + rng.choice((0, 0, 1, 6, 74, 1000))
        data = data[:at] + rng.choice((b"", data[at:end] * 2, *_C_PIECES)) + data[end:]
    return data


def _damage_bytes(data, rng):
    if rng.random() < 0.15:
        return bytes(data[: rng.randrange(len(data))])
    for _ in range(rng.choice((1, 2, 4, 16))):
        # Weights fill the middle of a file, and its structure is at the ends.
        at = int(len(data) * rng.betavariate(0.4, 0.4)) % len(data)
        word = rng.choice(_INTEGERS).to_bytes(4, "little", signed=True)
        patch = rng.choice((word, rng.randbytes(1), rng.randbytes(1), bytes(64)))
        data[at : at + len(patch)] = patch
    return bytes(data)


def _damage_tflite(data, rng):
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for buffer in model.buffers:  # the short ones hold shapes, axes and paddings
        if buffer.data is not None and len(buffer.data) <= 64 and len(buffer.data) % 4 == 0:
            buffer.words = buffer.data.view(np.int32).tolist()
    _damage_tree(model, rng)
    builder = flatbuffers.Builder()
    try:
        for buffer in model.buffers:
            if hasattr(buffer, "words"):
                buffer.data = np.int32(buffer.words).view(np.uint8)
        builder.Finish(model.Pack(builder), b"TFL3")
    except (TypeError, OverflowError):  # the field cannot hold that value
        return _damage_tflite(data, rng)
    return bytes(builder.Output())


def _damage_json(data, rng):
    document = json.loads(data)
    _damage_tree(document, rng, (None, "", [], {}, 1.5, True, 1 << 70))
    return json.dumps(document).encode()


def _damage_onnx(data, rng):
    model = onnx.load_from_string(data)
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.INT64 and 0 < len(tensor.raw_data) <= 64:
            tensor.int64_data.extend(np.frombuffer(tensor.raw_data, np.int64).tolist())
            tensor.ClearField("raw_data")
    try:
        _damage_tree(model, rng)
    except (TypeError, ValueError):  # the field cannot hold that value
        return _damage_onnx(data, rng)
    return model.SerializeToString()


def _damage_tree(root, rng, strangers=()):
    """Each kind of field is as likely as any other, however many of it there are."""
    for _ in range(rng.choice((1, 1, 2, 3))):
        kinds = {}
        _collect(root, "", kinds)
        fields = rng.choice(list(kinds.values()))
        holder, key, value = rng.choice(fields)
        if strangers and rng.random() < 0.15:
            value = rng.choice(strangers)
        elif _is_list(value):
            if len(value) and rng.random() < 0.6:
                del value[rng.randrange(len(value))]
            elif len(value):
                value.append(value[rng.randrange(len(value))])
            continue
        elif isinstance(value, str | bytes) or rng.random() < 0.25:
            value = rng.choice(fields)[2]
        elif isinstance(value, bool):
            value = not value
        elif isinstance(value, float):
            value = rng.choice(_FLOATS)
        else:
            value = rng.choice(
                (value + 1, value - 1, rng.randrange(160), *rng.sample(_INTEGERS, 3))
            )
        if isinstance(holder, dict) or _is_list(holder):
            holder[key] = value
        else:
            setattr(holder, key, value)


def _is_list(value):
    return hasattr(value, "append")


def _collect(holder, kind, kinds):
    if _is_list(holder):
        members = list(enumerate(holder[:300]))
    elif hasattr(holder, "ListFields"):
        members = [(field.name, value) for field, value in holder.ListFields()]
    else:
        members = list((holder if isinstance(holder, dict) else vars(holder)).items())
    for key, value in members:
        name = f"{kind}[]" if isinstance(key, int) else f"{type(holder).__name__}.{key}"
        if isinstance(value, np.ndarray) and value.dtype != np.uint8:
            value = vars(holder)[key] = value.tolist()
        if value is None or isinstance(value, np.ndarray):
            continue
        is_plain = isinstance(value, int | float | str | bytes)
        if is_plain or _is_list(value):
            kinds.setdefault((name, type(value)), []).append((holder, key, value))
        if not is_plain:
            _collect(value, name, kinds)
