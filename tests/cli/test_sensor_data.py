"""WAV files, tables of sensor readings and pictures for a camera, as the commands take them."""

import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import micro_engine as me
from micro_engine import ops
from micro_engine.cli.data import Reading, read_samples
from micro_engine.graph import Sensor
from tests.support.graphs import Sketch, variable
from tests.support.pipelines import passing

PCM = np.random.default_rng(0).integers(-32768, 32768, 10).astype(np.int16)
MICROPHONE = Sensor("x", "audio", 8000)


def read(path, shape, dtype="float32", sensors=(), **how):
    info = me.TensorInfo("x", dtype, shape, 0, 0, 0)
    samples = read_samples(path, [info], Reading(**how), sensors).inputs
    return [value.ravel().tolist() for (value,) in samples]


def write_wav(path, pcm=PCM, rate=8000, channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return path


@pytest.mark.parametrize(
    "kind", ["WAV PCM_16", "WAV PCM_24", "WAV FLOAT", "WAVEX PCM_32", "RF64 DOUBLE"]
)
def test_a_wav_file_gives_its_samples_however_it_stores_them(tmp_path, kind):
    container, subtype = kind.split()
    sound = PCM if "PCM" in kind else PCM / 32768
    soundfile.write(path := tmp_path / "a.WAV", sound, 8000, subtype, format=container)
    assert read(path, (1, 5), "int16", [MICROPHONE]) == PCM.reshape(2, 5).tolist()


def test_the_end_of_a_recording_is_left_out_or_filled_with_a_note(tmp_path, capsys):
    path = write_wav(tmp_path / "a.wav")
    assert read(path, (1, 4), "int16", [MICROPHONE]) == PCM[:8].reshape(2, 4).tolist()
    assert "left out" in capsys.readouterr().err
    assert read(path, (1, 12), "int16", [MICROPHONE]) == [[*PCM, 0, 0]]
    assert "ends in silence" in capsys.readouterr().err


def test_a_model_of_raw_sound_needs_no_pipeline(tmp_path, capsys):
    assert read(write_wav(tmp_path / "a.wav"), (1, 10)) == [(PCM / 32768).tolist()]
    assert "8,000 samples a second" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("written", "sensors", "message"),
    [
        ({"rate": 44100}, [MICROPHONE], "44,100 samples a second, and the pipeline takes 8,000"),
        ({"channels": 2}, [MICROPHONE], "it has 2 channels"),
        ({"pcm": PCM[:0]}, [MICROPHONE], "no samples"),
        ({}, [], r"it is sound, and the input is int16\[1, 2, 5\]; give a --pipeline"),
        (None, [MICROPHONE], "not a readable WAV file"),
    ],
)
def test_a_wav_file_that_does_not_fit_is_refused(tmp_path, written, sensors, message):
    path = tmp_path / "a.wav"
    path.write_text("RIFF, or not") if written is None else write_wav(path, **written)
    with pytest.raises(me.Error, match=message):
        read(path, (1, 5) if sensors else (1, 2, 5), "int16", sensors)


def table(path, header, row, count=9):
    lines = [row.format(t=20 * n, x=n, y=-n, z=n / 2) for n in range(count)]
    path.write_text("\n".join([*filter(None, [header]), *lines]))
    return path


READINGS = [[n, -n, n / 2] for n in range(9)]
WINDOWS = np.reshape(READINGS[:8], (2, 12)).tolist()


@pytest.mark.parametrize(
    ("header", "row", "left_out"),
    [
        ("timestamp,ax,ay,az", "{t},{x},{y},{z}", "column 'timestamp'"),
        ("Time (s);ax;ay;az;class", "{t};{x};{y};{z};2", "column 'class'"),
        (",ax,ay,az", "{x},{x},{y},{z}", "column 1"),
        ("when,ax,ay,az,what", "2024-05-01 10:00:{t},{x},{y},{z},walking", "column 'what'"),
        ("", "{t},{x},{y},{z}", "column 1"),
        ("", "idle,{x},{y},{z}", "column 1"),
    ],
)
def test_a_long_table_is_cut_into_windows_without_its_times_and_labels(
    tmp_path, capsys, header, row, left_out
):
    assert read(table(tmp_path / "a.csv", header, row), (1, 4, 3)) == WINDOWS
    notes = capsys.readouterr().err
    assert f"{left_out} is left out" in notes and "the last 1 of 9 rows" in notes


def test_columns_are_picked_by_name_in_any_order(tmp_path):
    path = table(tmp_path / "a.csv", "logger 2\nAZ,gx,ax,note,ay\ng,dps,g,,g", "{z},7,{x},,{y}")
    assert read(path, (1, 4, 3), columns=("ax", "ay", "az")) == WINDOWS


def test_an_input_with_channels_first_or_with_one_channel_takes_a_row_for_each_time(tmp_path):
    first, _ = read(table(tmp_path / "a.csv", "", "{x},{y},{z}"), (1, 3, 4))
    assert first == np.transpose(READINGS[:4]).ravel().tolist()
    assert read(table(tmp_path / "a.csv", "", "{y}"), (1, 9, 1)) == [[-n for n in range(9)]]


