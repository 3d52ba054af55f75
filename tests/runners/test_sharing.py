"""Several threads on one Engine."""

import itertools
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import micro_engine as me
from tests.support.samples import accumulator


@pytest.fixture(scope="module")
def doubling():
    builder = me.GraphBuilder("doubling", (1,)).set_inputs("Add", ["Input", "Input"])
    return me.compile(builder.set_output("Add").build())


@pytest.fixture
def threads():
    """Three threads, each of which makes the calls that are submitted to it."""
    with ExitStack() as stack:
        yield [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)]


def pause_first_run(engine):
    """Returns two events: the first run has reached its C, and it may go on."""
    reached, released, call = threading.Event(), threading.Event(), engine._machine.call

    def pausing(function, *arguments):
        if function == "me_run" and not reached.is_set():
            reached.set()
            released.wait()
        return call(function, *arguments)

    engine._machine.call = pausing
    return reached, released


def test_whole_calls_take_turns(doubling, threads):
    with me.Engine(doubling) as engine:
        reached, released = pause_first_run(engine)
        first = threads[0].submit(engine, [1])
        reached.wait()
        second = threads[1].submit(engine, [2])
        threading.Timer(0.1, released.set).start()  # lets the second overtake, if it can
        assert (first.result(), second.result()) == (2, 4)


def test_runs_that_overlap_are_refused_if_there_is_state(threads):
    with me.Engine(me.compile(accumulator())) as engine:
        reached, released = pause_first_run(engine)
        first = threads[0].submit(engine, [[1, 1]])
        reached.wait()
        try:
            with pytest.raises(me.Error, match="give each stream an Engine of its own"):
                threads[1].submit(engine, [[5, 5]]).result(10)
        finally:
            released.set()
        assert first.result().tolist() == [[11, 21]]
        assert threads[1].submit(engine, [[5, 5]]).result().tolist() == [[16, 26]]


@pytest.mark.parametrize("give", ["register_input_data", "fill_input_buffer"])
@pytest.mark.parametrize("run", ["run", "step"])
def test_every_interleaving_gives_a_thread_its_own_answer_or_an_error(doubling, threads, give, run):
    for places in itertools.combinations(range(6), 3):
        with me.Engine(doubling) as engine:
            calls = [
                [(give, 0, [1 + number]), (run,), ("get_output_data", 0)] for number in range(2)
            ]
            answers, refused = {}, set()
            for number in (int(place in places) for place in range(6)):
                name, *arguments = calls[number].pop(0)
                try:
                    outcome = threads[number].submit(getattr(engine, name), *arguments).result()
                except me.Error:
                    refused.add(number)
                else:
                    if name == "get_output_data":
                        answers[number] = outcome
        assert all(answer == 2 + 2 * number for number, answer in answers.items()), places
        assert answers
        assert not refused or places not in ((0, 1, 2), (3, 4, 5))


def play(engine, threads, script):
    """The last result. In "a3 b! c? a=5", a gives 3, b runs, c reads and a calls engine([5])."""
    for word in script.split():
        thread, action = threads["abc".index(word[0])], word[1:]
        if action == "!":
            future = thread.submit(engine.run)
        elif action == "?":
            future = thread.submit(engine.get_output_data, 0)
        elif action[0] == "=":
            future = thread.submit(engine, [int(action[1:])])
        else:
            future = thread.submit(engine.register_input_data, 0, [int(action)])
        result = future.result()
    return result


@pytest.mark.parametrize(
    "script",
    [
        "a3 b! c?",
        "a=1 a3 b! a?",
        "a1 a! a3 b! a?",
        "a1 b! b? a3 b! b?",
        "a1 a2 a3 b! b! a?",
        "a1 a! a? b2 b! b? a3 a! a?",
        "a3 b! a4 a?",
        "a3 a! b4 a?",
        "a1 b=2 a=3",
    ],
)
def test_an_engine_can_be_handed_over_or_locked_by_its_user(doubling, threads, script):
    with me.Engine(doubling) as engine, warnings.catch_warnings(action="error"):
        assert play(engine, threads, script) == 6


@pytest.mark.parametrize("script", ["a=1 b=3 a?", "a=1 b3 a! a?", "a1 c! b3 c! a?"])
def test_what_may_be_a_race_or_a_handover_works_with_a_warning(doubling, threads, script):
    with me.Engine(doubling) as engine, pytest.warns(RuntimeWarning, match="another thread"):
        assert play(engine, threads, script) == 6


@pytest.mark.parametrize("script", ["a1 b3 c! a?", "a1 b=3 a!", "a1 a! b=3 a?"])
def test_losing_an_input_or_an_output_unused_is_an_error(doubling, threads, script):
    with me.Engine(doubling) as engine, pytest.raises(me.Error, match="another thread"):
        play(engine, threads, script)
