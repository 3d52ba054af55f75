"""Each sample below is [n, 0], so a test can say which label goes with which n."""

from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from micro_engine.analysis.evaluation.labels import find_classes
from micro_engine.cli.data import Reading, read_samples
from micro_engine.cli.data_flags import class_names, reading
from micro_engine.cli.labelled_data import find_labels, read_for_labels

PAIR = me.TensorInfo("features", "float32", (1, 2), 8, 0, 0)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder(*files):
    for number, file in enumerate(files):
        path = Path("data", file)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.float32([[number, 0]]))


def write(name, text):
    Path(name).write_bytes(text.encode())
    return name


def read(path, labels=None, column=None, info=PAIR):
    """The labels, and the samples in the order of their n."""
    how, labels = reading(False, None, None, column), labels and Path(labels)
    samples = read_for_labels(Path(path), [info], how, (), labels)
    order = np.argsort([x.flat[0] for (x,) in samples.inputs])
    return find_labels(Path(path), samples, how, labels).labels, order


def classes(path, count, names=None, **keywords):
    labels, order = read(path, **keywords)
    return find_classes(labels, count, class_names(names)).numbers[order].tolist()


def test_folders_are_sorted_as_keras_and_torchvision_sort_them():
    folder("class2/a", "ant/deep/b", "Zebra/c", "class10/d")
    for hidden in (".ipynb_checkpoints", "__MACOSX"):
        Path("data", hidden).mkdir()
    assert classes("data", 4) == [3, 1, 0, 2]
    assert "order: Zebra, ant, class10, class2" in find_classes(read("data")[0], 4).notes[0]


def test_numbered_folders_need_their_order_if_text_and_value_differ():
    folder(*(f"{n}/a" for n in range(12)))
    with pytest.raises(me.Error, match=r"--classes alphabetical.*--classes 0\.\.11"):
        classes("data", 12)
    with pytest.raises(me.Error, match="by value or as text"):
        classes("data", 12, ",".join("abcdefghijkl"))
    assert classes("data", 12, "0..11") == list(range(12))
    assert classes("data", 12, "alphabetical") == [0, 1, *range(4, 12), 2, 3]


def test_a_missing_or_an_extra_class_shifts_no_other():
    folder("ant/a", "cat/b")
    with pytest.raises(me.Error, match=r"2 folders of classes \(ant, cat\), and the model has 3"):
        classes("data", 3)
    assert classes("data", 3, write("names.txt", "\ufeffCat\r\nbee\r\nant\r\n\r\n")) == [2, 0]
    with pytest.raises(me.Error, match="label 'cat', which is not among.*nearest is 'car'"):
        classes("data", 3, "ant,bee,car")
    with pytest.raises(me.Error, match="2 classes are named 'cat'"):
        classes("data", 3, "ant,cat,cat")
    Path("data/bee").mkdir()
    assert classes("data", 3) == [0, 2]
    folder("stray")
    with pytest.raises(me.Error, match="'stray.npy' is in none of the folders"):
        classes("data", 3)


def test_an_accent_matches_however_it_is_encoded():
    folder("cafe\u0301/a", "th\xe9/b")
    assert classes("data", 2, "the\u0301,caf\xe9") == [1, 0]


def test_a_class_may_be_a_link():
    folder("ant/a", "bee/b")
    Path("data/bee").rename("elsewhere")
    Path("data/bee").symlink_to(Path("elsewhere").absolute())
    assert classes("data", 2) == [0, 1]
    assert len(read_samples(Path("data"), [PAIR], Reading()).inputs) == 1  # as `run` reads it


@pytest.mark.parametrize(
    "arrays",
    [
        {"labels": [2, 0, 1]},
        {"y": [[2.0], [0.0], [1.0]]},
        {"y": np.eye(3, dtype=bool)[[2, 0, 1]]},
        {"labels": ["c", "a", "b"], "y": [0, 0, 0], "features": [[0, 0], [1, 0], [2, 0]]},
        {"labels": [b"c", b"a", b"b"]},
    ],
)
def test_an_archive_holds_its_labels(arrays):
    np.savez("a.npz", x=[[0, 0], [1, 0], [2, 0]], **arrays)
    assert classes("a.npz", 3) == classes("a.npz", 3, labels="./a.npz") == [2, 0, 1]


