"""Reads samples from .npy, .npz and raw binary files."""

import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Array
from micro_engine.image import TensorInfo

MAX_DATA_BYTES = 1 << 30
LABEL_ARRAYS = ("labels", "label", "y")  # the first of these that an archive has

# How an array holds samples: just one, along an extra first axis, or in place of a batch of 1.
Form = Literal["single", "stacked", "batched"]


def check_size(size: int) -> None:
    require(size <= MAX_DATA_BYTES, f"it is above the limit of {MAX_DATA_BYTES >> 20} MiB of data")


def read_numpy(
    path: Path, infos: Sequence[TensorInfo], has_labels: bool
) -> tuple[list[Array], Array | None]:
    """The file's array for each input of the model, and its labels if it has any.

    If the user has said that it `has_labels`, they may also be numbered as one more input.
    """
    arrays = _read_arrays(path)
    if not isinstance(arrays, dict):
        require(len(infos) == 1, f"it holds one array, and the model has {len(infos)} inputs")
        return [arrays], None
    keys = _input_keys(list(arrays), infos)
    names = (*LABEL_ARRAYS, f"input_{len(infos)}") if has_labels else LABEL_ARRAYS
    labels = (arrays[key] for key in names if key in arrays and key not in keys)
    return [arrays[key] for key in keys], next(labels, None)


def read_label_array(path: Path) -> Array:
    arrays = _read_arrays(path)
    if not isinstance(arrays, dict):
        return arrays
    keys = list(arrays) if len(arrays) == 1 else (*LABEL_ARRAYS, "input_0")
    key = next((key for key in keys if key in arrays), None)
    if key is None:
        raise Error(f"it has no array 'labels' or 'y', only {list(arrays)}")
    return arrays[key]


def read_raw(path: Path, dtype: str, shape: tuple[int, ...]) -> Array:
    """The file's little-endian samples, stacked along a first axis."""
    data, element = path.read_bytes(), np.dtype("uint8" if dtype == "bool" else dtype)
    require(not data.startswith(b"\x93NUMPY"), "it is a NumPy file; name it .npy")
    size = element.itemsize * int(np.prod(shape))
    require(
        data and len(data) % size == 0,
        f"it has {len(data)} bytes, and a sample of {dtype}{list(shape)} has {size}",
    )
    return np.frombuffer(data, element.newbyteorder("<")).reshape(-1, *shape)


def form_of(array: Array, info: TensorInfo) -> Form:
    if info.shape in (array.shape, (1, *array.shape)):
        return "single"
    if array.ndim and array.shape[1:] == info.shape:
        return "stacked"
    require(
        array.ndim and (1, *array.shape[1:]) == info.shape,
        f"its shape is {list(info.shape)}, and the data's is {list(array.shape)}; "
        "several samples go along a first axis",
    )
    return "batched"


def _read_arrays(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            check_size(sum(member.file_size for member in loaded.zip.infolist()))
            # An archive that was zipped again may also hold folders and other files.
            return {key: value for key, value in loaded.items() if isinstance(value, np.ndarray)}
    except MemoryError as error:
        raise Error("it describes more data than fits in memory") from error
    except (
        ValueError,
        EOFError,
        OverflowError,
        SyntaxError,
        RuntimeError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise Error("it is not a whole .npy or .npz file of plain numbers") from error


def _input_keys(arrays: list[str], infos: Sequence[TensorInfo]) -> list[str]:
    """Match arrays to inputs. The key `input_N` is input N, even if another input has that name."""
    by_position = [f"input_{index}" for index in range(len(infos))]
    keys = [
        position if position in arrays or info.name in by_position else info.name
        for position, info in zip(by_position, infos, strict=True)
    ]
    unlabelled = [key for key in arrays if key not in LABEL_ARRAYS] or arrays
    if len(infos) == len(unlabelled) == 1 and keys[0] not in arrays:
        keys = unlabelled
    for index, key in enumerate(keys):
        name = infos[index].name
        by_name = "" if name in by_position or keys.count(name) > 1 else f" or {name!r}"
        require(
            key in arrays and keys.count(key) == 1,
            f"it has no array 'input_{index}'{by_name}, only {arrays}",
        )
    return keys
