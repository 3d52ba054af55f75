"""What a rule is given. A rule is a function that translates one kind of node."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from flatbuffers import flexbuffers

from micro_engine.errors import Error, require
from micro_engine.graph import (
    Draft,
    Emitter,
    Operator,
    Origin,
    Quantization,
    Shape,
    SourceOutput,
    Tensor,
)
from micro_engine.importers.catalog import construct
from micro_engine.importers.node_inputs import NodeInputs
from micro_engine.importers.tflite.file import File, FileOperator, FileTensor, default_options
from micro_engine.importers.tflite.tensors import quantization_of
from micro_engine.importers.tflite.unsigned import HELD_AS
from micro_engine.importers.tflite.variables import Variables
from micro_engine.ops.composite import requantize
from micro_engine.ops.movement import Reshape
from micro_engine.ops.product import InFloat32
from micro_engine.ops.window import Pair
from micro_engine.options import Options

Outputs = tuple[Tensor, ...]
_Record = TypeVar("_Record")


class Batched(NamedTuple):
    """The operands of a SPACE_TO_BATCH_ND."""

    source: Tensor
    block: tuple[int, ...]
    paddings: tuple[Pair, ...]


class OpenSlice(NamedTuple):
    """The operands of a SLICE whose shape depends on data. Only a CONCATENATION can use it."""

    source: Tensor
    begin: Tensor
    size: Tensor
    origin: Origin


class Stop(NamedTuple):
    """A point in the main graph at which some runs end."""

    emit: Emitter
    goes_on: Tensor
    period: int  # one in so many of the runs that get here goes on
    position: int  # among the draft's nodes
    values: dict[Hashable, Tensor]  # of the variables there


@dataclass(frozen=True)
class Notes:
    """What rules record about the tensors that they made, for later rules."""

    compact: dict[Tensor, Tensor] = field(default_factory=dict)  # dequantised weights, as stored
    bfloat16: set[Tensor] = field(default_factory=set)  # constants held as bits in an int16
    complex: set[Tensor] = field(default_factory=set)  # held as float32 with a last axis of 2
    batched: dict[Tensor, Batched] = field(default_factory=dict)
    open_slices: dict[Tensor, OpenSlice] = field(default_factory=dict)
    variables: set[Tensor] = field(default_factory=set)  # the first values of variable tensors
    huffman_steps: Iterator[int] = field(default_factory=count)
    stops: list[Stop] = field(default_factory=list)


class Scope(Protocol):
    """The subgraph that is being converted."""

    file: File
    notes: Notes
    variables: Variables
    options: Options
    depth: int  # 0 for the main graph

    def call(
        self, index: int, emit: Emitter, arguments: Sequence[Tensor], variables: Variables
    ) -> Outputs:
        """Convert another subgraph, on these arguments."""

    def variable_tensors(self, index: int) -> list[Tensor]:
        """The first values of that subgraph's variable tensors."""


