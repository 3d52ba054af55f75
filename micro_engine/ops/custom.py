"""Operators that users define."""

import dataclasses
import inspect
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from flatbuffers import flexbuffers

from micro_engine import ops
from micro_engine.errors import Error, about, require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType

Types = Sequence[TensorType]

_Table = dict[str, type["CustomOperator"]]

# Where a new subclass is entered by name: the program's table, except while a plug-in file runs.
PROGRAMS_OWN: _Table = {}
DEFINED: ContextVar[_Table] = ContextVar("custom operators", default=PROGRAMS_OWN)


@dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class CustomOperator:
    """Defining a subclass adds an operator. Its annotated fields are the attributes.

    The operator goes by the class's name, or by `name=` among the class's keywords.

    A subclass gets scratch memory by defining `request_scratch(self, inputs, outputs)`, which gives
    its bytes. That method is not declared here, where it would be the default of a field so named.
    """

    source: ClassVar[str]  # C: the body of the kernel
    helpers: ClassVar[str] = ""  # C: what the body needs at file scope

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.__name__ = name or cls.__name__
        with about(f"custom operator {cls.__name__!r}"):
            built_in = {each.casefold() for each in (*ops.__all__, "Input", "Constant", "State")}
            require(cls.__name__.casefold() not in built_in, "a built-in operator has that name")
            require(isinstance(getattr(cls, "source", None), str), "it lacks `source`, a string")
            for method in ("output_types", "compute"):
                inherited = getattr(cls, method) is getattr(CustomOperator, method)
                require(not inherited, f"it lacks the method `{method}`")
        DEFINED.get()[cls.__name__] = dataclasses.dataclass(frozen=True)(cls)

    def output_types(self, inputs: Types, quantization: Quantization | None) -> Types:
        """The shape rule. `quantization` is what the model asks of the first output."""
        raise NotImplementedError

    def compute(self, values: Sequence[Array], inputs: Types, outputs: Types) -> Sequence[Array]:
        """The NumPy reference: an array for each output."""
        raise NotImplementedError

    def parameters(self, inputs: Types, outputs: Types) -> Mapping[str, Any]:
        """The numbers, and sequences of numbers, that the C finds as `p->NAME`."""
        return {}

    @classmethod
    def read_options(cls, data: bytes) -> Mapping[str, Any]:
        """The attributes in a .tflite operator's custom options: by default, a FlexBuffers map."""
        return dict(flexbuffers.Loads(data)) if data else {}

    # The compiler's side, which checks all that the methods above return.

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        require(inputs, "it has no inputs")
        with users_code("output_types"):
            types = self.output_types([tensor.type for tensor in inputs], quantization)
        require(
            isinstance(types, list | tuple) and {type(each) for each in types} == {TensorType},
            "output_types must return a list with a TensorType for each output",
        )
        return tuple(types)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        inputs, outputs = operand_types(node)
        with users_code("compute"):
            results = self.compute([value.copy() for value in values], inputs, outputs)
            require(isinstance(results, list | tuple), "compute must return a list of arrays")
            results = tuple(map(np.asarray, results))
        given = ", ".join(f"{result.dtype}{list(result.shape)}" for result in results)
        wanted = ", ".join(map(str, outputs))
        require(given == wanted, f"compute gave {given}, and output_types says {wanted}")
        return results


def operand_types(node: Node) -> tuple[Types, Types]:
    return [tensor.type for tensor in node.inputs], [tensor.type for tensor in node.outputs]


def requested_scratch(node: Node) -> int | None:
    """The bytes that a custom operator asks for, or None if it has no method to ask with."""
    method, types = getattr(node.op, "request_scratch", None), operand_types(node)
    if not callable(method):
        return None
    try:
        inspect.signature(method).bind(*types)
    except TypeError:  # a method of the user's own that happens to have this name
        return None
    with users_code("request_scratch"):
        size = method(*types)
    require(
        isinstance(size, int | np.integer) and 0 <= size < 1 << 31,
        f"request_scratch gave {size!r:.80}, and must give a number of bytes",
    )
    return int(size)


@contextmanager
def definitions_apart() -> Iterator[_Table]:
    """Subclasses that are defined meanwhile go into the table given, not into the program's."""
    token = DEFINED.set({})
    try:
        yield DEFINED.get()
    finally:
        DEFINED.reset(token)


@contextmanager
def users_code(action: str) -> Iterator[None]:
    """Turns whatever a user's Python raises into a refusal that gives the line.

    That includes the SystemExit of `sys.exit`, which would end a command as if it had succeeded.
    """
    try:
        yield
    except (Error, KeyboardInterrupt):
        raise
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)[2:3]  # below this and our caller
        place = "".join(f" at {Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        raise Error(f"{action} failed{place}: {type(error).__name__}: {error}") from error