def test_labels_may_be_saved_as_an_input_is():
    x, y = [[0, 0], [1, 0], [2, 0]], [2, 0, 1]
    np.savez("a.npz", input_0=x, input_1=y)
    np.savez("y.npz", input_0=y, weights=[1, 1, 1])
    np.float32(y).tofile("y.bin")
    Path("y").mkdir()
    for name, label in zip((1, 2, 10), y, strict=True):
        np.save(f"y/{name}", [label])
    for labels in ("a.npz", "y.npz", "y.bin", "y"):
        assert classes("a.npz", 3, labels=labels) == y
    assert not read_for_labels(Path("a.npz"), [PAIR], Reading(), (), None).labels


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 2], "a.npz: it has 2 labels for 3 samples"),
        ([1, 2, 3], "sample 2 has the label 3, and the classes are 0 to 2; .* --classes 1..3"),
        ([0, -1, 2], "sample 1 has the label -1, and the classes are 0 to 2$"),
        ([0, 0.5, 2], "sample 1 has the label 0.5"),
        ([0, np.nan, 2], "sample 1 has NaN"),
        ([[1, 0, 0], [1, 1, 0], [0, 0, 1]], "sample 1 has 3 numbers .* not one-hot"),
        ([[1, 0], [1, 0], [0, 1]], "a label has 2 numbers, and the model has 3 classes"),
    ],
)
def test_labels_that_are_no_classes_of_the_model_are_refused(labels, message):
    np.savez("a.npz", x=np.zeros((3, 2)), labels=labels)
    with pytest.raises(me.Error, match=message):
        classes("a.npz", 3)


def test_given_names_say_what_a_number_means():
    np.savez("a.npz", x=[[0, 0], [1, 0]], labels=[2, 1])
    assert classes("a.npz", 3, "1..3") == [1, 0]
    assert classes("a.npz", 3, "ant,bee,cat") == [2, 1]
    with pytest.raises(me.Error, match="label '1', which is not among"):
        classes("a.npz", 3, "2..4")


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("a,b,label\n0,0,1\n1,0,0\n", None),
        ("\ufeffDay 2\r\n\r\nClass;a;b\r\ndog;0,0;0\r\ncat;1,0;0\r\n", None),
        (",label,0,1\n0,1,0,0\n1,0,1,0\n", None),
        ('a,kind,b\n0,"dog, big",0\n1,cat,0\n', "Kind"),
        ("1,0,0\n0,1,0\n", "1"),
        ("0 0 1.0\n1 0 0.0\n", "-1"),
        ("a,b,cat,dog\n0,0,0,1\n1,0,1,0\n", "cat,dog"),
    ],
)
def test_a_table_holds_its_labels(text, column):
    assert classes(write("a.csv", text), 2, column=column) == [1, 0]


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("a,b,label\n0,0,1\n1,0,\n", None, "line 3 has no label"),
        ("a,b,label\n0,0,cat\n1,0,#N/A\n", None, "line 3 has no label"),
        ("a,b,label\n0,0,0.5\n1,0,about 2\n", None, "line 3: 'about 2' is not a number"),
        ("a,b,label\n0,0,1\n1,0,2\n", None, "line 3 has the label 2"),
        ("a,b,label,class\n0,0,1,1\n", None, "column 'label' or column 'class' may hold"),
        ("0,0,1\n1,0,0\n", None, "and --label-column that of the labels"),
        ("0,0,1\n1,0,0\n", "0", "the columns are 1 to 3"),
        ("0,0,1\n1,0,0\n", "label", "needs a header"),
    ],
)
def test_a_table_with_unclear_labels_is_refused(text, column, message):
    with pytest.raises(me.Error, match=message):
        classes(write("a.csv", text), 2, column=column)


def test_a_window_has_the_label_of_its_last_row(capsys):
    rows = "".join(f"{n},0,{label}\n" for n, label in enumerate("aaabbabb"))
    window = me.TensorInfo("x", "float32", (1, 3, 2), 24, 0, 0)
    labels, _ = read(write("a.csv", f"x,y,label\n{rows}"), info=window)
    assert labels.values.tolist() == ["a", "a"]
    assert "that of its last row" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "10.npy,0\n1.npy,2\nsub/2.npy,1\n",
        "\ufeffDay 2\r\nlabel;file\r\nb;sub\\2.npy\r\n\r\nc;.\\1.npy\r\na;10.npy\r\n",
        ",file,label,notes\n0,data/10.npy,0,x\n1,/home/data/1.npy,2,\n2,2.npy,1,y\n",
        "id,kind\n2,1\n10,0\n1,2\n",
        "10.npy 0\n1.npy 2\n2.npy 1\n",
        "file,a,b,c\n10.npy,1,0,0\n1.npy,0,0,1\n2.npy,0,1,0\n",
    ],
)
def test_a_file_of_labels_names_the_samples_in_any_order(text):
    folder("1", "sub/2", "10")
    assert classes("data", 3, labels=write("data/labels.csv", text)) == [2, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.npy,0\n10.npy,1\n", "no label for a/2.npy, b/2.npy"),
        ("3.npy,0\n1.npy,0\n", "line 1: data has no file '3.npy'"),
        ("other/1.npy,0\n", "line 1: data has no file 'other/1.npy'"),
        ("1.npy,0\n10.npy,1\n1.npy,0\n", "lines 1 and 3 both name '1.npy'"),
        ("2.npy,0\n", "'2.npy' may be any of a/2.npy, b/2.npy"),
    ],
)
def test_a_name_that_matches_no_single_file_is_refused(text, message):
    folder("1", "10", "a/2", "b/2")
    with pytest.raises(me.Error, match=message):
        read("data", labels=write("labels.csv", text))


