"""Records what TFLite Micro's microfrontend gives under several settings, in microfrontend.npz.

    python tests/pipeline/recorded/microfrontend.py TFLITE_MICRO KISSFFT

The arguments are a checkout of tensorflow/tflite-micro, and one of mborgerding/kissfft at v130 with
that project's third_party/kissfft/kissfft.patch applied. It needs gcc and g++. The tables
depend on the C library: the recording was made with glibc 2.36.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DEFAULTS = {
    **{"sample_rate": 16000, "window_ms": 30, "hop_ms": 10, "num_channels": 40},
    **{"lower_band_limit": 125, "upper_band_limit": 7500, "smoothing_bits": 10},
    **{"even_smoothing": 0.025, "odd_smoothing": 0.06, "min_signal_remaining": 0.05},
    **{"enable_pcan": True, "pcan_strength": 0.95, "pcan_offset": 80, "gain_bits": 21},
    **{"enable_log": True, "scale_shift": 6},
}
SETTINGS = [
    {},
    {"hop_ms": 20},
    {"enable_pcan": False, "scale_shift": 11},  # fine enough to show the last bit of a weight
    {"window_ms": 25, "num_channels": 32, "enable_pcan": False},
    {"window_ms": 40, "hop_ms": 40, "num_channels": 13, "lower_band_limit": 0, "scale_shift": 11},
    {"sample_rate": 8000, "upper_band_limit": 3800.5, "num_channels": 80, "enable_log": False},
    {"sample_rate": 22050, "num_channels": 21, "smoothing_bits": 14, "gain_bits": 24},
    {"sample_rate": 1000, "window_ms": 25, "hop_ms": 21, "num_channels": 2}
    | {"lower_band_limit": 8, "upper_band_limit": 450},
    {"even_smoothing": 1, "odd_smoothing": 0.3, "min_signal_remaining": 0.5}
    | {"pcan_strength": 0.5, "pcan_offset": 0},
]

_MAIN = """
#include "tensorflow/lite/experimental/microfrontend/lib/frontend_util.h"
int features(const double *s, const int16_t *pcm, size_t left, uint16_t *out) {
    const struct FrontendConfig config = {
        {s[1], s[2]}, {s[3], s[5], s[4]}, {s[6], s[7], s[8], s[9]},
        {s[10], s[11], s[12], s[13]}, {s[14], s[15]}};
    struct FrontendState state;
    int count = 0;
    if (!FrontendPopulateState(&config, &state, s[0])) return -1;
    for (size_t read; left > 0; pcm += read, left -= read) {
        const struct FrontendOutput frame = FrontendProcessSamples(&state, pcm, left, &read);
        for (size_t i = 0; i < frame.size; i++) out[count++] = frame.values[i];
    }
    FrontendFreeStateContents(&state);
    return count;
}
"""


def build(tflite_micro, kissfft, folder):
    sources = Path(tflite_micro, "tensorflow/lite/experimental/microfrontend/lib").glob("*.c*")
    sources = [each for each in sources if not any(map(each.name.count, ("_io", "_test", "_m")))]
    Path(folder, "main.c").write_text(_MAIN)
    flags = ["-O1", "-shared", "-fPIC", f"-I{tflite_micro}", f"-I{kissfft}", "-o", f"{folder}/f.so"]
    subprocess.run(["gcc", *flags, f"{folder}/main.c", *sources, "-lm", "-lstdc++"], check=True)
    return ctypes.CDLL(f"{folder}/f.so")


def features(library, settings, pcm):
    """[frames, channels] of a stream that silence precedes, or None if the settings are refused."""
    settings = DEFAULTS | settings
    window, hop = (
        settings[key] * settings["sample_rate"] // 1000 for key in ("window_ms", "hop_ms")
    )
    pcm = np.pad(pcm, (window - hop, 0))
    out = np.zeros(len(pcm) // hop * settings["num_channels"], np.uint16)
    values = np.array(list(settings.values()), np.float64)
    count = library.features(values.ctypes, pcm.ctypes, ctypes.c_size_t(len(pcm)), out.ctypes)
    return None if count < 0 else out[:count].reshape(-1, settings["num_channels"])


def signal():
    """A rising tone in noise, which swells from a few steps until it clips, and then stops."""
    time, rng = np.arange(4800), np.random.default_rng(0)
    sound = (np.sin(time**2 / 5000) + rng.normal(0, 0.3, 4800)) * 2 ** (time / 220)
    return (np.clip(sound, -32768, 32767) * (time < 4100)).astype(np.int16)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        built, samples = build(*sys.argv[1:], temporary), signal()
        recorded = {json.dumps(each): features(built, each, samples) for each in SETTINGS}
    np.savez_compressed(Path(__file__).with_suffix(".npz"), pcm=samples, **recorded)