@pytest.mark.parametrize(
    ("header", "row", "columns", "message"),
    [
        ("ax,ay,az", "{x},{y},{z}", "ax ay acc_z", "no column 'acc_z'; the nearest is 'az'"),
        ("ax,ay,ay", "{x},{y},{z}", "ax ay", "2 columns are named 'ay'"),
        ("", "{x},{y},{z}", "ax", "needs a header"),
        ("ax,ay,az", "{x},{y}", "ax ay az", "line 2 has no value in column 3"),
        ("ax,ay,az,gx,gy", "{x},{y},{z},0,0", "", "9 rows of 5 values.*--columns"),
        ("", "{y},{x},{y},{z},1", "", "9 rows of 5 values"),
        ("ax,ay,az", "{x},n/a,{z}", "", "line 2: 'n/a' is not a number"),
    ],
)
def test_doubtful_columns_are_refused(tmp_path, header, row, columns, message):
    with pytest.raises(me.Error, match=message):
        read(table(tmp_path / "a.csv", header, row), (1, 4, 3), columns=tuple(columns.split()))


def test_nan_and_infinity_get_a_note_with_their_place(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n\n3,NaN\n-inf,4\n")
    read(tmp_path, (1, 2))
    assert "a.csv: line 4 holds NaN or an infinity, as do 1 more" in capsys.readouterr().err
    np.save(tmp_path / "b.npy", np.array([[0, 0], [0, np.inf]]))
    read(tmp_path / "b.npy", (1, 2))
    assert "sample 1 holds NaN or an infinity;" in capsys.readouterr().err


def test_a_picture_of_any_size_becomes_the_cameras_frame(tmp_path, capsys):
    image = Image.new("RGB", (90, 20), "blue")
    image.paste("red", (10, 0, 80, 20))
    image.save(path := tmp_path / "a.png")
    camera = Sensor("x", "frame", format="rgb565_swapped")
    assert read(path, (1, 2, 4, 2), "uint8", [camera]) == [[0xF8, 0x00] * 8]
    assert "scaled and cropped to fill the 4 by 2 frame" in capsys.readouterr().err


WINDOW = '[[before]]\nstep = "window"\nhop = 1\nsample_rate = 4\n'


@pytest.fixture
def summing(command):
    """`model.json` sums three readings, and the folder `logs` has two recordings."""
    sketch = Sketch()
    sketch.add(ops.Reduce("sum", (1,)), variable((1, 3, 1), "float32"))
    me.dump(sketch.graph(), "model.json")
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("t,g\n0,0\n1,3\n2,3\n3,3\n4,4\n")
    Path("logs/b.csv").write_text("t,g\n0,4\n1,0\n")


def test_run_gives_the_time_of_each_detection_and_starts_each_recording_afresh(command, summing):
    trigger = '[[after]]\nstep = "trigger"\ncutoff = 5\nrest_ms = 500\nlabel = "shake\\u001b"'
    Path("p.toml").write_text(WINDOW + trigger)
    printed = command("run model.json --pipeline p.toml --input logs --output out.npz")
    assert printed.splitlines()[:3] == [
        "a.csv: shake\\x1b detected at 0.50 s",
        "a.csv: shake\\x1b detected at 1.00 s",
        "b.csv: no detection in 0.50 s",
    ]
    assert np.load("out.npz")["output_1"].ravel().tolist() == [0, 0, 1, 0, 1, 0, 0]


def edges(graph):
    return [tensor.type for _, tensor in (*graph.inputs, *graph.outputs)]


def test_quantize_calibrates_through_the_pipeline(command, summing):
    Path("p.toml").write_text(WINDOW + '[[before]]\nstep = "normalize"\nstd = 0.5')
    printed = command(
        "quantize model.json --pipeline p.toml --calibration logs --io int8 -o q.json"
    )
    assert "7 samples" in printed and "give --pipeline p.toml with it" in printed
    windows = 2 * np.float32(
        [[0, 0, 0], [0, 0, 3], [0, 3, 3], [3, 3, 3], [3, 3, 4], [0, 0, 4], [0, 4, 0]]
    )
    right = me.quantize("model.json", windows[..., None], io="int8")
    assert edges(me.load("q.json")) == edges(right)
    readings = np.float32([0, 3, 3, 3, 4]).reshape(-1, 1, 1)
    through = me.quantize("model.json", readings, io="int8", pipeline="p.toml")
    assert edges(through) == edges(me.quantize("model.json", windows[:5, :, None], io="int8"))


def test_run_names_the_best_classes(command):
    me.dump(passing((1, 3)), "model.json")
    Path("p.toml").write_text('[[after]]\nstep = "top_k"\nk = 2\nlabels = ["cat", "dog", "eel"]')
    Path("a.csv").write_text("0.1,0.2,0.7\n0.5,0.25,0\n")
    printed = command("run model.json --pipeline p.toml --input a.csv")
    assert printed == "sample 0: eel 0.7, dog 0.2\nsample 1: cat 0.5, dog 0.25\n"
    assert "a boxes step" in command("run model.json --pipeline p.toml -i a.csv --draw b.png", 2)
