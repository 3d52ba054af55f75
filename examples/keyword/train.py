"""Trains the keyword spotter on synthetic speech, and writes its files beside this script.

It needs TensorFlow, SciPy and the program espeak-ng: python examples/keyword/train.py
"""

import io
import subprocess
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import numpy.typing as npt
import soundfile
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

import micro_engine as me

Array = npt.NDArray[Any]

HERE = Path(__file__).parent
PIPELINE = HERE / "keyword.toml"
RATE, RUN = 16_000, 1280  # samples a second, and in a run
FRAMES, FRAMES_PER_RUN, CHANNELS = 68, 4, 40

KEYWORD = "micro engine"
NEAR_MISSES = (
    "micro, engine, microphone, microwave, microscope, fire engine, search engine, my engine, "
    "micro energy, macro region, migraine, my crow, imagine, engineer, micro edge, retro engine"
)
WORDS = (
    "turn on off the light door open close please what time is it play some music stop start "
    "weather today tomorrow kitchen window yes no left right up down one two three four five six "
    "seven eight nine zero hello good morning night call mother coffee machine again never garden "
    "yellow mirror orange minute jungle metro agent margin origin maybe make many medicine"
)
ACCENTS = "en-gb en-us en-gb-scotland en-gb-x-gbclan en-gb-x-rp en-gb-x-gbcwmd en-029 en-us-nyc"
TRAINING_VOICES = (
    "m1 m2 m3 m4 m5 m6 f1 f2 f3 f4 klatt klatt2 klatt3 klatt4 adam Alex Alicia Andy Annie aunty "
    "belinda boris david Denis ed Gene grandma grandpa Jacky john Lee linda max Michael paul rob"
)
HELD_OUT_VOICES = "m7 m8 f5 Andrea benjamin caleb Hugo norbert steph travis"


class Recording(NamedTuple):
    pcm: Array
    keyword_ends: list[int]  # in samples


def speak(rng: np.random.Generator, text: str, voices: str) -> Array:
    """At any pace and pitch, without silence around it, and with a peak of 1."""
    voice = f"{rng.choice(ACCENTS.split())}+{rng.choice(voices.split())}"
    manner = f"-s{rng.integers(135, 200)}", f"-p{rng.integers(20, 80)}"
    wav = subprocess.check_output(["espeak-ng", "--stdout", f"-v{voice}", *manner, text])
    sound, rate = soundfile.read(io.BytesIO(wav))
    sound = signal.resample_poly(sound, RATE, rate) / np.abs(sound).max()
    first, *_, last = np.flatnonzero(np.abs(sound) > 0.02)
    return np.asarray(sound[first:last])


