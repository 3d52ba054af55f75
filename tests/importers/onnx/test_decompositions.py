"""What PyTorch writes for indexing, assignment to slices, einsum and attention."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine.errors import Error
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, assert_close, check, kinds, onnx_runtime, run_compiled

SHAPE = 2, 4, 3, 6
SOME = np.float32([0, -np.inf, 1, -np.inf, -np.inf, 0])
MASK = np.array([[1, 0, 1], [0, 1, 1], [0, 1, 0]], bool)


def picks(n, *shape):
    return n.random.integers(-3, 3, shape)


def einsum(equation, *shapes):
    return lambda n, x: n.Einsum(x, *(n.weights(*s) if s else x for s in shapes), equation=equation)


def scatter(*tuples):
    shape = np.shape(tuples)
    return lambda n, x: n.ScatterND(x, tuples, n.weights(*shape[:-1], *SHAPE[shape[-1] :]))


def attention(*mask, **attributes):
    return lambda n, x: n.Attention(x, n.Sin(x), n.Cos(x), *mask, **attributes)


def shared_heads(n, x):
    query, key = n.Reshape(x, [2, 3, 24]), n.Reshape(x, [2, 6, 12])
    return n.Attention(query, key, n.Neg(key), q_num_heads=4, kv_num_heads=2, is_causal=1)


# Each takes a Net and a tensor of that shape.
CASES = {
    "gather": lambda n, x: n.GatherElements(x, n.ArgMax(x, axis=1), axis=1),
    "gather from a part": lambda n, x: n.GatherElements(x, picks(n, 1, 3, 5, 4), axis=-2),
    "one hot": lambda n, x: n.OneHot(n.ArgMax(x, axis=1), 4, [0.5, 2.0], axis=1),
    "one hot, some outside": lambda n, x: n.OneHot(n.Round(n.Mul(x, 3.0)), 3.0, [0.0, 1.0]),
    "scatter a box": scatter([1, 1, 0], [1, 1, 1], [1, 2, 0], [1, 2, 1]),
    "scatter backwards": scatter([0, 2], [0, 1]),
    "scatter apart": scatter([[0, -1, 2, 0]], [[1, 0, 0, 5]]),
    "scatter everything": scatter([0], [1]),
    "scatter elements": lambda n, x: n.ScatterElements(
        x, [[[[2, -1], [0, 1]]]], n.weights(1, 1, 2, 2), axis=1
    ),
    "top values": lambda n, x: n.TopK(x, [3], axis=1, outputs=2)[0],
    "top ties": lambda n, x: n.TopK(n.Add(n.Round(x), SOME), [6], outputs=2)[1],
    "least integers": lambda n, x: n.TopK(n.Cast(x, to=7), [2], largest=0, outputs=2)[1],
    "log sum exp": lambda n, x: n.ReduceLogSumExp(n.Mul(x, 200.0), [1, -1], keepdims=0),
    "log sum exp, masked": lambda n, x: n.ReduceLogSumExp(n.Add(x, SOME), [-1]),
    "log sum exp of all": lambda n, x: n.ReduceLogSumExp(x),
    "infinite": lambda n, x: n.IsInf(n.Div(x, n.Round(x))),
    "infinite above": lambda n, x: n.IsInf(n.Div(x, n.Round(x)), detect_negative=0),
    "infinite below": lambda n, x: n.IsInf(n.Div(x, n.Round(x)), detect_positive=0),
    "einsum of scores": einsum("bhqd, bhkd -> bhqk", None),
    "einsum with weights": einsum("nctv,vw,oc->notw", (6, 5), (2, 4)),
    "einsum with dots": einsum("...ij,...kj", None),
    "einsum of one": einsum("abcd->db"),
    "einsum to a scalar": einsum("abcd,abed->", None),
    "einsum, outer": einsum("abcd,e->ea", (5,)),
    "attention": attention(),
    "attention, capped": attention(softcap=0.5, scale=2.0),
    "attention, causal": attention(is_causal=1),
    "attention, masked": attention(MASK),
    "attention, biased": attention(np.eye(3), is_causal=1),
    "attention with shared heads": shared_heads,
}
REFUSED = {
    "takes a diagonal": einsum("aacd->a"),
    "broadcasts": einsum("abcd,d->a", (1,)),
    "does not fit its inputs": einsum("abc->a"),
    "out of range": scatter([2, 0]),
    "must be a constant": lambda n, x: n.ScatterElements(x, n.Cast(x, to=7), x),
    "reduction": lambda n, x: n.ScatterND(x, [[0], [1]], x, reduction="add"),
    "do not fit": lambda n, x: n.GatherElements(x, picks(n, 3, 1, 1, 1), axis=1),
    "cannot take 7 of 6": lambda n, x: n.TopK(x, [7], outputs=2)[0],
    "cache of keys": lambda n, x: n.Attention(x, x, x, "", x, x),
    "the mask": attention(MASK[:, :2]),
}


def test_they_equal_onnx_runtime_in_numpy_and_in_c(tmp_path):
    net = Net(23)
    x = net.conv(net.input(*SHAPE), 4, 4)
    path = net.save(tmp_path, *(write(net, x) for write in CASES.values()))
    graph, expected = me.load(path), onnx_runtime(path, net.samples)
    for run in (Evaluator(graph), lambda sample: run_compiled(graph, sample)):
        for name, ours, theirs in zip(CASES, run(net.samples["x0"]), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
            assert np.allclose(ours, theirs, 1e-4, 1e-4), name


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_past_their_limits_is_refused(message, tmp_path):
    net = Net(23)
    with pytest.raises(Error, match=message):
        me.load(net.save(tmp_path, REFUSED[message](net, net.input(*SHAPE))))


def test_a_query_that_may_see_no_key_gives_zeros(tmp_path):
    net = Net(23)
    x = net.input(1, 1, 2, 3)
    path = net.save(tmp_path, net.Attention(x, x, x, net.input(2, 2, dtype="bool")))
    sample, mask = net.samples["x0"], np.array([[0, 0], [1, 0]], bool)
    expected = np.stack([np.zeros(3, np.float32), sample[0, 0, 0]])[None, None]
    assert_close(run_compiled(path, sample, mask), [expected])


def test_an_assignment_to_a_slice_needs_no_table(tmp_path):
    net = Net()
    graph = check(net, tmp_path, scatter([0, 3], [1, 3])(net, net.input(*SHAPE)))
    assert kinds(graph) == ["Slice", "Concatenate"]


def test_weights_in_an_einsum_are_a_dense_layer(tmp_path):
    net = Net()
    y = net.Einsum(net.weights(5, 6), net.input(*SHAPE), equation="od,abcd->abco")
    assert kinds(check(net, tmp_path, y)) == ["FullyConnected"]
