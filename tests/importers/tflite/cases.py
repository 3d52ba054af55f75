"""For each stateless operator, a function that writes a case of it, and how many cases it takes."""

import numpy as np

from tests.importers.tflite.case import QUANTIZED
from tests.support.detectors import dequantized, random_anchors, write_post_process

WRITERS = {}


def cases(count, *kinds):
    def register(write):
        WRITERS.update(dict.fromkeys(kinds or [write.__name__.upper().rstrip("_")], (write, count)))

    return register


def fused(c):
    """The code of an activation."""
    return 0 if c.scheme == "int64" else c.any(0, 1, 2, 3)


def window(c):
    return {
        "strideH": c.any(1, 2),
        "strideW": c.any(1, 2, 3),
        "padding": c.pick(0, 1),
        "fusedActivationFunction": fused(c),
    }


def dilation(c):
    return {"dilationHFactor": c.any(1, 2), "dilationWFactor": c.any(1, 3)}


def broadcasting(c):
    return c.pick(
        ((2, 9, 7), (2, 9, 7)),
        ((2, 3, 4, 5), (5,)),
        ((3, 1, 5), (2, 1, 4, 1)),
        ((), (4, 6)),
        ((1, 5, 4, 3), (1, 1, 1, 3)),
        ((6, 4), (6, 1)),
    )


@cases(6)
def conv_2d(c):
    groups, x = c.pick(1, 1, 2), c.input(c.any(1, 2), 7, 9, 4)
    layer = c.layer(
        x,
        6,
        c.any(1, 2, 3),
        c.any(1, 3),
        4 // groups,
        per_channel=c.seed != 1,
        bias=c.seed != 2,
        narrow=c.seed == 3,
    )
    c.write([x, *layer], "Conv2D", out=8, **window(c), **dilation(c))


@cases(4)
def depthwise_conv_2d(c):
    multiplier, x = c.pick(1, 1, 3), c.input(c.any(1, 2), 7, 9, c.any(3, 18))
    channels = c.values[0].shape[-1] * multiplier
    layer = c.layer(x, 1, c.any(2, 3), c.any(1, 3), channels, axis=3)
    c.write(
        [x, *layer],
        "DepthwiseConv2D",
        out=8,
        depthMultiplier=multiplier,
        **window(c),
        **dilation(c),
    )


@cases(8)
def transpose_conv(c):
    options, taps, x = window(c), (c.any(1, 2, 3, 4), c.any(2, 3, 5)), c.input(c.any(1, 2), 4, 5, 3)
    size = [
        (n - 1) * stride + (k if options["padding"] else 1) + c.any(0, stride - 1)
        for n, k, stride in zip((4, 5), taps, (options["strideH"], options["strideW"]), strict=True)
    ]
    filters, bias = c.layer(x, 4, *taps, 3, bias=c.seed != 2)
    c.write(
        [c.ints([len(c.values[0]), *size, 4]), filters, x, bias], "TransposeConv", out=8, **options
    )


@cases(6)
def fully_connected(c):
    x = c.input(2, 3, 20)
    layer = c.layer(x, 7, 20, per_channel=c.pick(True, False), bias=c.seed != 2, narrow=c.seed == 3)
    if c.seed == 5:  # weights that only a run knows
        layer = [c.input(7, 20, quantization=c.quantization(0.5, zero_point=0))]
    options = {"fusedActivationFunction": fused(c), "keepNumDims": c.pick(False, False, True)}
    c.write([x, *layer], "FullyConnected", out=8, **options)


@cases(6)
def batch_matmul(c):
    (left, right), flips = (
        c.pick(((2, 3), (2, 3)), ((2, 1), (3,)), ((2,), ())),
        c.pick((0, 0), (1, 1), (0, 1), (1, 0)),
    )
    x, shape = c.input(*left, *(4, 5)[:: 1 - 2 * flips[0]]), (*right, *(5, 6)[:: 1 - 2 * flips[1]])
    if right:
        y = c.input(*shape)
    else:
        own = c.quantization(4, zero_point=0)
        y = c.constant(c.draw(shape, c.scheme, own), **own)
    c.write([x, y], "BatchMatMul", out=32, adjX=flips[0], adjY=flips[1])