def record(rng: np.random.Generator, texts: list[str], voices: str) -> Recording:
    """The texts with pauses between them, in a room with echoes and noise."""
    parts, ends = [], []
    for text in texts:
        parts += [np.zeros(rng.integers(RATE // 4, RATE)), speak(rng, text, voices)]
        ends += [sum(map(len, parts))] * (text == KEYWORD)
    dry = np.concatenate([*parts, np.zeros(RATE)])
    echoes = rng.normal(0, rng.uniform(0, 0.03), 3000) * np.exp(-np.arange(3000) / 500)
    wet = dry + signal.fftconvolve(dry, echoes)[: len(dry)]
    noise = signal.lfilter([1], [1, -rng.uniform(0, 0.95)], rng.normal(size=len(dry)))
    mixed = wet + noise / noise.std() * 10 ** rng.uniform(-3, -1.5)
    pcm = mixed / np.abs(mixed).max() * 10 ** rng.uniform(3.3, 4.4)
    return Recording(pcm[: len(pcm) // RUN * RUN].astype(np.int16), ends)


def recordings(rng: np.random.Generator, count: int, voices: str) -> list[Recording]:
    """Each has the keyword twice, among near misses and other words."""
    made = []
    for _ in range(count):
        others = [" ".join(rng.choice(WORDS.split(), rng.integers(1, 6))) for _ in range(2)]
        texts = [KEYWORD, KEYWORD, *rng.choice(NEAR_MISSES.split(", "), 2), *others]
        made.append(record(rng, list(rng.permutation(texts)), voices))
    return made


def run_all(engine: me.Engine, pcm: Array) -> Array:
    """The last output of each run."""
    engine.reset_state()
    results = (engine(samples) for samples in pcm.reshape(-1, 1, RUN))
    return np.concatenate([each[-1] if isinstance(each, tuple) else each for each in results])


def windows(data: list[Recording]) -> tuple[Array, Array]:
    """The model's inputs, made by the very C that will run on the chip, and their targets.

    A window is a positive just after the keyword. Those around that moment are left out.
    """
    shape = 1, FRAMES_PER_RUN, CHANNELS
    builder = me.GraphBuilder("features", shape, "float32").add_op("same", "Reshape", shape=shape)
    graph = builder.set_inputs(["Input"]).set_output("same").build()
    before = tomllib.loads(PIPELINE.read_text())["before"]
    inputs, targets = [], []
    with me.Engine(me.compile(graph, pipeline={"before": before})) as engine:
        for pcm, ends in data:
            frames = np.pad(run_all(engine, pcm).reshape(-1, CHANNELS), ((FRAMES, 0), (0, 0)))
            each = sliding_window_view(frames, FRAMES, 0)[::FRAMES_PER_RUN].mT
            since = (np.arange(len(each))[:, None] * RUN - ends) / RATE
            is_positive = ((since >= 0) & (since < 0.32)).any(1)
            is_clear = is_positive | ~((since > -0.12) & (since < 0.6)).any(1)
            inputs.append(each[is_clear].astype(np.float16))
            targets.append(is_positive[is_clear])
    return np.concatenate(inputs), np.concatenate(targets)


def train(inputs: Array, targets: Array) -> keras.Model:
    """Convolutions along time without padding, so that --streaming gives the same scores."""
    keras.utils.set_random_seed(0)
    layers: list[keras.Layer] = [keras.Input((FRAMES, 1, CHANNELS))]
    for taps, stride in ((6, 2), (4, 2), (5, 1), (5, 1)):
        convolution = keras.layers.Conv2D(24, (taps, 1), (stride, 1), use_bias=False)
        layers += [convolution, keras.layers.BatchNormalization(), keras.layers.ReLU()]
    layers += [keras.layers.Flatten(), keras.layers.Dropout(0.2)]
    model = keras.Sequential([*layers, keras.layers.Dense(1, "sigmoid")])
    epochs, batch = 8, 128
    rate = keras.optimizers.schedules.CosineDecay(3e-3, epochs * len(inputs) // batch)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), "binary_crossentropy")
    model.fit(inputs[:, :, None], targets, batch, epochs, verbose=2)
    return model


def to_tflite(model: keras.Model, calibration: Array) -> bytes:
    fixed = keras.Sequential([keras.Input(model.input_shape[1:], batch_size=1, name="mel"), model])
    converter = tf.lite.TFLiteConverter.from_keras_model(fixed)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([each[None]] for each in calibration)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


def report(data: list[Recording]) -> None:
    """A detection counts if it comes within half a second of the keyword's end."""
    found = false = 0
    with me.Engine(me.compile(HERE / "keyword.tflite", pipeline=PIPELINE)) as engine:
        for pcm, ends in data:
            is_near = abs(np.flatnonzero(run_all(engine, pcm))[:, None] * RUN - ends) < RATE / 2
            found, false = found + is_near.any(0).sum(), false + (~is_near.any(1)).sum()
    minutes = sum(len(each.pcm) for each in data) / RATE / 60
    print(f"found {found} of {2 * len(data)}, with {false} false alarms in {minutes:.1f} minutes")


def main() -> None:
    rng = np.random.default_rng(0)
    inputs, targets = windows(recordings(rng, 500, TRAINING_VOICES))
    calibration = inputs[::97, :, None].astype(np.float32)
    (HERE / "keyword.tflite").write_bytes(to_tflite(train(inputs, targets), calibration))
    report(recordings(rng, 100, HELD_OUT_VOICES))
    speech = record(rng, ["open the window", KEYWORD, "microphone"], HELD_OUT_VOICES)
    soundfile.write(HERE / "speech.wav", speech.pcm, RATE)
    print(f"in speech.wav the keyword ends at {speech.keyword_ends[0] / RATE:.2f} s")


if __name__ == "__main__":
    main()
