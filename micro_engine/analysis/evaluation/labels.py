"""The labels of samples as the user has them, and the classes that they stand for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from micro_engine.errors import Error, require
from micro_engine.graph import Array
from micro_engine.spelling import nearest

ALPHABETICAL = ("alphabetical",)  # in place of the classes' names: sort those of the labels

_SAMPLE = "sample {}".format
_WHOLE = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True)
class Labels:
    values: Array  # for each sample, a name or a row of float64
    folders: tuple[str, ...] = ()  # if the names are those of folders: all of them, empty ones too
    place: Callable[[int], str] = _SAMPLE  # where the user finds a sample's label

    @property
    def are_names(self) -> bool:
        return self.values.dtype.kind == "U"

    @property
    def width(self) -> int:
        return 1 if self.are_names else int(self.values.shape[1])

    @property
    def are_one_hot(self) -> bool:
        return self.width > 1 and bool(_is_one_hot(self.values).all())

    @property
    def are_classes(self) -> bool:
        """Whether they can be: names, whole numbers or one-hot rows."""
        if self.are_names or self.width > 1:
            return self.are_names or self.are_one_hot
        return bool((self.values == self.values.round()).all())

    @property
    def distinct(self) -> list[str]:
        """The classes that they name, in the order of Python's `sorted`."""
        return sorted({*self.folders, *self.words()})

    def words(self) -> list[str]:
        """Each sample's class as text. A one-hot row gives the position of its 1."""
        if self.are_names:
            return list(self.values.tolist())
        if self.width > 1:
            odd = np.flatnonzero(~_is_one_hot(self.values))
            if odd.size:
                raise Error(
                    f"{self.place(odd[0])} has {self.width} numbers as its label, and they are "
                    "not one-hot; a sample has one class"
                )
            return list(map(str, self.values.argmax(1).tolist()))
        return [f"{value + 0:.15g}" for value in self.values[:, 0].tolist()]  # -0 becomes 0


@dataclass(frozen=True)
class Classes:
    numbers: Array  # of each sample's class
    names: tuple[str, ...]  # in the order of the model's scores
    notes: tuple[str, ...] = ()  # on an order that the user has not given


def labels_of(given: npt.ArrayLike, count: int, place: Callable[[int], str] = _SAMPLE) -> Labels:
    """Checks an array that should hold a label for each of `count` samples."""
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise Error("the labels are not an array: their rows differ in length") from error
    if values.dtype.kind == "O" and all(isinstance(each, str) for each in values.flat):
        values = values.astype(str)  # as pandas holds text
    require(values.dtype.kind in "biufUS", "the labels must be all numbers or all names")
    length = len(values) if values.ndim else 1
    require(
        length == count,
        f"it has {length:,} label{'s' * (length != 1)} for {count:,} sample{'s' * (count != 1)}",
    )
    require(values.size, "the labels are empty")
    rows = values.reshape(count, -1)
    if values.dtype.kind in "US":
        require(rows.shape[1] == 1, f"a sample has {rows.shape[1]} names, and can have one class")
        names = np.char.decode(rows, "utf-8", "replace") if values.dtype.kind == "S" else rows
        return Labels(names[:, 0], place=place)
    if (odd := np.flatnonzero(~np.isfinite(rows).all(1))).size:
        raise Error(f"{place(odd[0])} has NaN or an infinity as its label")
    return Labels(rows.astype(np.float64), place=place)


