"""What all audio steps share: streams, clips and layouts. The step here is a plain spectrogram."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Tensor
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    assert_same,
    random_inputs,
    variable,
)
from tests.support.pipelines import passing, stream, with_steps

PCM = np.random.default_rng(0).integers(-32768, 32768, 480).astype(np.int16)
LENGTH, BINS = 8, 5
PLAIN = {"step": "spectrogram", "like": "tensorflow", "frame_length": LENGTH, "window_fn": "none"}
CENTRED = {"step": "spectrogram", "like": "librosa", "n_fft": LENGTH, "window": "boxcar"}


def magnitudes(signal, hop):
    frames = sliding_window_view(signal / 32768, LENGTH)[::hop]
    return np.abs(np.fft.rfft(frames)).astype(np.float32)


def seen(frames, new, hop):
    """[runs, frames, bins]: what a model gets of a stream that follows silence."""
    rows = magnitudes(np.pad(PCM, ((frames - new) * hop + max(LENGTH - hop, 0), 0)), hop)
    return sliding_window_view(rows, frames, 0)[::new].mT


@pytest.mark.parametrize("hop", [1, 3, 8, 20])
@pytest.mark.parametrize(("frames", "new"), [(1, None), (4, None), (4, 1), (7, 2)])
def test_a_run_takes_its_new_hops_and_the_model_sees_the_latest_frames(frames, new, hop):
    step = PLAIN | {"frame_step": hop, "frames_per_run": new}
    graph = with_steps(passing((1, frames, BINS)), step)
    assert str(graph.inputs[0].tensor.type) == f"int16[1, {(new or frames) * hop}]"
    assert_same(stream(graph, PCM)[:, 0], seen(frames, new or frames, hop))


def test_the_frames_before_a_stream_are_those_of_silence():
    step = PLAIN | {"frame_step": 4, "frames_per_run": 1, "log_offset": 0.5}
    graph = with_steps(passing((3, BINS)), step)
    assert_same(stream(graph, PCM), np.log(seen(3, 1, 4) + np.float32(0.5)))


@pytest.mark.parametrize(
    ("step", "shape", "is_transposed"),
    [
        (PLAIN, (1, 3, BINS, 1), False),
        (PLAIN, (1, 1, BINS, 3), True),
        (PLAIN, (1, BINS, BINS), False),
        (PLAIN, (1, 3 * BINS), False),
        (PLAIN | {"layout": "features_first"}, (1, BINS, BINS), True),
        (CENTRED, (1, 3, BINS), False),
        (CENTRED, (1, BINS, BINS), True),
        (CENTRED, (1, 3 * BINS), True),
        (CENTRED | {"layout": "frames_first"}, (1, 3 * BINS), False),
    ],
)
def test_the_layout_is_the_one_that_fits_or_else_the_librarys(step, shape, is_transposed):
    hop = {"frame_step" if step["like"] == "tensorflow" else "hop_length": 4}
    graph = with_steps(passing(shape), step | hop | {"frames_per_run": 2})
    right = seen(np.prod(shape) // BINS, 2, 4)
    assert_same(stream(graph, PCM), (right.mT if is_transposed else right).reshape(-1, *shape))


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge"])
@pytest.mark.parametrize("samples", [2, 4, 5, 6, 30, 68])
def test_a_clip_is_padded_as_numpy_does_it(mode, samples):
    right = magnitudes(np.pad(PCM[:samples], LENGTH // 2, mode), 3)
    step = CENTRED | {"hop_length": 3, "pad_mode": mode, "samples": samples}
    graph = with_steps(passing(right.T.shape), step)
    assert_same(stream(graph, PCM[:samples])[0], right.T)


def test_a_reflection_takes_no_table_of_the_clips_length():
    graph = with_steps(passing((BINS, 101)), CENTRED | {"hop_length": 160, "pad_mode": "reflect"})
    constants = (each for node in graph.nodes for each in node.inputs if each.data is not None)
    assert max(each.type.size for each in constants) == LENGTH


@pytest.mark.parametrize(
    ("step", "samples", "is_clip"),
    [
        (CENTRED | {"hop_length": 4}, 36, True),
        (CENTRED | {"hop_length": 4, "center": False}, 40, False),
        (CENTRED | {"hop_length": 4, "frames_per_run": 10}, 40, False),
        (PLAIN | {"frame_step": 4}, 40, False),
        (PLAIN | {"frame_step": 4, "pad_end": True}, 40, True),
        (PLAIN | {"frame_step": 4, "samples": 47}, 47, True),
    ],
)
def test_a_step_that_pads_takes_clips_unless_it_is_told_otherwise(step, samples, is_clip):
    graph = with_steps(passing((10, BINS)), step)
    assert (graph.inputs[0].tensor.shape, graph.sensors[0].is_clip) == ((1, samples), is_clip)
    assert bool(graph.states) != is_clip


def standardizing():
    """Takes [bins, frames], subtracts a mean from each bin, and quantises."""
    sketch, means = Sketch(), np.linspace(0, 1, BINS, dtype=np.float32)[:, None]
    x = sketch.add(ops.Binary("sub"), variable((BINS, 6), "float32"), Tensor.constant("m", means))
    sketch.add(ops.CumulativeSum(1), sketch.add(ops.Quantize(), x, scale=0.05), scale=0.3)
    return sketch.graph()


def test_the_models_opening_functions_work_on_new_frames_alone():
    graph = with_steps(standardizing(), PLAIN | {"frame_step": 4, "frames_per_run": 2})
    assert [str(state.current.type).partition("]")[0] for state in graph.states] == [
        "int16[4",
        "int8[4, 5",
    ]
    np.testing.assert_array_equal(stream(graph, PCM), stream(standardizing(), seen(6, 2, 4).mT))


def test_a_compiled_stream_keeps_its_samples_and_its_frames():
    step = CENTRED | {"hop_length": 3, "win_length": 4, "frames_per_run": 2}
    graph = with_steps(passing((BINS, 7)), step)
    assert_matches_reference(graph, [[each] for each in PCM.reshape(-1, 1, 6)[:9]])


@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [
        ((1, 7, 6), {}, r"it gives \[frames, 5\], and the model's input is float32\[1, 7, 6\]"),
        ((1, 7), {}, r"it gives \[frames, 5\]"),
        ((2, 7, BINS), {}, r"it gives \[frames, 5\]"),
        ((7, BINS), {"layout": "features_first"}, r"it gives \[5, frames\]"),
        ((7, BINS), {"frames_per_run": 8}, "frames_per_run is 8, .* has 7 frames"),
        ((7, BINS), {"frames_per_run": 0}, "frames_per_run is 0"),
        ((7, BINS), {"samples": 36}, "samples is 36, and the model's 7 frames take 32 to 35"),
        ((7, BINS), {"samples": 32, "frames_per_run": 1}, "give samples for clips, or"),
        ((7, BINS), {"frame_step": 1 << 24}, "above the limit of 16777216"),
    ],
)
def test_what_does_not_fit_the_model_is_refused(shape, keys, message):
    with pytest.raises(me.Error, match=message):
        with_steps(passing(shape), PLAIN | {"frame_step": 4} | keys)


def test_an_integer_input_without_a_scale_is_refused():
    with pytest.raises(me.Error, match="without a scale"):
        with_steps(passing((7, BINS), "int8"), PLAIN | {"frame_step": 4})


@pytest.mark.parametrize("hop", [96, 101])
def test_a_long_run_follows_the_one_before_it(hop):
    step = PLAIN | {"frame_length": 128, "frame_step": hop}
    graph = with_steps(passing((1, 50, 65)), step)
    pcm = np.random.default_rng(1).integers(-32768, 32768, 3 * 50 * hop)
    frames = sliding_window_view(np.pad(pcm, (128 - hop, 0)) / 32768, 128)[::hop]
    right = np.abs(np.fft.rfft(frames)).astype(np.float32)
    assert_same(stream(graph, pcm), right.reshape(3, 1, 50, 65))


def test_a_second_of_sound_is_held_once_and_its_frames_never_whole():
    step = {"step": "microfrontend", "like": "micro_speech"}
    graph = with_steps(passing((1, 49, 40), "int8"), step)
    rng = np.random.default_rng(0)
    model = assert_matches_reference(graph, [random_inputs(rng, graph) for _ in range(2)])
    samples, frames = 2 * 49 * 320, 2 * 49 * 480
    assert model.arena_bytes + model.state_bytes < min(2 * samples, samples + frames // 2)