@dataclass(frozen=True)
class NodeContext(NodeInputs):
    """One operator of the file: its translated inputs, its options, and ways to add nodes."""

    draft: Draft
    operator: FileOperator
    origin: Origin
    inputs: tuple[Tensor | None, ...]
    declared: tuple[FileTensor, ...]  # its outputs, whose stored shapes may be wrong
    scope: Scope
    name: str  # for its nodes; inside a subgraph, `origin` is the main graph's node
    input_dtypes: tuple[str, ...]  # as the file states them, of those that are present
    intermediates: tuple[FileTensor, ...] = ()  # they hold only the scales inside an int8 LSTM
    is_uint8: bool = False  # its int8 tensors stand for uint8 ones, and must round as those do

    def present(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    def integers(self, index: int) -> tuple[int, ...]:
        """The elements of an input that gives a shape, axes or the like."""
        tensor = self.input(index)
        self.expect_known(tensor)
        require(tensor.dtype in ("int32", "int64"), f"{tensor.name!r} must hold integers")
        return tuple(tensor.value.ravel().tolist())

    def integer(self, index: int) -> int:
        values = self.integers(index)
        require(len(values) == 1, f"{self.input(index).name!r} must hold one integer")
        return values[0]

    def pairs(self, index: int) -> tuple[Pair, ...]:
        values = self.integers(index)
        require(len(values) % 2 == 0, f"{self.input(index).name!r} must hold pairs")
        return tuple(zip(values[::2], values[1::2], strict=True))

    def options(self, table: str) -> dict[str, Any]:
        return default_options(table) | self.operator.options

    def custom_options(self, kind: type[_Record]) -> _Record:
        return custom_options(self.operator, kind)

    def expect_dtypes(self, inputs: str, outputs: str) -> None:
        """Refuses unless the file has exactly these operands: names of types, parted by spaces."""
        given = " ".join(self.input_dtypes), " ".join(each.dtype for each in self.declared)
        require(
            given == (inputs, outputs),
            f"it takes ({inputs}) to ({outputs}), and the file has ({given[0]}) to ({given[1]})",
        )

    def state(
        self, role: str, dtype: str, shape: Shape, quantization: Quantization | None = None
    ) -> Tensor:
        """A value of this node's that lasts from run to run, and starts as stored zeros."""
        require(
            not self.scope.depth, "it keeps state, which is not supported inside a loop or a branch"
        )
        self.emit.reserve(dtype, *shape)
        initial = Tensor.constant(f"{self.name}/{role}", np.zeros(shape, dtype), quantization)
        return self.scope.variables.declare((self.origin.node, role), initial)

    def keep(self, role: str, value: Tensor) -> None:
        """Gives a `state` its value for the next run."""
        self.scope.variables.assign((self.origin.node, role), value)

    @property
    def quantization(self) -> Quantization | None:
        """The quantisation that the file gives the first output."""
        return quantization_of(self.declared[0])

    @property
    def is_float(self) -> bool:
        """Whether the first output is. Each of TFLite Micro's float kernels that can take a fused
        activation clamps to the finite floats, even with none, so its operator is `finite`."""
        return self.declared[0].dtype == "float32"

    def scales_in_float32(self, older: InFloat32) -> InFloat32:
        """That field of a layer. `older` is what TFLite Micro did, up to its commit 90b983c."""
        return older if self.scope.options.rounds_dense_scales and not self.is_float else "none"

    @property
    def emit(self) -> Emitter:
        """Adds intermediate nodes. `finish`, `result` or `alias` adds the last one."""
        return Emitter(self.draft, self.name, (self.origin,))

    def finish(
        self,
        op: Operator,
        *inputs: Tensor,
        ports: Sequence[int | None] = (0,),
        quantization: Quantization | None = None,
    ) -> Outputs:
        """Adds the last node, and labels its outputs as the file operator's outputs `ports`.

        A port of None is for an extra output, such as a variable's new value.
        """
        declared = None if ports[0] is None else quantization_of(self.declared[ports[0]])
        return self.draft.add(
            op,
            inputs,
            name=self.name,
            origins=(self.origin,),
            quantization=declared or quantization,
            labels=[self._label(port) for port in ports],
        )

    def result(self, tensor: Tensor, port: int = 0) -> Outputs:
        """Makes `tensor` the output `port`, requantised if need be.

        If this rule has just made it, its node is replaced, so nothing else may read it.
        """
        tensor = requantize(self.emit, tensor, quantization_of(self.declared[port]))
        nodes, own = self.draft.nodes, tensor.type.quantization
        if nodes and nodes[-1].outputs == (tensor,) and tensor not in self.inputs:
            last = nodes.pop()
            return self.finish(last.op, *last.inputs, ports=[port], quantization=own)
        return self.alias(tensor, port)

    def alias(self, tensor: Tensor, port: int = 0) -> Outputs:
        """Makes `tensor` the output `port`, with the same bytes and the file's quantisation."""
        return self.finish(Reshape(tensor.shape), tensor, ports=[port])

    def _label(self, port: int | None) -> tuple[str, SourceOutput | None]:
        if port is None:
            return f"{self.name}/state", None
        is_shown = not (self.scope.depth or self.declared[port].dtype in HELD_AS)
        source = SourceOutput(self.origin.node, port) if is_shown else None
        return self.declared[port].name, source


Rule = Callable[[NodeContext], Outputs]


def custom_options(operator: FileOperator, kind: type[_Record]) -> _Record:
    """A dataclass of numbers, from a CUSTOM operator's FlexBuffers map.

    Only its own keys are decoded, so a damaged map cannot take long.
    """
    try:
        stored = flexbuffers.GetRoot(operator.custom_options).AsMap
        keys = stored.Keys
        names = {keys[index].AsKey for index in range(min(len(keys), 256))}
        given = {f.name: stored[f.name] for f in fields(cast(Any, kind)) if f.name in names}
        values = {name: v.Value if v.IsNumeric or v.IsBool else None for name, v in given.items()}
    except Exception as error:  # the library raises many kinds for damaged data
        raise Error("its options are not a FlexBuffers map") from error
    return construct(kind, values, noun="option")