def find_classes(labels: Labels, count: int, names: Sequence[str] = ()) -> Classes:
    """Each sample's class, for a model that has `count`. `names` gives their order."""
    require(
        labels.width in (1, count),
        f"a label has {labels.width} numbers, and the model has {count} classes",
    )
    is_sorted = tuple(names) == ALPHABETICAL
    if names and not is_sorted:
        require(len(names) == count, f"{len(names)} classes are named, and the model has {count}")
        return _by_given_names(labels, tuple(names))
    if not (labels.are_names or is_sorted):
        return Classes(_by_number(labels, count), tuple(map(str, range(count))))
    found, kind = labels.distinct, "folders" if labels.folders else "names"
    are_numbers = all(map(_WHOLE.fullmatch, found))
    require(
        len(found) == count,
        f"there are {len(found)} {kind} of classes ({listing(found)}), and the model has {count} "
        "classes; --classes names all of the model's in order, such as "
        + (f"0..{count - 1}" if are_numbers else "a,b,c or a file with one on each line"),
    )
    if are_numbers and not is_sorted and found != (by_value := sorted(found, key=int)):
        raise Error(
            f"the {kind} are numbers, which Keras and torchvision sort as text ({listing(found)}); "
            "give --classes alphabetical if the model was trained so, or else their order, "
            f"such as --classes {by_value[0]}..{by_value[-1]}"
        )
    note = f"the classes are the {kind} in alphabetical order: {listing(found)}"
    numbers = _by_given_names(labels, tuple(found)).numbers
    return Classes(numbers, tuple(found), () if is_sorted else (f"{note}; else give --classes",))


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(name if len(name) <= 40 else f"{name[:37]}..." for name in names[:most])
    return shown + f" and {len(names) - most:,} more" * (len(names) > most)


def composed(name: str) -> str:
    """macOS keeps accents apart from their letters, and other systems do not."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """A name without the differences between a folder's spelling and a label's."""
    return re.sub(r"[\s_]+|(?<=\w)-", " ", composed(name).strip()).casefold()


def _is_one_hot(rows: Array) -> Array:
    return np.asarray(((rows == 1).sum(1) == 1) & ((rows != 0).sum(1) == 1))


def _by_number(labels: Labels, count: int) -> Array:
    words = labels.words()
    for sample, word in enumerate(words):
        if not (_WHOLE.fullmatch(word) and int(word) < count):
            from_one = word == str(count) and "0" not in words
            remedy = f"; if they count from 1, give --classes 1..{count}" * from_one
            raise Error(
                f"{labels.place(sample)} has the label {word}, "
                f"and the classes are 0 to {count - 1}{remedy}"
            )
    return np.array(list(map(int, words)))


def _by_given_names(labels: Labels, names: tuple[str, ...]) -> Classes:
    """Labels are looked up in `names`. Numbers that are not all found there are positions."""
    words, numbers = labels.words(), {name: number for number, name in enumerate(names)}
    spellings = Counter(map(plain, names))
    loosely = {plain(name): numbers[name] for name in names if spellings[plain(name)] == 1}
    found = {word: numbers.get(word, loosely.get(plain(word))) for word in dict.fromkeys(words)}
    unknown = [word for word, number in found.items() if number is None]
    are_numbers = not labels.are_names or all(map(_WHOLE.fullmatch, found))
    # Where every class is named by a number, a label that is not among them is a mistake.
    are_names_numbers = all(re.fullmatch(r"-?[0-9]+", name) for name in names)
    if labels.width > 1 or (unknown and are_numbers and not are_names_numbers):
        require(
            not labels.folders or labels.distinct == sorted(labels.distinct, key=_value),
            f"the folders are numbers ({listing(labels.distinct)}), which may count the classes by "
            "value or as text; give --classes with the folders' own names in order",
        )
        return Classes(_by_number(labels, len(names)), names)
    if unknown:
        raise Error(
            f"{labels.place(words.index(unknown[0]))} has the label {unknown[0][:80]!r}, which is "
            f"not among the classes{nearest(unknown[0], names)}"
        )
    for name, times in Counter(names).items():  # ImageNet has two classes named "crane"
        require(times == 1 or name not in found, f"{times} classes are named {name!r}")
    could_count = all(_WHOLE.fullmatch(word) and int(word) < len(names) for word in found)
    is_open = not labels.are_names and could_count and any(found[w] != int(w) for w in found)
    notes = ("the labels are taken as the names of classes, and not as their positions",)
    return Classes(np.array([found[word] for word in words]), names, notes * is_open)


def _value(word: str) -> int:
    return int(word) if _WHOLE.fullmatch(word) else -1
