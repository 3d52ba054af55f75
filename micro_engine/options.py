"""How a model is to be compiled. `me.compile` and every command that compiles take all of these."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, get_args

import numpy as np
import numpy.typing as npt

from micro_engine.errors import require

Optimize = Literal["speed", "ram", "flash"]
Weights = Literal["bfloat16", "float16", "int8"]
DenseScales = Literal["double", "float32"]
EdgeType = Literal["int8", "uint8", "int16"]
PathLike = str | os.PathLike[str]

# The options that steer the choice of kernels and the plan, other than limits.
LOWERING_OPTIONS = (
    "target",
    "optimize",
    "fast_ram",
    "aligned_access",
    "external_inputs",
    "updatable",
)

_KINDS = (
    ("target", str, "a name"),
    ("name", str | None, "text"),
    ("array", str | None, "the name of an array"),
    ("ram_limit", int | None, "in bytes"),
    ("fast_ram", int | None, "in bytes"),
    ("flash_limit", int | None, "in bytes"),
    ("compatible_with", str | os.PathLike | None, "a path"),
    ("hop", int | None, "a count of rows"),
    ("pipeline", str | os.PathLike | Mapping | None, "a path or a dict"),
    ("dump", str | os.PathLike | None, "a path"),
)
_LISTS = (("outputs", str, "names"), ("plugins", str | os.PathLike, "paths"))


@dataclass(frozen=True, kw_only=True)
class Options:
    target: str = "portable"
    name: str | None = None  # of the C files and symbols; None takes the model's own
    optimize: Optimize = "speed"
    weights: Weights | None = None  # how float layers store their filters; None keeps the model's
    dense_scales: DenseScales = "double"  # "float32" gives the bits of older TFLite Micro
    ram_limit: int | None = None  # in bytes: arena, state, engine and stack together
    flash_limit: int | None = None  # in bytes: the image and the code
    fast_ram: int | None = None  # in bytes: the most that the arena's first part may take
    aligned_access: bool = False  # kernels make no unaligned loads or stores
    external_inputs: bool = False  # the arena has no slots for inputs, so each must be registered
    array: str | None = None  # which model to take from C source that holds several
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input_values: Mapping[str, npt.ArrayLike] = field(default_factory=dict)  # pinned to constants
    channels_last: bool = False  # an ONNX model's NCHW inputs and outputs become NHWC
    states: Mapping[str, str] = field(default_factory=dict)  # the input that each output feeds
    streaming: bool = False  # a run takes only the next rows of a causal model's input
    hop: int | None = None  # how many those are; None is as few as its strides allow
    input_type: EdgeType | None = None  # in place of the floats at a quantised model's edges
    output_type: EdgeType | None = None
    pipeline: PathLike | Mapping[str, Any] | None = None  # the steps before and after the model
    debug: bool = False  # keep names in the image, and every op's output readable
    self_test: bool = False  # the library gets NAME_self_test
    updatable: bool = False  # kernels and memory sizes depend on the architecture alone
    outputs: Sequence[str] = ()  # the tensors at which to cut the model
    compatible_with: PathLike | None = None  # an image whose firmware must be able to run this one
    plugins: Sequence[PathLike] = ()  # Python files that define operators
    dump: PathLike | None = None  # a folder for the graph after each phase

    @property
    def merges_layers(self) -> bool:
        """A debug build must keep every layer's output, and an updatable one must work with any
        weights. So neither may merge layers, or look at the values of weights."""
        return not self.debug and not self.updatable

    @property
    def rounds_dense_scales(self) -> bool:
        return self.dense_scales == "float32"

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for key in keywords:
            require(key in known, f"there is no option {key!r}; choose among {', '.join(known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        require(
            self.optimize in get_args(Optimize),
            f"optimize is {self.optimize!r}, and must be speed, ram or flash",
        )
        require(
            self.weights in (None, *get_args(Weights)),
            f"weights is {self.weights!r}, and must be {' or '.join(get_args(Weights))}",
        )
        require(
            self.dense_scales in get_args(DenseScales),
            f"dense_scales is {self.dense_scales!r}, and must be double or float32",
        )
        for option in ("input_type", "output_type"):
            require(
                getattr(self, option) in (None, *get_args(EdgeType)),
                f"{option} is {getattr(self, option)!r}, and must be int8, uint8 or int16",
            )
        require(self.streaming or self.hop is None, "--hop needs --streaming")
        for option, kind, what in _KINDS:
            value = getattr(self, option)
            require(isinstance(value, kind), f"{option} is {value!r:.80}, and must be {what}")
        require(
            isinstance(self.input_shapes, Mapping)
            and all(isinstance(shape, Collection) for shape in self.input_shapes.values()),
            f"input_shapes is {self.input_shapes!r}, and must map the names of inputs to shapes",
        )
        require(
            isinstance(self.input_values, Mapping)
            and all(map(_are_numbers, self.input_values.values())),
            f"input_values is {self.input_values!r:.80}, and must map names of inputs to numbers",
        )
        require(
            isinstance(self.states, Mapping)
            and all(isinstance(name, str) for pair in self.states.items() for name in pair),
            f"states is {self.states!r}, and must map the names of outputs to those of inputs",
        )
        for name in self.states.values():
            require(name not in self.input_values, f"--input-value and --state both set {name!r}")
        require((self.fast_ram or 0) >= 0, f"fast_ram is {self.fast_ram}, and cannot be negative")
        for option, kind, what in _LISTS:
            value = getattr(self, option)
            require(
                isinstance(value, list | tuple) and all(isinstance(each, kind) for each in value),
                f"{option} is {value!r}, and must be a list of {what}",
            )


def _are_numbers(value: npt.ArrayLike) -> bool:
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError:  # its rows differ in length
        return False
