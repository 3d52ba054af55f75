"""Ctrl-C and close() during a run that would never end. A process of its own takes the signals."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.analysis.meters import trace_run
from micro_engine.graph import Draft, Emitter, Graph, Port
from micro_engine.ops.control import subgraph
from micro_engine.runners.emulator import Emulator
from tests.support.commands import ROOT, need, run
from tests.support.graphs import variable

ENDLESS = 1  # a count that is odd never comes down to 0


def countdown(target):
    """Takes 2 from its input until 0 is left. It gives the turns of all runs, from its state."""

    def condition(emit, count, _):
        return [emit(ops.Binary("not_equal"), count, emit.constant(0, "float32"))]

    def body(emit, *carried):
        steps = (emit.constant(step, "float32") for step in (-2, 1))
        return [emit(ops.Add(), *pair) for pair in zip(carried, steps, strict=True)]

    emit, operands = Emitter(Draft(), "test"), [variable((), "float32") for _ in range(2)]
    loop = ops.While(subgraph(emit, operands, condition), subgraph(emit, operands, body))
    _, turns = emit.several(loop, *operands)
    inputs = Port("count", operands[0]), Port("before", operands[1])
    outputs = Port("turns", turns), Port("after", turns)
    graph = Graph("countdown", inputs, outputs, tuple(emit.draft.nodes))
    return me.compile(graph, target=target, states={"after": "before"})


def start(place):
    if place == "board":
        return me.Engine(countdown("cortex-m4"), board="mps2-an386", emulate=True)
    return me.Engine(countdown(place))


def soon(action, *arguments):
    threading.Timer(0.3, action, arguments).start()


def ctrl_c(place):
    with start(place) as engine:
        assert engine(6) == 3
        soon(signal.raise_signal, signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            engine(ENDLESS)
        if place in ("cortex-m55", "board"):
            with pytest.raises(me.Error, match="the engine is closed"):
                engine(4)
        else:
            with pytest.raises(me.Error, match="ME_ERROR_NOT_RUN"):
                engine.get_output_data(0)
            assert engine(4) == 3 + 2


def close_from_a_thread(place):
    engine = start(place)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(engine, ENDLESS)
        soon(engine.close)
        with pytest.raises(me.Error, match="the engine is closed"):
            running.result()


def close_from_a_signal_handler(place):
    engine = start(place)
    signal.signal(signal.SIGINT, lambda *_: engine.close())
    soon(signal.raise_signal, signal.SIGINT)
    with pytest.raises(me.Error, match="the engine is closed"):
        engine(ENDLESS)
    assert engine._running is None


def ctrl_c_while_profiling(place):
    model = countdown(place)
    trace_run(model, [np.float32(2)])  # fills the build cache
    soon(signal.raise_signal, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        trace_run(model, [np.float32(ENDLESS)])


@pytest.mark.parametrize("place", ["host", "cortex-m4", "cortex-m55", "board"])
def test_an_endless_run_can_be_ended(place):
    if place in ("cortex-m55", "board"):
        need("qemu-system-arm")
    run(sys.executable, "-m", "tests.runners.test_interrupting", place, cwd=ROOT, timeout=60)


@pytest.mark.parametrize("calls", range(1, 9))
def test_the_state_is_whole_wherever_a_run_is_interrupted(calls):
    """A run of one turn makes fewer than 8 kernel calls, the last of which writes the state."""
    with start("host") as engine:
        assert engine(6) == 3
        call, left = engine._machine.call, iter(range(calls - 1, -1, -1))

        def interrupted(function, *arguments):
            if function != "me_runner_steps":
                return call(function, *arguments)
            status = call("me_step", *arguments[:2])
            if next(left) == 0:
                raise KeyboardInterrupt
            return status

        engine._machine.call = interrupted
        try:
            engine(2)
        except KeyboardInterrupt:
            assert calls < 8
        engine._machine.call = call
        try:
            before = engine.get_output_data(0)
        except me.Error:
            before = 3
        assert before in (3, 4)
        assert engine(20) == before + 10


def test_a_long_run_in_slices_gives_the_same_result():
    with start("cortex-m4") as engine:
        assert isinstance(engine._machine, Emulator)
        assert engine(2 * 20_000) == 20_000


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    if sys.argv[1] != "board":
        ctrl_c_while_profiling(sys.argv[1])
    for case in (ctrl_c, close_from_a_thread, close_from_a_signal_handler):
        case(sys.argv[1])