def test_numbers_in_another_order_than_the_files_are_never_ignored():
    folder("000", "001", "002")
    rows = "2,0\n0,1\n1,1\n"
    assert classes("data", 2, labels=write("y.csv", f"id,label\n{rows}")) == [1, 1, 0]
    for header in ("", "sample,label\n", ",label\n"):
        with pytest.raises(me.Error, match="first column may name the files"):
            read("data", labels=write("y.csv", header + rows))
    assert classes("data", 2, labels=write("y.csv", ",class_id\n0,1\n1,1\n2,0\n")) == [1, 1, 0]


def test_the_labels_may_have_any_heading_among_numbered_columns():
    assert classes(write("a.csv", "0,1,y\n0,0,1\n1,0,0\n"), 2, column="y") == [1, 0]


@pytest.mark.parametrize("files", [("2", "10"), ("B", "a")])
def test_a_bare_list_is_refused_where_the_order_of_the_files_is_open(files):
    folder(*files)
    for text in ("0\n1\n", ",label\n0,0\n1,1\n"):
        with pytest.raises(me.Error, match="may come first; give rows of file,label"):
            read("data", labels=write("labels.csv", text))


def test_a_bare_list_beside_a_folder_gets_a_note_of_the_order(capsys):
    folder("b", "a")
    assert classes("data", 2, labels=write("labels.csv", "0\n1\n")) == [1, 0]
    assert "alphabetical order of those: a.npy, b.npy" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "1\n0\n1\n",
        "Day 2\r\n\r\ny\r\n1.0\r\n0.0\r\n1.0",
        ",0\n0,1\n1,0\n2,1\n",
        "0 1\n1 0\n0 1\n",
        "ankle boot\nAnorak\nankle boot\n",
        "species\ndog\ncat\ndog\n",
        "index,label\n0,dog\n1,cat\n2,dog\n",
        "Id,Category\n9,1\n4,0\n7,1\n",
        "c.png,1\na.png,0\nb.png,1\n",
        "name,split,y\nc,test,1\na,test,0\nb,test,1\n",
        "class,y\nbenign,1\nmalignant,0\nbenign,1\n",
        "label,subject\ndog,0\ncat,0\ndog,0\n",
        "class,target\ndog,1\ncat,0\ndog,1\n",
    ],
)
def test_a_bare_list_goes_with_one_file_of_samples(text, capsys):
    np.save("x.npy", np.float32([[0, 0], [1, 0], [2, 0]]))
    assert classes("x.npy", 2, labels=write("y.txt", text)) == [1, 0, 1]
    assert not capsys.readouterr().err


def test_a_number_beside_names_is_the_label_only_if_they_decide_it():
    np.save("x.npy", np.zeros((3, 2)))
    with pytest.raises(me.Error, match="2 columns may hold the labels"):
        read("x.npy", labels=write("y.csv", "species,fold\ndog,1\ncat,0\ndog,0\n"))


@pytest.mark.parametrize("header", ["", "n,kind\n"])
def test_a_rising_column_before_the_labels_numbers_the_rows(header):
    np.save("x.npy", np.arange(16.0).reshape(8, 2))
    text = header + "".join(f"{n},{n % 2}\n" for n in range(8))
    assert classes("x.npy", 2, labels=write("y.csv", text)) == [0, 1] * 4


def test_a_list_of_the_classes_is_not_taken_for_labels():
    np.save("x.npy", np.zeros((5, 2)))
    with pytest.raises(me.Error, match="give it as --classes"):
        read("x.npy", labels=write("labels.txt", "cat\ndog\n"))
