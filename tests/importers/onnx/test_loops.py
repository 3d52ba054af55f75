"""Loop, Scan, sequences and the lengths of sequences, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.passes.nesting import all_nodes
from tests.importers.onnx.models import Net, assert_close, check, onnx_runtime, run_compiled

STEPS, NO_LIMIT = 5, np.iinfo(np.int64).max
_numbers = itertools.count()


def body(write, *dtypes):
    """The subgraph that `write(net, *inputs)` makes. Without a type, an input is a sequence."""
    net = Net(prefix=f"body{next(_numbers)}_")
    names = [f"{net.prefix}in{index}" for index in range(len(dtypes))]
    for name, dtype in zip(names, dtypes, strict=True):
        if dtype is None:
            net.inputs.append(helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None))
        else:
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            shape = () if dtype in ("int64", "bool") else None
            net.inputs.append(helper.make_tensor_value_info(name, element, shape))
    return net.graph(*map(net.Identity, write(net, *names)))


def loop(net, limit, flag, firsts, write, dtypes=None, scanned=0):
    inner = body(write, "int64", "bool", *(dtypes or ["float32"] * len(firsts)))
    return net.Loop(limit, flag, *firsts, body=inner, outputs=max(len(firsts) + scanned, 1))


def row(net, x):
    return net.Gather(x, 0)


def as_tf2onnx(net, x, limit=STEPS):
    """It carries its weights and its own counter, which it tests in float."""

    def turn(b, number, _, time, hidden, weights):
        hidden = b.Tanh(b.Add(b.MatMul(hidden, weights), b.Gather(x, time)))
        time = b.Add(time, np.int32(1))
        goes_on = b.And(*(b.Less(b.Cast(each, to=1), float(STEPS)) for each in (number, time)))
        return goes_on, time, hidden, weights, hidden

    firsts = [np.int32(0), row(net, x), net.weights(3, 3)]
    return loop(net, limit, True, firsts, turn, ["int32", "float32", "float32"], 1)[::3]


def appending(net, x):
    """As TorchScript writes `for t in range(len(xs)): ys += [f(xs[t]), h]`."""
    xs = net.SplitToSequence(x, keepdims=0)

    def turn(b, number, flag, hidden, ys):
        new = b.Tanh(b.Add(hidden, b.SequenceAt(xs, number)))
        return flag, new, b.SequenceInsert(b.SequenceInsert(ys, new), hidden)

    firsts = [row(net, x), net.SequenceConstruct(row(net, x))]
    _, ys = loop(net, net.SequenceLength(xs), True, firsts, turn, ["float32", None])
    joined = (net.ConcatFromSequence(ys, axis=1, new_axis=new) for new in (0, 1))
    return *joined, net.SequenceAt(ys, -2)


def nested(net, x):
    def inner(b, number, flag, hidden, ys):
        hidden = b.Sin(b.Add(hidden, b.Gather(x, number)))
        return flag, hidden, b.SequenceInsert(ys, hidden)

    def outer(b, _, flag, hidden, ys):
        return flag, *loop(b, 3, True, [b.Neg(hidden), ys], inner, ["float32", None])

    hidden, ys = loop(net, 2, "", [row(net, x), net.SequenceEmpty()], outer, ["float32", None])
    return hidden, net.ConcatFromSequence(ys, axis=0, new_axis=1)


def halving(net, x, limit, scanned=0):
    def turn(b, _, __, value):
        value = b.Mul(value, 0.5)
        return b.Greater(b.ReduceMax(value, keepdims=0), 0.1), value, *[value] * scanned

    flag = net.Greater(net.ReduceMax(x, keepdims=0), 0.1)
    return loop(net, limit, flag, [x], turn, scanned=scanned)


def counted_by_data(net, x):
    limit = net.ArgMax(net.Reshape(x, [-1]), keepdims=0)
    return [loop(net, limit, True, [x], lambda b, _, flag, value: (flag, b.Cos(value)))]


def scanning(net, x):
    def step(b, total, first, second):
        total = b.Tanh(b.Add(total, b.Mul(first, second)))
        return total, total, b.Neg(first)

    axes = {"scan_input_axes": [0, -1], "scan_output_axes": [-1, 1]}
    ways = {"scan_input_directions": [0, 1], "scan_output_directions": [1, 0]}
    inputs = row(net, x), x, net.Transpose(x, perm=[1, 2, 0])
    inner = body(step, *["float32"] * 3)
    return net.Scan(*inputs, body=inner, num_scan_inputs=2, outputs=3, **axes, **ways)


def growing(net, x, limit=STEPS):
    def turn(b, number, flag, joined):
        return flag, b.Concat(joined, b.Slice(x, [0], b.Unsqueeze(number, [0])), axis=0)

    return [loop(net, limit, True, [x], turn)]


def reading_back(net, x):
    def turn(b, number, flag, ys):
        return flag, b.SequenceInsert(ys, b.Add(b.SequenceAt(ys, -1), b.Gather(x, number)), 0)

    ys = loop(net, STEPS, True, [net.SequenceConstruct(row(net, x))], turn, [None])
    return [net.ConcatFromSequence(ys, axis=0)]


def sequences(net, x):
    ragged, even = net.SplitToSequence(x, 2), net.SplitToSequence(x, [1, 1, 1], axis=-1)
    edited = net.SequenceErase(net.SequenceInsert(net.SequenceErase(ragged, 0), x, -1))
    product = body(lambda b, *factors: [b.Mul(*factors)], "f", "f")
    product.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    mapped = net.SequenceMap(ragged, row(net, x), body=product)
    position = net.Sub(net.ArgMax(net.Reshape(row(net, row(net, x)), [-1]), keepdims=0), 3)
    return (
        *(net.ConcatFromSequence(each, axis=0) for each in (edited, mapped)),
        net.ConcatFromSequence(even, axis=-2, new_axis=1),
        net.SequenceAt(even, position),
        net.Mul(x, net.Cast(net.SequenceLength(edited), to=1)),
    )


def optional(net, x):
    empty = net.Optional(type=helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    found = [net.Cast(net.OptionalHasElement(each), to=1) for each in (empty, net.Optional(x))]
    return [net.Sub(net.Mul(net.OptionalGetElement(net.Optional(x)), found[1]), found[0])]


def branching(net, x):
    xs = net.SplitToSequence(x)
    arms = {
        "then_branch": body(lambda b: [b.SequenceErase(xs, 0)]),
        "else_branch": body(lambda b: [b.SequenceErase(xs)]),
    }
    ys = net.If(net.Greater(net.ReduceSum(x, keepdims=0), 0.0), **arms)
    return [net.ConcatFromSequence(ys, axis=0)]


def assigning(net, x):
    """As TorchScript writes `out[t] = h` and `out[t - len(out)] = h`."""

    def turn(b, number, flag, hidden, *outs):
        hidden, places = b.Sin(b.Add(hidden, b.Gather(x, number))), (number, b.Sub(number, STEPS))
        part = b.Unsqueeze(hidden, [0])
        pairs = zip(outs, places, strict=True)
        return flag, hidden, *(b.ScatterND(out, b.Unsqueeze(at, [0, 1]), part) for out, at in pairs)

    return loop(net, STEPS - 1, True, [row(net, x), x, x], turn)[1:]


def swapping(net, x):
    def turn(b, number, flag, first, second):
        return flag, b.SequenceInsert(second, b.Gather(x, number)), first

    lists = loop(net, STEPS, True, [net.SequenceEmpty()] * 2, turn, [None, None])
    return [net.ConcatFromSequence(each, axis=0) for each in lists]


def alike_counters(net, x):
    """All start at 0 and are 1 after a turn. There are more than are tried as counters."""

    def turn(b, _, flag, total, *indices):
        capped, doubled, *others = indices
        for index in (capped, doubled, others[0], others[-1]):
            total = b.Sin(b.Add(total, b.Gather(x, b.Mod(index, STEPS))))
        following = b.Min(b.Add(capped, 1), 2), b.Add(b.Mul(doubled, 2), 1)
        return flag, total, *following, *(b.Add(each, 1) for each in others)

    return loop(net, STEPS, True, [row(net, x), *[0] * 34], turn, ["float32", *["int64"] * 34])


def no_turn(net, x):
    return [loop(net, 0, True, [x], lambda b, _, flag, value: (flag, b.Neg(value)))]


FORMS = {  # each with the number of loops that it compiles as
    "tf2onnx": (as_tf2onnx, 1),
    "a trip count below the condition's": (lambda net, x: as_tf2onnx(net, x, 2), 1),
    "a condition alone": (lambda net, x: as_tf2onnx(net, x, ""), 1),
    "while": (lambda net, x: as_tf2onnx(net, x, NO_LIMIT), 1),
    "appending": (appending, 1),
    "nested": (nested, 2),
    "a condition on data": (lambda net, x: [halving(net, x, "")], 1),
    "that with a trip count": (lambda net, x: [halving(net, x, 2)], 1),
    "that with an unread scan output": (lambda net, x: halving(net, x, NO_LIMIT, 1)[:1], 1),
    "a trip count from data": (counted_by_data, 1),
    "scan": (scanning, 1),
    "a shape that grows": (growing, 0),
    "a sequence that is read back": (reading_back, 0),
    "assigning": (assigning, 1),
    "two sequences that swap": (swapping, 0),
    "counters that look alike": (alike_counters, 1),
    "no turn": (no_turn, 0),
    "sequences": (sequences, 0),
    "optional": (optional, 0),
    "a sequence from a branch": (branching, 0),
}


def count(kind, graph):
    return sum(isinstance(node.op, kind) for node in all_nodes(graph))


@pytest.mark.parametrize("name", FORMS)
def test_a_form_equals_onnx_runtime(name, tmp_path):
    (write, loops), net = FORMS[name], Net()
    graph = check(net, tmp_path, *write(net, net.input(STEPS, 2, 3)))
    assert count(ops.While, graph) == loops
    for sample in (-net.samples["x0"], net.samples["x0"] / 100):
        assert_close(
            Evaluator(graph)(sample), onnx_runtime(tmp_path / "model.onnx", {"x0": sample})
        )


@pytest.mark.parametrize("options", [{}, {"debug": True}, {"optimize": "ram"}])
def test_every_form_runs_as_c(options, tmp_path):
    net = Net()
    x = net.input(STEPS, 2, 3)
    path = net.save(tmp_path, *(each for write, _ in FORMS.values() for each in write(net, x)))
    assert_close(
        run_compiled(path, *net.samples.values(), **options), onnx_runtime(path, net.samples)
    )


def test_carried_weights_are_those_of_a_dense_layer(tmp_path):
    net = Net()
    assert count(ops.FullyConnected, check(net, tmp_path, *as_tf2onnx(net, net.input(STEPS, 2, 3))))


def test_a_scan_of_opset_8_has_a_batch(tmp_path):
    net = Net(8)
    inner = body(lambda b, total, x: [b.Add(total, x), b.Mul(total, x)], "f", "f")
    inputs = "", net.input(2, 3), net.input(2, STEPS, 3)
    check(
        net, tmp_path, *net.Scan(*inputs, body=inner, num_scan_inputs=1, directions=[1], outputs=2)
    )


def test_a_quantised_convolution_in_a_loop_runs_on_integers(tmp_path):
    def rounded(b, x):
        return b.DequantizeLinear(b.QuantizeLinear(x, 1 / 32, np.int8(3)), 1 / 32, np.int8(3))

    def turn(b, _, flag, image):
        weights = b.DequantizeLinear(b.random.integers(-127, 128, (4, 4, 3, 3), np.int8), 1 / 512)
        return flag, rounded(b, b.Relu(b.Conv(rounded(b, image), weights, pads=[1] * 4)))

    net = Net()
    graph = check(net, tmp_path, loop(net, 2, True, [net.input(1, 4, 5, 6)], turn), tolerance=0.07)
    assert [n.output.dtype for n in all_nodes(graph) if isinstance(n.op, ops.Conv2D)] == ["int8"]


def stopping(net, x):
    return loop(net, STEPS, "", [x], lambda b, number, _, value: (b.Less(number, 2), value))


def endless(net, x):
    return loop(net, "", True, [x], lambda b, _, flag, value: (flag, b.Neg(value)))


MISTAKES = {
    "length of a scan output .* depends on input data": lambda net, x: halving(net, x, 9, 1)[1],
    "keep each shape.*more than 512 turns": lambda net, x: loop(
        net, 600, True, [x], lambda b, _, flag, value: (flag, b.Concat(value, x, axis=0))
    ),
    "the standard ignores that": stopping,
    "it never ends": endless,
    "is a sequence .* --outputs": lambda net, x: net.SplitToSequence(x),
    "it takes tensors": lambda net, x: net.Neg(net.SplitToSequence(x)),
    "must be a list": lambda net, x: net.SequenceAt(x, 0),
    "has no item 5": lambda net, x: net.SequenceAt(net.SplitToSequence(x), STEPS),
    "differ in shape": lambda net, x: net.ConcatFromSequence(
        net.SplitToSequence(x, 2), axis=0, new_axis=1
    ),
    "optional value is empty": lambda net, x: net.OptionalGetElement(net.Optional()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused(message, tmp_path):
    net = Net()
    with pytest.raises(me.Error, match=message):
        me.load(net.save(tmp_path, MISTAKES[message](net, net.input(STEPS, 2, 3))))


@pytest.mark.parametrize("is_constant", [False, True])
def test_sequences_may_differ_in_length(is_constant, tmp_path):
    net, values = Net(), np.int32([2, STEPS, 0, 1])
    x = net.input(STEPS, 4, 3)
    lengths = values if is_constant else net.input(4, dtype="int32", name="lengths")
    net.samples |= {} if is_constant else {"lengths": values}
    wide, first = net.Cast(lengths, to=TensorProto.INT64), net.weights(2, 4, 2)
    outputs = [
        net.ReverseSequence(x, wide),
        net.ReverseSequence(net.Transpose(x, perm=[1, 0, 2]), wide, batch_axis=0, time_axis=1),
    ]
    for kind, rows, more in (("RNN", 2, {}), ("GRU", 6, {}), ("LSTM", 8, {"input_forget": 1})):
        weights = (3 * net.weights(2, rows, depth) for depth in (3, 2))
        outputs += getattr(net, kind)(
            x, *weights, "", lengths, first, hidden_size=2, direction="bidirectional",
            outputs=2 + (kind == "LSTM"), **more,
        )  # fmt: skip
    path = net.save(tmp_path, *outputs)
    assert_close(run_compiled(path, *net.samples.values()), onnx_runtime(path, net.samples))
    if not is_constant:
        with pytest.raises(me.Error, match="(?i)range"):
            run_compiled(path, net.samples[x], values + 1)
