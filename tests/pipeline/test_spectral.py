"""The steps `spectrogram`, `log_mel` and `mfcc`, held to recordings of the libraries."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from tests.pipeline.recordings.spectral_cases import CASES, sound, streamed
from tests.support.pipelines import passing, stream, with_steps

STREAMS = [name for name, case in CASES.items() if case.stream]
# In these, a frame's features depend on the greatest energy of all frames.
OF_ALL_FRAMES = [
    *(name for name in STREAMS if name.startswith("librosa mfcc")),
    *("librosa log_mel", "librosa log_mel, from the greatest"),
    *("torchaudio log_mel, Slaney's", "torchaudio mfcc"),
]


@cache
def recordings():
    return dict(np.load(Path(__file__).with_name("recordings") / "spectral.npz"))


def step_of(name, **keys):
    case = CASES[name]
    return {"step": case.step, "like": case.like, **case.keys, **keys}


def assert_close(given, right):
    """The libraries compute in float32 too, and a logarithm magnifies small errors."""
    np.testing.assert_allclose(given, right, rtol=1e-4, atol=5e-5 * np.abs(right).max())


@pytest.mark.parametrize("name", CASES)
def test_a_clip_gives_what_the_library_does(name):
    right, samples = recordings()[f"{name}: clip"], CASES[name].samples
    right = right if CASES[name].like == "tensorflow" else right.T
    graph = with_steps(passing((1, *right.shape)), step_of(name, samples=samples))
    assert not graph.states
    assert_close(stream(graph, sound(samples))[0, 0], right)


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_ends_with_what_the_library_gives_for_all_of_it(name):
    right = recordings()[f"{name}: stream"]
    step = step_of(name, frames_per_run=1, layout="frames_first")
    graph = with_steps(passing(right.shape), step)
    assert_close(stream(graph, streamed(CASES[name])[0])[-1], right)


@pytest.mark.parametrize("name", [name for name in STREAMS if name not in OF_ALL_FRAMES])
def test_a_model_of_one_frame_gets_each_in_turn(name):
    right = recordings()[f"{name}: stream"]
    graph = with_steps(passing((1, right.shape[1])), step_of(name))
    assert_close(stream(graph, streamed(CASES[name])[0])[:, 0], right)


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("librosa log_mel, from the greatest", "host", {"debug": True}),
        ("librosa spectrogram, a short window and reflection", "host", {"optimize": "ram"}),
        ("torchaudio mfcc", "cortex-m4", {"aligned_access": True, "updatable": True}),
        ("tensorflow mfcc", "cortex-m55", {}),
    ],
)
def test_the_compiled_step_gives_what_the_library_does(name, target, options):
    right, samples = recordings()[f"{name}: clip"], CASES[name].samples
    pipeline = {"before": [step_of(name, samples=samples, layout="frames_first")]}
    model = me.compile(passing(right.shape), target=target, pipeline=pipeline, **options)
    with me.Engine(model) as engine:
        assert_close(engine(sound(samples)[None]), right)


@pytest.mark.parametrize("name", ["tensorflow mfcc", "librosa log_mel", "torchaudio log_mel"])
def test_a_run_transforms_only_its_new_frames(name):
    features = recordings()[f"{name}: clip"].shape[1]
    step = step_of(name, frames_per_run=2, layout="frames_first")
    graph = with_steps(passing((30, features)), step)
    (transform,) = (node for node in graph.nodes if isinstance(node.op, ops.RealFft))
    assert transform.output.shape[0] == 2


def test_a_quantised_input_gets_the_nearest_steps():
    right = recordings()["tensorflow log_mel: clip"]
    model = passing(right.shape, "int8", scale=0.08, zero_point=60)
    graph = with_steps(model, step_of("tensorflow log_mel", samples=700))
    assert np.abs(stream(graph, sound(700))[0] - (right / 0.08 + 60)).max() < 0.51


TENSORFLOW = {"like": "tensorflow", "frame_length": 64, "frame_step": 32}
LIBROSA, TORCHAUDIO = {"like": "librosa"}, {"like": "torchaudio"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"like": "tensorflow"}, "needs the key 'frame_length'"),
        (TENSORFLOW | {"n_fft": 64}, "no key 'n_fft'"),
        (TENSORFLOW | {"frame_length": 10**12}, "frame_length is .*, and must be from 1 to 16384"),
        (TENSORFLOW | {"frame_step": 0}, "frame_step is 0"),
        (TENSORFLOW | {"fft_length": -4}, "fft_length is -4"),
        (TENSORFLOW | {"sample_rate": math.nan}, "sample_rate is nan"),
        (TENSORFLOW | {"upper_edge_hertz": 7600}, "upper_edge_hertz is 7600.0, .* to 4000"),
        (TENSORFLOW | {"lower_edge_hertz": 3800}, "above lower_edge_hertz"),
        (TENSORFLOW | {"num_mel_bins": 10**9}, "num_mel_bins .* to 1024"),
        (TENSORFLOW | {"num_mfccs": 21}, "num_mfccs is 21, and must be from 1 to 20"),
        (TENSORFLOW | {"log_offset": -1}, "log_offset is -1"),
        (TENSORFLOW | {"power": 0}, "power is 0"),
        (TENSORFLOW | {"window_fn": [1, 2]}, "window_fn has 2 weights, for a window of 64"),
        (TENSORFLOW | {"window_fn": [math.inf] * 64}, "window_fn must have weights within"),
        (LIBROSA | {"win_length": 4096}, "win_length is 4096, and must be from 1 to 2048"),
        (LIBROSA | {"window": "kaiser"}, "'kaiser' is not 'hann' or"),
        (LIBROSA | {"pad_mode": "wrap"}, "pad_mode: 'wrap' is not"),
        (LIBROSA | {"amin": 0}, "amin is 0"),
        (LIBROSA | {"top_db": -1}, "top_db is -1"),
        (LIBROSA | {"ref": "median"}, "ref: 'median' is not"),
        (LIBROSA | {"mel_norm": 3}, "mel_norm is 3"),
        (LIBROSA | {"dct_type": 4}, "dct_type is 4"),
        (LIBROSA | {"lifter": -1}, "lifter is -1"),
        (LIBROSA | {"log_offset": 1, "top_db": 60}, "top_db has no effect with log_offset"),
        (TORCHAUDIO | {"pad": -1}, "pad is -1"),
        (TORCHAUDIO | {"onesided": False}, "onesided: False is not True"),
        (TORCHAUDIO | {"wkwargs": {"beta": 3}}, "wkwargs: .* 'beta'"),
        (TORCHAUDIO | {"melkwargs": {"n_mel": 40}}, "melkwargs: it has no key 'n_mel'.*'n_mels'"),
        (TORCHAUDIO | {"melkwargs": {"n_fft": 0}}, "n_fft is 0"),
        (TORCHAUDIO | {"melkwargs": {"n_mels": 64}, "n_mels": 80}, "n_mels has another value"),
        (TORCHAUDIO | {"log_mels": True, "top_db": 60}, "top_db has no effect"),
    ],
)
def test_a_wrong_key_is_named(keys, message):
    with pytest.raises(me.Error, match=message):
        with_steps(passing((1, 13)), {"step": "mfcc", **keys})


def test_the_keys_of_melkwargs_may_stand_beside_it():
    name = "torchaudio mfcc, with melkwargs"
    step, right = step_of(name, samples=300), recordings()[f"{name}: clip"].T
    nested = step.pop("melkwargs")
    step |= {"mel_norm" if key == "norm" else key: value for key, value in nested.items()}
    assert_close(stream(with_steps(passing(right.shape), step), sound(300))[0], right)
