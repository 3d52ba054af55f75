"""TFLite Micro's Signal operators, held to its own kernels; and unsigned tensors."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.tflite.case import load
from tests.support.families.microfrontend import awkward_rows, loud_rows, of_any_size
from tests.support.graphs import assert_matches_reference, assert_same, random_values
from tests.support.oracles import tflite_micro
from tests.support.tflite_files import TfliteFile

TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}
SUBTRACTION = {
    **{"num_channels": 7, "smoothing": 409, "one_minus_smoothing": 15975, "smoothing_bits": 10},
    **{"alternate_smoothing": 983, "alternate_one_minus_smoothing": 15401, "clamping": False},
    **{"min_signal_remaining": 819, "spectral_subtraction_bits": 14},
}


class SignalFile(TfliteFile):
    """Its inputs and outputs are signed, with a CAST where an operator needs a uint32."""

    def signal(self, name, inputs, *outputs, **options):
        """Each of `outputs` is a shape and a type."""
        made = [self.tensor(*each) for each in outputs]
        operator = self.operator("CUSTOM", inputs, made, custom=f"Signal{name}")
        operator.customOptions = list(flexbuffers.Dumps(options))
        return made

    def cast(self, source, dtype):
        made = self.tensor(self.subgraph.tensors[source].shape, dtype)
        self.operator("CAST", [source], [made])
        return made

    def unsigned_input(self, count):
        return self.cast(self.input((count,), "int32"), "uint32")

    def give(self, *tensors, dtype=None):
        self.subgraph.outputs += [self.cast(each, dtype) if dtype else each for each in tensors]
        return self


def both(file, *streams):
    """Our outputs and TFLite Micro's, for each run. A stream has one input's value in each."""
    samples = [[np.array(each) for each in sample] for sample in zip(*streams, strict=True)]
    theirs = tflite_micro(file.bytes(), samples, len(file.subgraph.outputs))
    evaluate = Evaluator(load(file))
    return [(evaluate(*sample), right) for sample, right in zip(samples, theirs, strict=True)]


def assert_agree(file, *streams):
    for ours, theirs in both(file, *streams):
        for given, right in zip(ours, theirs, strict=True):
            assert_same(given, right)


def single(name, source, *outputs, constants=(), **options):
    file = SignalFile()
    inputs = [file.input(*source), *map(file.constant, constants)]
    return file.give(*file.signal(name, inputs, *outputs, **options))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shift", [0, 12, 15])
def test_a_window_saturates(rng, shift):
    frames, window = ((2, 3, 10), "int16"), random_values(rng, "int16", (10,))
    file = single("Window", frames, frames, constants=[window], shift=shift)
    assert_agree(file, random_values(rng, "int16", (2, 2, 3, 10)))


def test_scaling_treats_silence_and_the_lowest_sample_as_tflite_micro_does(rng):
    file = single("FftAutoScale", ((6,), "int16"), ((6,), "int16"), ((), "int32"))
    around = rng.choice(np.array([-32768, -300, -40, -5, 0, 2, 70], np.int16), (200, 6))
    assert_agree(file, [*awkward_rows(rng, 6), *around])


@pytest.mark.parametrize("dtype", ["int16", "int32"])
@pytest.mark.parametrize("length", [4, 6, 10, 64, 90, 400, 480, 512, 2048])
def test_a_fixed_point_fft_and_its_inverse_round_and_wrap_as_kissfft_does(rng, dtype, length):
    samples, bins = ((5, length - 1), dtype), ((5, length + 2), dtype)
    options = {"T": TYPE_CODES[dtype], "fft_length": length}
    assert_agree(single("Rfft", samples, bins, **options), [loud_rows(rng, dtype, length - 1)])
    inverse = single("Irfft", bins, ((5, length), dtype), **options)
    assert_agree(inverse, [loud_rows(rng, dtype, length + 2)])


@pytest.mark.parametrize(("name", "inputs", "outputs"), [("Rfft", 50, 66), ("Irfft", 66, 64)])
def test_a_float_fft_has_tflite_micros_scale(rng, name, inputs, outputs):
    file = single(name, ((2, inputs), "float32"), ((2, outputs), "float32"), T=0, fft_length=64)
    assert_agree(file, random_values(rng, "float32", (1, 2, inputs)))


@pytest.mark.parametrize(("start", "end"), [(0, 9), (2, 7)])
def test_an_energy_is_unsigned_and_zero_outside_its_range(rng, start, end):
    file, parts = SignalFile(), random_values(rng, "int16", (1, 18))
    parts[0, 4:6] = -32768
    source = [file.input((18,), "int16")]
    made = file.signal("Energy", source, ((9,), "uint32"), start_index=start, end_index=end)
    [([ours], [theirs])] = both(file.give(*made, dtype="float32"), parts)
    np.testing.assert_array_equal(ours, np.pad(theirs[start:end], (start, 9 - end)))
    assert ours[2] == 2**31


def filter_bank(weights, firsts=(0, 2, 3, 8), places=(0, 4, 4, 8), widths=(4, 4, 0, 4), bins=12):
    """With the square root after it, since TFLite Micro cannot CAST a uint64."""
    file = SignalFile()
    lists = [file.constant(np.array(each, np.int16)) for each in (*weights, firsts, places, widths)]
    inputs = [file.unsigned_input(bins), *lists]
    sums = file.signal("FilterBank", inputs, ((3,), "uint64"), num_channels=3)
    roots = file.signal("FilterBankSquareRoot", [*sums, file.input((), "int32")], ((3,), "uint32"))
    return file.give(*roots, dtype="int32")


@pytest.mark.parametrize("least", [0, -16384])
def test_a_filter_bank_sums_in_64_bits_and_its_root_is_rounded(rng, least):
    energies = of_any_size(rng, "int32", (60, 12)).view(np.uint32) >> np.arange(60)[:, None] // 2
    file = filter_bank(rng.integers(least, 16384, (2, 12)))
    assert_agree(file, energies.astype(np.int32), rng.integers(4, size=60, dtype=np.int32))


def test_a_root_saturates_at_16_bits_and_at_32():
    weights = np.zeros((2, 12))
    weights[1, [0, 4]] = 1, -1  # the first band is one energy, and the second wraps below 0
    energies = np.zeros((4, 12), np.int32)
    energies[:, 0], energies[:, 2] = [-1, -65535, -65536, 2], [1, 2, 0, -1]
    assert_agree(filter_bank(weights), energies, np.zeros(4, np.int32))


@pytest.mark.parametrize(
    "changes", [{}, {"clamping": True}, {"smoothing_bits": 0, "spectral_subtraction_bits": 9}]
)
def test_spectral_subtraction_follows_the_noise_from_run_to_run(rng, changes):
    file, bands = SignalFile(), ((7,), "uint32")
    name, options = "FilterBankSpectralSubtraction", SUBTRACTION | changes
    made = file.signal(name, [file.unsigned_input(7)], bands, bands, **options)
    assert_agree(file.give(*made, dtype="int32"), of_any_size(rng, "int32", (30, 7)))


@pytest.mark.parametrize("shift", [0, 6, 33])
def test_pcan_takes_any_noise_and_gains(rng, shift):
    file, gains = SignalFile(), random_values(rng, "int16", (125,))
    inputs = [file.unsigned_input(900), file.unsigned_input(900), file.constant(gains)]
    made = file.signal("PCAN", inputs, ((900,), "uint32"), snr_shift=shift)
    assert_agree(file.give(*made, dtype="int32"), *of_any_size(rng, "int32", (2, 1, 900)))


@pytest.mark.parametrize(("scale", "bits"), [(64, 3), (1600, 0), (65536, 0)])
def test_a_logarithm_rounds_and_saturates_as_tflite_micros_does(rng, scale, bits):
    file, options = SignalFile(), {"output_scale": scale, "input_correction_bits": bits}
    made = file.signal("FilterBankLog", [file.unsigned_input(3000)], ((3000,), "int16"), **options)
    assert_agree(file.give(*made), of_any_size(rng, "int32", (1, 3000)))


@pytest.mark.parametrize("length", [0, 3, 11])
def test_a_delay_starts_with_zeros(rng, length):
    file = single("Delay", ((2, 4), "int16"), ((2, 4), "int16"), delay_length=length)
    assert_agree(file, random_values(rng, "int16", (6, 2, 4)))


def assert_agree_where_valid(file, stream):
    runs = both(file, stream)
    assert [bool(ours[1]) for ours, _ in runs] == [bool(theirs[1]) for _, theirs in runs]
    valid = [(ours[0], theirs[0]) for ours, theirs in runs if theirs[1]]
    assert len(valid) > 1
    for given, right in valid:
        assert_same(given, right)


def framer(size=7, step=3, frames=2, prefill=False):
    outputs = ((2, frames, size), "int16"), ((), "bool")
    options = {"frame_size": size, "frame_step": step, "prefill": prefill}
    return single("Framer", ((2, frames * max(step, 1)), "int16"), *outputs, **options)


@pytest.mark.parametrize("prefill", [False, True])
@pytest.mark.parametrize(("size", "step", "frames"), [(4, 4, 1), (7, 3, 1), (8, 2, 2), (7, 3, 4)])
def test_a_framer_is_valid_once_it_is_full(rng, size, step, frames, prefill):
    stream = random_values(rng, "int16", (7, 2, frames * step))
    assert_agree_where_valid(framer(size, step, frames, prefill), stream)


def stacker(left=2, right=1, step=2):
    outputs = ((3 * (left + right + 1),), "int16"), ((), "bool")
    options = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
    return single("Stacker", ((3,), "int16"), *outputs, num_channels=3, **options)


@pytest.mark.parametrize("sizes", [(0, 0, 1), (3, 0, 1), (0, 2, 3), (2, 1, 2), (1, 0, 2)])
def test_a_stacker_repeats_its_first_frame_and_steps(rng, sizes):
    assert_agree_where_valid(stacker(*sizes), random_values(rng, "int16", (10, 3)))


def overlap_add(dtype="int16", frames=3, step=2):
    shapes = ((2, frames, 7), dtype), ((2, frames * step), dtype)
    return single("OverlapAdd", *shapes, T=TYPE_CODES[dtype], frame_step=step)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize(("frames", "step"), [(1, 4), (3, 2), (2, 7)])
def test_overlapping_frames_add_up_in_order(rng, dtype, frames, step):
    assert_agree(overlap_add(dtype, frames, step), random_values(rng, dtype, (5, 2, frames, 7)))


@pytest.mark.parametrize("write", [framer, stacker, overlap_add])
def test_compiled_buffers_keep_their_state(rng, write):
    graph = load(write())
    shape = graph.inputs[0].tensor.shape
    assert_matches_reference(graph, [[random_values(rng, "int16", shape)] for _ in range(3)])


def test_casts_and_moves_keep_a_uint32_unsigned():
    file, values = SignalFile(), np.array([0, 7, 2**31, 2**32 - 256], np.uint32)
    joined, parts = file.tensor((8,), "uint32"), [file.cast(file.input((4,), "float32"), "uint32")]
    file.operator(
        "CONCATENATION", [*parts, file.constant(values)], [joined], "ConcatenationOptions"
    )
    dtypes = "float32", "int64", "int32", "int16"
    for dtype in dtypes:
        file.give(joined, dtype=dtype)
    for given, dtype in zip(Evaluator(load(file))(values.astype(np.float32)), dtypes, strict=True):
        np.testing.assert_array_equal(given, np.tile(values, 2).astype(dtype))


def on_unsigned(kind, operands, dtype):
    file = SignalFile()
    file.operator(kind, [file.unsigned_input(4)] * operands, [file.output((4,), dtype)])
    return file


def fft(length):
    return single("Rfft", ((4,), "int16"), ((length + 2,), "int16"), T=7, fft_length=length)


SAMPLES = (4,), "int16"
REFUSED = {
    "LESS on uint32": lambda: on_unsigned("LESS", 2, "bool"),
    "SQUEEZE on uint32": lambda: on_unsigned("SQUEEZE", 1, "int32"),
    "is uint32, which no input or output can be": lambda: on_unsigned("SQUEEZE", 1, "uint32"),
    r"takes \(int16\) to \(uint32\), and the file has \(int16\) to \(int32\)": lambda: single(
        "Energy", SAMPLES, ((2,), "int32"), start_index=0, end_index=2
    ),
    "needs the option 'delay_length'": lambda: single("Delay", SAMPLES, SAMPLES),
    "its delay_length is -1": lambda: single("Delay", SAMPLES, SAMPLES, delay_length=-1),
    "limit": lambda: single("Delay", SAMPLES, SAMPLES, delay_length=1 << 40),
    "without a prime factor above 5": lambda: fft(28),
    "its fft_length is 9, and must be even": lambda: fft(9),
    "run 3 is beyond the 10 bins": lambda: filter_bank(np.ones((2, 12)), bins=10),
    "run 3 of its bins has weights that are not in": lambda: filter_bank(np.ones((2, 11))),
    "add up to more than int16": lambda: filter_bank(np.full((2, 12), 20000)),
    "its frame_step is 0": lambda: framer(step=0),
    "it cannot step by 5": lambda: stacker(step=5),
    "it adds 300 frames in a run": lambda: overlap_add(frames=300),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_that_cannot_be_right_is_refused(message):
    with pytest.raises(me.Error, match=message):
        load(REFUSED[message]())
