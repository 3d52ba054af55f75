import io
import zipfile

import numpy as np
import pytest
from PIL import Image

import micro_engine as me
from micro_engine.cli import array_files
from micro_engine.cli.data import Reading, read_samples
from micro_engine.runners.values import dequantize, quantize
from tests.support.samples import classifier


def info(shape=(1, 3), dtype="float32", scale=0.0, zero_point=0):
    return me.TensorInfo("x", dtype, shape, 0, scale, zero_point)


FLOAT, INT8 = info(), info(dtype="int8", scale=0.5, zero_point=-10)
PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 15


@pytest.fixture
def read(tmp_path):
    def read(name, content, input_=FLOAT, **keywords):
        path = tmp_path / name
        if isinstance(content, Image.Image):
            content.save(path)
        elif isinstance(content, np.ndarray):
            np.save(path, content)
        elif content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        samples = [value for (value,) in read_samples(path, [input_], Reading(**keywords)).inputs]
        assert {(each.dtype.name, each.shape) for each in samples} == {(input_.dtype, input_.shape)}
        return [each.ravel().tolist() for each in samples]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n4,5,60",
        "\ufeff1.5,-2,3\r\n\r\n,,\r\n4,5,60\r\n",
        "1.5,-2,3\r4,5,60\r",
        'Walk; day 2\n\n"x, in g",y,z\n"1.5", -2 ,+3,\n4,5,6e1,\n',
        "x;y;z\n1,5;-2;3\n4;5;60,00\n",
        "1.5\t-2\t3\n4\t5\t60\n",
        "# saved by NumPy\n 1.5e+00  -2 3\n4 5 60\n",
        "x (°),y,z\n1.5,-2,3\n4,5,60\n".encode("cp1252"),
    ],
)
def test_a_csv_gives_the_same_however_it_was_saved(read, text):
    assert read("a.CSV", text) == [[1.5, -2, 3], [4, 5, 60]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n\n4,5\n", "line 3 has 2 values, and line 1 3"),
        ("1,2,3\n4,,6\n", "line 2: '' is not a number"),
        ("1,2,3\nx,y,z\n4,5,6", "line 2: 'x' is not a number"),
        ("1,n/a,3\n", "line 1: 'n/a' is not"),
        ("1_0,2,3\n", "line 1: '1_0' is not"),
        ('"1,5",2,3\n', "line 1: '1,5' is not"),
        ("1e999,2,3\n", "line 1: '1e999' is too large"),
        ("1;2;3\n1,234;2;3\n", "line 2: the ',' in '1,234' may mark decimals or thousands"),
        ("1,5;1.234;3\n", "line 1: '1.234' has a point"),
        ("0,1,2,3\n1,1,2,3\n2,1,2,3", "3 rows of 4 values"),
        ("x,y,z\n", "no numbers"),
        ("1,2,3".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_csv_is_refused_with_its_line(read, text, message):
    with pytest.raises(me.Error, match=message):
        read("a.csv", text)


def test_rows_can_be_the_steps_of_a_window(read, capsys):
    assert read("a.csv", "1,2\n3,4\n5,6\n7,8", info((1, 2, 2))) == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert "every 2 rows are taken as one sample" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "real", "right", "note"),
    [
        ("a.npy", np.int64([[1, 2, 3]]), False, [1, 2, 3], ""),
        ("a.npy", np.int64([[1, 2, 3]]), True, [-8, -6, -4], "quantised with scale 0.5"),
        ("a.npy", np.float64([[1, 2, 3]]), False, [-8, -6, -4], "quantised with scale 0.5"),
        ("a.csv", "1,2,3.0", False, [1, 2, 3], "taken as stored int8"),
        ("a.csv", "1,2,3", True, [-8, -6, -4], "quantised"),
        ("a.csv", "0.25,-0.25,99", False, [-9, -11, 127], "1 of 3 values are outside -59 to 68.5"),
        ("a.bin", b"\x01\x02\xff", False, [1, 2, -1], "taken as 1 x int8[1, 3]"),
        ("a.bin", np.float32([1, 2, 3]).tobytes(), True, [-8, -6, -4], "1 x float32[1, 3]"),
    ],
)
def test_a_quantised_input_says_which_rule_applied(read, capsys, name, content, real, right, note):
    assert read(name, content, INT8, real=real) == [right]
    assert note in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "input_", "message"),
    [
        ("a.csv", "1,2,200", INT8, "outside the range of int8"),
        ("a.csv", "1,2,nan", INT8, "NaN"),
        ("a.csv", "1,2,3.5", info(dtype="int32"), "its type is int32"),
        ("a.csv", f"1,2,{2**53 + 1}", info(dtype="int64"), "too large to be read exactly"),
        ("a.bin", b"\0\1\2", info(dtype="int16"), "it has 3 bytes"),
        ("a.bin", b"\0\1\2", info(dtype="bool"), "its type is bool"),
        ("a.bin", b"\x93NUMPY", INT8, "it is a NumPy file"),
        ("a.png", b"\x89PNG", info((1, 2, 3, 3)), "not a readable image"),
        ("a.png", Image.fromarray(PIXELS), info((6,)), "is not that of an image"),
        ("a.png", Image.fromarray(PIXELS), info((1, 3, 2, 3)), "3 wide and 2 high"),
        ("a.png", Image.fromarray(PIXELS), info((1, 2, 3, 1)), "in colour"),
        ("a.png", Image.new("RGBA", (3, 2)), info((1, 2, 3, 3)), "transparent"),
        ("a.png", Image.new("I;16", (3, 2)), info((1, 2, 3, 1)), "more than 8 bits"),
    ],
)
def test_nothing_is_wrapped_or_resized(read, name, content, input_, message):
    with pytest.raises(me.Error, match=message):
        read(name, content, input_)