@cases(4, "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(c):
    size = {"filterHeight": c.any(1, 2, 3), "filterWidth": c.any(2, 4)}
    c.write([c.same(2, 7, 9, 5)], "Pool2D", **size, **window(c))


@cases(6, "ADD", "SUB", "MUL", "DIV")
def arithmetic(c):
    left, right = broadcasting(c)
    operands = [c.input(*left), c.input(*right, nonzero=True)]
    if (c.kind, c.scheme) == ("ADD", "int32"):  # TFLite Micro skips the activation
        c.without_tflite_micro()
    if c.kind == "DIV" and c.scheme in QUANTIZED and not c.real:
        # TFLite Micro shifts by more than 31 bits for a small dividend, which gives nonsense.
        zero = c.file.subgraph.tensors[operands[0]].quantization.zeroPoint[0]
        c.values[0][abs(c.values[0] - zero) < 16] = 100
    options = {"potScaleInt16": False} if c.kind in ("ADD", "SUB") else {}
    c.write(operands, c.kind.title(), out=8, fusedActivationFunction=fused(c), **options)


@cases(3, "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR")
def binary(c):
    left, right = broadcasting(c)
    c.write([c.input(*left), c.input(*right, nonzero="FLOOR" in c.kind)], out=40)


@cases(2)
def pow_(c):
    c.write([c.input(5, 6, positive=True), c.input(6, positive=c.scheme != "float32")], out=8)


@cases(3)
def prelu(c):
    dtype = "int8" if c.scheme in QUANTIZED else None
    slopes = c.input(
        *c.pick((5,), (4, 1, 5), (2, 4, 3, 5)), dtype=dtype, quantization=c.quantization(1, dtype)
    )
    c.write([c.input(2, 4, 3, 5), slopes], out=4)


@cases(3, "MINIMUM", "MAXIMUM")
def extreme(c):
    c.write([c.same(*shape) for shape in broadcasting(c)])


@cases(3, "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(c):
    make = c.same if c.seed == 1 or c.scheme == "int16" else c.input
    operands = [make(*shape) for shape in broadcasting(c)]
    if c.seed == 1:
        c.values[0][0, 0] = c.values[1]
    if c.scheme == "int16":  # LiteRT tells apart only values that differ by 1/256
        c.without_oracles()
    c.write(operands, dtype="bool")


@cases(2)
def add_n(c):
    own = c.quantization(4, zero_point=0)  # TFLite Micro takes the zero point off once too often
    c.write([c.input(3, 7, quantization=own) for _ in range(c.pick(2, 5))], "AddN", out=12)


@cases(3, "SELECT", "SELECT_V2")
def select(c):
    shapes = c.pick([(4, 5)] * 3, [(4,), (4, 5), (4, 5)], [(), (4, 5), (4, 5)])
    if c.kind == "SELECT_V2" and c.seed:
        shapes = [(3, 1, 5), (5,), (2, 3, 4, 5)] if c.seed == 1 else [(4, 1), (), (4, 5)]
    c.write([c.input(*shapes[0], dtype="bool"), c.same(*shapes[1]), c.same(*shapes[2])])


@cases(
    3,
    *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG"),
    *("LOGICAL_NOT", "NEG", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "RSQRT"),
    *("SIGN", "SIN", "SQRT", "SQUARE"),
)
def unary(c):
    x = c.input(3, 400, positive=c.kind in ("LOG", "RSQRT", "SQRT"))
    table, options = {
        "GELU": ("Gelu", {"approximate": c.pick(False, True)}),
        "LEAKY_RELU": ("LeakyRelu", {"alpha": c.pick(0.2, 1.5, -0.3)}),
    }.get(c.kind, (None, {}))
    if c.kind == "RELU6" and c.scheme in QUANTIZED:  # TFLite Micro does not rescale it
        c.without_tflite_micro()
    if c.kind == "NEG" and c.scheme in QUANTIZED:  # LiteRT negates what is stored
        c.without_oracles()
    c.write([x], table, out={"EXP": 40, "SQUARE": 16}.get(c.kind, 4), **options)


@cases(4, "LOGISTIC", "TANH")
def squashing(c):
    own = c.quantization(c.pick(1, 6, 20, 8))
    if c.scheme == "int16" and c.seed == 3:
        own["scale"] = 2**-12
    int8 = {"scale": 2**-8, "zero_point": -128} if c.kind == "LOGISTIC" else {"scale": 2**-7}
    c.write(
        [c.input(3, 400, quantization=own)],
        out={"int8": int8, "int16": {"scale": 2**-15}}.get(c.scheme, {}),
    )


@cases(4)
def softmax(c):
    wide = c.scheme == "int8" and c.seed == 3
    int8 = {"scale": 2**-16, "zero_point": -32768} if wide else {"scale": 2**-8, "zero_point": -128}
    out = {"int8": int8, "int16": {"scale": 2**-15}}.get(c.scheme, {})
    x = c.input(2, 9, c.pick(2, 10, 100), quantization=c.quantization(c.pick(2, 8, 30)))
    c.write([x], "Softmax", out=out, dtype="int16" if wide else None, beta=c.any(1.0, 0.6))


@cases(4)
def log_softmax(c):
    x = c.input(40, c.pick(2, 10, 100), quantization=c.quantization(c.pick(2, 8, 30, 15)))
    c.write([x], out={"scale": 1 / 16, "zero_point": 127} if c.scheme == "int8" else {})


@cases(3)
def l2_normalization(c):
    c.write(
        [c.input(20, c.pick(1, 7, 90))],
        "L2Norm",
        out={"scale": 2**-7} if c.scheme == "int8" else {},
    )


@cases(6, "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def reduction(c):
    axes = c.pick([1, 2], [-1], [0, 2], [0], [1, 1, -3], [3, 0])
    if c.kind == "REDUCE_PROD" and c.scheme in QUANTIZED:
        axes = c.pick([0], [1])
    out = {"MEAN": 3, "SUM": 16, "REDUCE_PROD": 16}.get(c.kind)
    c.write([c.same(2, 3, 2, 5), c.ints(axes)], "Reducer", out=out, keepDims=c.any(False, True))


@cases(3, "ARG_MAX", "ARG_MIN")
def place(c):
    dtype, table = c.pick("int32", "int64", "int32"), c.kind.title().replace("_", "")
    c.write(
        [c.input(4, 9, 6), c.ints([c.pick(-1, 1, 0)])],
        table,
        dtype=dtype,
        outputType=c.pick(2, 4, 2),
    )


@cases(4)
def cumsum(c):
    x = c.input(3, 6, 4, quantization=c.quantization(4, zero_point=0))  # as for ADD_N
    options = {"exclusive": c.pick(False, True), "reverse": c.seed > 1}
    c.write([x, c.ints(c.pick(1, -1, 0))], "Cumsum", out=10, **options)


@cases(5)
def quantize(c):
    dtype = c.pick("int8", "int16", "uint8", "int8", "int32" if c.scheme in QUANTIZED else "int16")
    source = "uint8" if (c.scheme, c.seed) == ("int8", 3) else None
    out = {"scale": 1e-5} if dtype == "int32" else 5
    c.write([c.input(3, 200, dtype=source)], dtype=dtype, out=out)


@cases(2)
def dequantize(c):
    c.write(
        [c.input(3, 50, dtype="uint8" if (c.scheme, c.seed) == ("int8", 1) else None)],
        dtype="float32",
    )


@cases(6)
def cast(c):
    c.write(
        [c.input(3, 20, quantization={})],
        dtype=c.pick("float32", "int8", "int16", "int32", "int64", "bool"),
    )


@cases(4)
def concatenation(c):
    axis, shape = c.pick(0, 1, -1, 2), [2, 5, 3, 4]
    parts = [c.same(*np.where(np.arange(4) == axis % 4, size, shape)) for size in (1, 3, 2)]
    c.write(parts, "Concatenation", axis=axis)


@cases(3)
def pack(c):
    c.write([c.same(4, 3) for _ in range(3)], "Pack", axis=c.pick(0, 1, -1), valuesCount=3)


@cases(3)
def unpack(c):
    c.write([c.same(3, 3, 3)], "Unpack", outputs=3, axis=c.pick(0, 1, -1), num=3)


@cases(3)
def split(c):
    c.write([c.ints(c.pick(0, 1, -1)), c.same(4, 6, 10)], "Split", outputs=2, numSplits=2)


@cases(2)
def split_v(c):
    c.write(
        [c.same(6, 6), c.ints([1, c.pick(3, -1), 2]), c.ints(c.pick(0, -1))],
        "SplitV",
        outputs=3,
        numSplits=3,
    )
    if c.seed:  # TFLite Micro leaves the sizes to the file's shapes
        c.without_tflite_micro()


@cases(4)
def slice_(c):
    begin, size = c.pick(
        ([1, 0, 0], [2, -1, -1]),
        ([0, 1, 2], [-1, 3, 17]),
        ([0, 0, 1], [4, 5, 1]),
        ([2, 2, 3], [1, 1, -1]),
    )
    c.write([c.same(4, 5, 20), c.ints(begin), c.ints(size)], "Slice")


@cases(14)
def strided_slice(c):
    strides = c.rng.choice([1, 1, 2, -1, -3], 3)
    ends = np.sort(c.rng.choice(np.arange(-1, 8), (2, 3)), 0).clip(0, 4) + np.array([[0], [2]])
    begin, end = np.where(strides > 0, ends, ends[::-1] - [[1], [8]])
    masks = {"beginMask": c.rng.integers(8), "endMask": c.rng.integers(8)}
    if c.seed % 3 == 1:
        masks = {name: mask & 5 for name, mask in masks.items()} | {"shrinkAxisMask": 2}
        strides[1], begin[1] = 1, c.any(-2, 3)
    if c.seed >= 10:  # TFLite Micro ignores these
        masks |= c.pick(
            {"ellipsisMask": 1}, {"newAxisMask": 4}, {"ellipsisMask": 4, "newAxisMask": 1}
        )
        c.without_tflite_micro()
    c.write([c.same(7, 7, 7), c.ints(begin), c.ints(end), c.ints(strides)], "StridedSlice", **masks)


@cases(6)
def transpose(c):
    shape = c.pick((2, 3, 4, 17), (5, 6), (2, 1, 3, 4, 2))
    c.write(
        [c.same(*shape), c.ints(c.rng.permutation(len(shape)) if c.seed else [0, 2, 1, 3])],
        "Transpose",
    )


@cases(6, "PAD", "PADV2", "MIRROR_PAD")
def pad(c):
    shape = c.pick((1, 4, 5, 3), (2, 3, 4, 3), (5,), (1, 1, 6, 3), (3, 3), (1, 4, 4, 4))
    amounts = c.rng.integers(0, 3, (len(shape), 2)) * (np.array(shape) > 1)[:, None]
    inputs = [c.same(*shape), c.ints(amounts)]
    if c.kind == "PADV2":
        inputs.append(c.constant(c.draw((1,), c.scheme, c.shared), **c.shared))
    c.write(
        inputs,
        *(["MirrorPad"] if c.kind == "MIRROR_PAD" else []),
        **({"mode": c.any(0, 1)} if c.kind == "MIRROR_PAD" else {}),
    )


@cases(3)
def tile(c):
    c.write([c.same(2, 1, 3), c.ints(c.pick([2, 3, 2], [1, 1, 4], [1, 1, 1]))])


@cases(2)
def broadcast_to(c):
    c.write([c.same(*c.pick((3, 1), (2, 1, 5))), c.ints([2, 3, 5])])


@cases(3)
def reverse_v2(c):
    c.write([c.same(3, 4, 5), c.ints(c.pick([0], [2], [1, 2]))])


@cases(4)
def reverse_sequence(c):
    batch, time = c.pick((0, 1), (1, 0), (2, 1), (0, 2))
    lengths = c.pick([2, 4, 0, 1], [4] * 4, [3, 0, 4, 4], [1, 3, 2, 4])
    x, dtype = c.same(4, 4, 4), c.pick("int32", "int64", "int64")
    lengths = c.ints(lengths, dtype) if c.seed % 2 else c.input(dtype=dtype, values=lengths)
    c.write([x, lengths], "ReverseSequence", batchDim=batch, seqDim=time)


@cases(4)
def gather(c):
    axis, batch, shape = c.pick((0, 0, (2, 3)), (-1, 0, (5,)), (2, 1, (4, 2)), (1, 0, ()))
    indices = c.input(dtype=c.pick("int32", "int64", "int32"), values=c.rng.integers(0, 4, shape))
    c.write([c.same(4, 5, 6), indices], "Gather", axis=axis, batchDims=batch)


@cases(3)
def gather_nd(c):
    indices = c.input(dtype="int32", values=c.rng.integers(0, 4, (2, 3, c.pick(1, 2, 3))))
    c.write([c.same(4, 5, 6), indices])


@cases(1)
def embedding_lookup(c):
    indices = c.input(dtype="int32", values=c.rng.integers(0, 9, 5))
    c.write([indices, c.constant(c.draw((9, 4), c.scheme, c.shared), **c.shared)])


@cases(3)
def dynamic_update_slice(c):
    starts = c.input(
        dtype=c.pick("int32", "int32", "int64"), values=c.pick([1, 2, 0], [-5, 99, 1], [2, 0, 0])
    )
    c.write([c.same(4, 5, 6), c.same(*c.pick((2, 2, 6), (1, 3, 2), (1, 5, 6))), starts])


@cases(2)
def one_hot(c):
    indices = c.input(dtype="int32", values=c.rng.integers(-1, 5, (2, 3)))
    c.write([indices, c.ints(4), c.same(), c.same()], "OneHot", axis=c.pick(-1, 1))


@cases(9, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(c):
    mode = c.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    size = [(10, 14), (3, 4), (13, 1)][c.seed // 3]
    c.write([c.same(2, 5, 7, 3), c.ints(size)], c.kind.title().replace("_", ""), **mode)


@cases(2, "DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def blocks(c):
    c.write([c.same(2, 6, 6, 36)], c.kind.title().replace("_", ""), blockSize=c.pick(2, 3))


@cases(3, "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def batches(c):
    shape, block, margins = c.pick(
        ((6, 4, 6, 2), [2, 3], [[0, 0], [0, 0]]),
        ((6, 5, 4, 2), [3, 2], [[1, 0], [2, 2]]),
        ((4, 7, 3), [4], [[0, 1]]),
    )
    if c.seed:  # TFLite Micro does not pad with real zero
        c.without_tflite_micro()
    c.write([c.same(*shape), c.ints(block), c.ints(margins)])


@cases(3)
def reshape(c):
    if c.seed == 2:
        c.write([c.same(2, 3, 4)], "Reshape", newShape=[6, 4])
    else:
        c.write([c.same(2, 3, 4), c.ints(c.pick([4, -1], [24]))])


@cases(2)
def squeeze(c):
    c.write([c.same(1, 3, 1, 4)], "Squeeze", squeezeDims=c.pick([], [-2]))


@cases(2)
def expand_dims(c):
    c.write([c.same(3, 4), c.ints(c.pick(1, -1))])


@cases(1)
def fill(c):
    c.write([c.ints([2, 5]), c.same()])


@cases(1, "SHAPE", "RANK")
def measure(c):
    c.write(
        [c.same(3, 1, 4)],
        *(["Shape"] if c.kind == "SHAPE" else []),
        dtype="int32",
        **({"outType": 2} if c.kind == "SHAPE" else {}),
    )


@cases(1)
def zeros_like(c):
    if c.scheme in QUANTIZED:  # TFLite Micro stores 0, which is not real zero
        c.without_oracles()
    c.write([c.same(3, 4)])


@cases(2)
def range_(c):
    c.write(
        [c.constant(np.array(limit).astype(c.scheme)) for limit in c.pick((1, 9, 3), (5, -2, -2))]
    )


@cases(1)
def broadcast_args(c):
    c.write([c.ints(shape, c.scheme) for shape in ([3, 1, 5], [4, 1])])


@cases(2)
def atan2(c):
    c.write([c.input(3, 5), c.input(3, 5)])
    c.without_tflite_micro()


def volume_window(c):
    options = {f"stride{axis}": c.any(1, 2, 3) for axis in "DHW"}
    options |= {f"dilation{axis}Factor": c.any(1, 1, 2) for axis in "DHW"}
    return options | {"padding": c.pick(0, 1), "fusedActivationFunction": fused(c)}


@cases(8)
def conv_3d(c):
    source, options = c.input(c.any(1, 2), 6, 5, 7, 2), volume_window(c)
    size = c.pick((3, 3, 3), (2, 1, 3), (1, 3, 2), (3, 1, 1))
    options |= {"strideH": 1, "strideW": 1} if c.seed == 3 else {}
    filters, bias = c.layer(source, *size, 2, 3, axis=4, bias=c.seed % 3)
    c.write([source, filters, bias], "Conv3D", **options)
    c.without_tflite_micro()


@cases(8)
def conv_3d_transpose(c):
    options, batch = volume_window(c), c.any(1, 2)
    size, result = c.pick((3, 3, 3), (2, 2, 2), (1, 3, 2), (4, 1, 1)), (8, 5, 6)
    sizes = [
        -(
            (options["padding"] * (taps - 1) * options[f"dilation{a}Factor"] - n)
            // options[f"stride{a}"]
        )
        for a, taps, n in zip("DHW", size, result, strict=True)
    ]
    source = c.input(batch, *sizes, 2)
    filters, bias = c.layer(source, *size, 3, 2, axis=3, bias=c.seed % 3)
    c.write([c.ints([batch, *result, 3]), filters, source, bias], "Conv3D", **options)
    c.without_tflite_micro()


@cases(2, "CUSTOM 'BasicClassifier'")
def basic_classifier(c):
    inputs = [c.input(9), c.ints([8, 0, 3, 3, 5]), c.ints([0, -4, 2, -9, 9])]
    outputs = [c.file.output((5,), dtype) for dtype in ("bool", "int32")]
    c.file.operator("CUSTOM", inputs, outputs, custom="BasicClassifier")


@cases(4, "TOPK_V2")
def top_k(c):
    inputs = [c.same(*c.pick((40,), (2, 3, 9), (2, 7), (700,)))]
    inputs.append(c.ints(c.pick(5, 9, 1, 600), c.pick("int32", "int32", "int16")))
    outputs = [c.file.output((), c.scheme, **c.shared), c.file.output((), c.pick("int32", "int16"))]
    c.file.operator(c.kind, inputs, outputs)
    c.without_tflite_micro()


@cases(3, "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(c):
    count, *numbers = c.pick((5, 0.2, -np.inf), (40, 0.3, 0.5), (3, 0, 0))
    has_scores = c.kind.endswith("V5")
    inputs = [c.input(30, 4), c.input(30), c.ints(count)]
    inputs += [c.file.constant(np.float32(each)) for each in (*numbers, *[0] * has_scores)]
    dtypes = ("int32", *["float32"] * has_scores, "int32")
    c.file.operator(c.kind, inputs, [c.file.output((), dtype) for dtype in dtypes])
    c.without_tflite_micro()


@cases(2, "CUSTOM 'TFLite_Detection_PostProcess'")
def post_process(c):
    """All rows are used here. test_detection.py has the other cases."""
    inputs = [c.input(1, 30, 4), c.input(1, 30, 4)]
    if c.scheme in QUANTIZED:
        inputs = [dequantized(c.file, each) for each in inputs]
    write_post_process(c.file, *inputs, random_anchors(c.rng, 30), use_regular_nms=bool(c.seed))


@cases(3, "RFFT2D", "COMPLEX_ABS", "IMAG", "REAL")
def spectrum(c):
    """No input or output of a case is complex, so each of these needs another."""
    shape, lengths = c.pick(((2, 3, 1, 16), (1, 16)), ((3, 11), (4, 8)), ((2, 5, 3), (2, 4)))
    bins = c.file.tensor((), "complex64")
    c.file.operator("RFFT2D", [c.input(*shape), c.ints(lengths)], [bins])
    c.file.operator(c.kind.replace("RFFT2D", "IMAG"), [bins], [c.file.output((), "float32")])
    c.without_tflite_micro()
