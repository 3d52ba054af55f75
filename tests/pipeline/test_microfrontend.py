"""The step `microfrontend`, held to recordings of TFLite Micro's C library."""

import json
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from tests.support.graphs import assert_matches_reference, kernel_names
from tests.support.pipelines import passing, stream, with_steps

with np.load(Path(__file__).parent / "recorded/microfrontend.npz") as _file:
    RECORDED = dict(_file)
PCM = RECORDED.pop("pcm")
FEATURES = RECORDED["{}"].astype(int)  # [30, 40]


def front_end(model, like="micro_wake_word", **keys):
    return with_steps(model, {"step": "microfrontend", "like": like, **keys})


@pytest.mark.parametrize("settings", RECORDED)
def test_the_features_are_the_librarys(settings):
    right = RECORDED[settings]
    graph = front_end(passing((1, 1, right.shape[1]), "int32"), **json.loads(settings))
    hop = graph.inputs[0].tensor.shape[1]
    np.testing.assert_array_equal(stream(graph, PCM[: hop * len(right)])[:, 0, 0], right)


def test_micro_speech_takes_a_frame_every_20_ms():
    given = stream(front_end(passing((1, 5, 40), "int16"), "micro_speech"), PCM)
    np.testing.assert_array_equal(given.reshape(-1, 40), RECORDED['{"hop_ms": 20}'])


def test_a_model_of_a_clip_sees_silence_and_then_the_latest_frames():
    given = stream(front_end(passing((1, 200), "int16"), frames_per_run=2), PCM)
    np.testing.assert_array_equal(given[0].reshape(5, 40), np.pad(FEATURES[:2], ((3, 0), (0, 0))))
    np.testing.assert_array_equal(given[-1].reshape(5, 40), FEATURES[-5:])


def test_each_clip_starts_without_noise():
    clip = np.pad(PCM, (320, 0))
    given = stream(front_end(passing((1, 30, 40), "int16"), samples=len(clip)), [clip, clip])
    np.testing.assert_array_equal(given[:, 0], [FEATURES, FEATURES])


def test_a_clip_goes_through_the_spectrum_a_few_frames_at_a_time():
    clip = np.pad(PCM, (320, 0))[None]
    graph = front_end(passing((1, 30, 40), "int16"), samples=clip.size)
    model = assert_matches_reference(graph, [[clip]])
    assert model.arena_bytes < 30 * 2 * 480  # which the windowed frames alone would take


FIRMWARE = np.clip((256 * FEATURES + 333) // 666 - 128, -128, 127)


@pytest.mark.parametrize(
    ("type_", "right"),
    [
        (("float32",), FEATURES * 10 / 256),
        (("int8",), FIRMWARE),
        (("int8", 26 / 255, -128), FIRMWARE),
        (("int8", 0.25, -100), np.floor(FEATURES * 40 / 256 + 0.5) - 100),
        (("uint8", 1 / 16, 0), np.minimum(np.floor(FEATURES * 160 / 256 + 0.5), 255)),
        (("int16", 1 / 256, 0), FEATURES * 10),
    ],
)
def test_the_model_gets_the_features_as_in_training(type_, right):
    given = stream(front_end(passing((1, 3, 40), *type_)), PCM)
    np.testing.assert_array_equal(given.reshape(-1, 40), right)


@pytest.mark.parametrize(("target", "suffix"), [("cortex-m4", "dsp"), ("cortex-m55", "helium")])
def test_a_core_gives_the_features_with_its_own_microkernels(target, suffix):
    samples = [[each] for each in PCM.reshape(-1, 1, 480)[::3]]
    model = assert_matches_reference(front_end(passing((1, 3, 40))), samples, target=target)
    assert sum(suffix in name for name in kernel_names(model)) >= 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sample_rate": 0}, "sample_rate is 0, and must be from 1 to"),
        ({"window_ms": 2000}, "window_ms gives 32000 samples, and must give 3 to 16384"),
        ({"hop_ms": 31}, "hop_ms gives 496 samples, and must give 1 to the window's 480"),
        ({"sample_rate": 8000}, "upper_band_limit is 7500, .* below half of sample_rate, 4000"),
        ({"upper_band_limit": 7999.9999}, "must be clearly below half of sample_rate"),
        ({"upper_band_limit": 126}, "no bin of the FFT is from 125 to 126 Hz"),
        ({"odd_smoothing": float("nan")}, "odd_smoothing is nan, and must be from 0 to 1"),
        ({"gain_bits": 14}, "gain_bits is 14, and must be from 15 to 31"),
        ({"smoothing_bits": 2}, "smoothing_bits is 2, and must be from 3 to 31"),
        ({"num_channels": 32}, r"it gives \[frames, 32\], and the model's input is int8\[1, 3, 40"),
    ],
)
def test_settings_that_the_library_cannot_take_are_refused(keys, message):
    with pytest.raises(me.Error, match=message):
        front_end(passing((1, 3, 40), "int8"), **keys)


def test_bytes_without_a_scale_are_refused():
    with pytest.raises(me.Error, match=r"uint8\[1, 40\] without a scale"):
        front_end(passing((1, 40), "uint8"))