def test_conversion_is_that_of_the_c_runtime(tmp_path):
    model = me.compile(classifier().save(tmp_path / "net.tflite"), target="host")
    (source,), (result,) = model.inputs, model.outputs
    halves = (np.arange(-216, 216).reshape(3, *source.shape) + 0.5) * source.scale
    stored = np.int8([[-128, -1, 0, 5, 127]])
    with me.Engine(model) as engine:
        for real in halves:
            assert (quantize(real, source, print) == engine.quantize(0, real)).all()
        assert (dequantize(stored, result) == engine.dequantize(0, stored)).all()


def test_pixels_follow_the_inputs_type_and_layout(read, capsys):
    image, flat = Image.fromarray(PIXELS), PIXELS.astype(int).ravel()
    int8 = info((1, 2, 3, 3), "int8", 1 / 255, -128)
    assert read("a.png", image, int8) == [(flat - 128).tolist()]
    assert "spread over all of int8, which is 0 to 1" in capsys.readouterr().err
    assert read("a.bmp", image.convert("RGBA"), info((1, 2, 3, 3))) == [flat.tolist()]
    assert "real values 0 to 255" in capsys.readouterr().err
    (scaled,) = read("a.png", image, info((2, 3, 3)), pixel_range=(-1, 1))
    assert scaled == pytest.approx(flat / 127.5 - 1)
    tall = Image.fromarray(PIXELS.transpose(1, 0, 2))
    assert read("a.png", tall, info((1, 3, 3, 2))) == [PIXELS.transpose(2, 1, 0).ravel().tolist()]
    grey = Image.fromarray(PIXELS[..., 0]).convert("P")
    assert read("a.gif", grey, info((1, 2, 3, 1))) == [flat[::3].tolist()]


def test_a_photograph_is_read_upright(read):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(PIXELS).save(file, "PNG", exif=exif)
    upright = np.rot90(PIXELS, -1).ravel().tolist()
    assert read("a.png", file.getvalue(), info((1, 3, 2, 3))) == [upright]


def test_a_folder_is_read_in_order_and_by_one_rule(read, tmp_path, capsys):
    (tmp_path / "my data/more").mkdir(parents=True)
    files = {
        "10.csv": "1,1,1",
        "2.csv": ".5,0,0",
        "more/1.csv": "2,2,2",
        "._2.csv": "",
        "a.txt": "",
    }
    for name, text in files.items():
        (tmp_path / "my data" / name).write_text(text)
    assert read("my data", None, INT8) == [[-9, -10, -10], [-8] * 3, [-6] * 3]
    assert "left out, such as 'a.txt'" in capsys.readouterr().err
    (tmp_path / "my data/3.csv").write_text("1,x,3")
    with pytest.raises(me.Error, match=r"3\.csv: line 1"):
        read("my data", None)
    (tmp_path / "my data/4.bin").touch()
    with pytest.raises(me.Error, match="mixes CSV and raw"):
        read("my data", None)


def test_an_archive_is_measured_before_it_is_unpacked(read, monkeypatch):
    monkeypatch.setattr(array_files, "MAX_DATA_BYTES", 10_000)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(20_000))
    with pytest.raises(me.Error, match="above the limit"):
        read("a.npz", file.getvalue())
