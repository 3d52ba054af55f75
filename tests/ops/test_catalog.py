"""What holds for all operators, and the limits on folding."""

import dataclasses

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Draft, Emitter
from micro_engine.graph.draft import MAX_NODE_FOLDING
from micro_engine.kernels.reference import KERNELS


@pytest.mark.parametrize("name", ops.__all__)
def test_an_operator_is_frozen_and_has_a_reference_kernel(name):
    kind = getattr(ops, name)
    assert dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen
    assert kind in (*KERNELS, ops.While, ops.If)


def test_folding_stops_at_its_limit():
    emit = Emitter(Draft(), "test")
    one = emit.constant(1, "int8")
    assert emit(ops.BroadcastTo((9,)), one).value.tolist() == [1] * 9
    assert emit(ops.BroadcastTo((MAX_NODE_FOLDING,)), one).data is None
    square = emit.constant(np.ones((400, 400)), "float32")
    assert emit(ops.MatMul(), square, square).data is None


def test_a_constant_index_out_of_range_is_refused():
    emit = Emitter(Draft(), "test")
    with pytest.raises(me.Error, match=r"out of range for \[3\]"):
        emit(ops.Gather(), emit.constant([1, 2, 3]), emit.constant(3))
