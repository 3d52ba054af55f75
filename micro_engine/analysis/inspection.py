"""`me.inspect`: what a model holds, layer by layer, even when it cannot be compiled."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

from micro_engine.analysis.labels import Exported, labels
from micro_engine.analysis.reports import ImageReport, LayerReport, ModelReport, TensorReport
from micro_engine.compiler import ALREADY_COMPILED, Model, Source
from micro_engine.errors import Error, about, require
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.graph.attributes import all_tensors, subgraphs
from micro_engine.image.decoding import decode
from micro_engine.image.reader import Image, is_image
from micro_engine.importers import Contents, find_model, onnx, read_model
from micro_engine.importers.plugins import CustomOperators, custom_operators
from micro_engine.importers.tflite import unsupported_nodes
from micro_engine.importers.tflite.cutting import layer_name
from micro_engine.importers.tflite.file import File, FileTensor, read_file
from micro_engine.kernels import stores_nibbles
from micro_engine.loading import import_model, read_graph
from micro_engine.options import Options
from micro_engine.progress import progress


@progress("Reading the model")
def inspect(
    model: Source | Model,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] = (),
    plugins: Sequence[str | os.PathLike[str]] = (),
    channels_last: bool = False,
    states: Mapping[str, str] | None = None,
    array: str | None = None,
    input_values: Mapping[str, npt.ArrayLike] | None = None,
) -> ModelReport | ImageReport:
    """A model's layers, or the sections of an image file. The keywords are those of `load`."""
    options = Options(
        input_shapes=input_shapes or {},
        outputs=outputs,
        plugins=plugins,
        channels_last=channels_last,
        states=states or {},
        array=array,
        input_values={} if input_values is None else input_values,
    )
    if isinstance(model, Model):
        require(options == Options(), ALREADY_COMPILED)
        return inspect_compiled(model)
    if not isinstance(model, str | os.PathLike):
        return inspect_graph(import_model(model, options))
    with about(os.fspath(model)):
        data = read_model(Path(model))
        if is_image(data):
            return ImageReport(**decode(Image(data)))
    return _of_model_file(Path(model), data, options)


def _of_model_file(path: Path, data: bytes, options: Options) -> ModelReport:
    custom = custom_operators(options.plugins)
    with about(str(path)):
        contents, graph, refusal = find_model(path, data, options.array), None, None
        try:
            graph = read_graph(path, contents, options, custom)
        except Error as error:
            if contents.format.suffix == ".json":
                raise
            graph, refusal = None, str(error)
        report = _of_any(path, contents, graph, options, custom)
    # What a model that imports still holds is in branches that are ruled out.
    return replace(report, unsupported={} if graph else report.unsupported, refusal=refusal)


def inspect_compiled(model: Model) -> ModelReport:
    """The report on a model's file, or on its graph if that is gone. It runs no plug-in again."""
    path, graph, options = model._file, model._graph, model._options
    if not path:
        return inspect_graph(graph)
    with about(str(path)):
        contents = find_model(path, read_model(path), options.array)
        return replace(_of_any(path, contents, graph, options, {}), unsupported={})


def _of_any(
    path: Path, contents: Contents, graph: Graph | None, options: Options, custom: CustomOperators
) -> ModelReport:
    suffix, data = contents.format.suffix, contents.data
    if graph and suffix == ".json":
        return inspect_graph(graph)
    if suffix == ".onnx":
        return _of_onnx(data, path, graph, options)
    return _of_file(read_file(data), graph, options, custom)


def inspect_graph(graph: Graph) -> ModelReport:
    packed = _packed(graph)
    layers = tuple(
        _layer(
            node.origins[0].node if node.origins else None,
            node.name,
            type(node.op).__name__,
            tuple(_tensor(each, each in packed) for each in node.inputs),
            tuple(map(_tensor, node.outputs)),
            node_macs(node),
        )
        for node in graph.nodes
    )
    return ModelReport(
        tuple(replace(_tensor(tensor), name=name) for name, tensor in graph.inputs),
        tuple(replace(_tensor(tensor), name=name) for name, tensor in graph.outputs),
        _labelled(layers, names=[n.origins[0].name if n.origins else n.name for n in graph.nodes]),
        sum(layer.macs for layer in layers),
        _weight_bytes(graph),
        {},
        None,
    )


def _of_file(
    file: File, graph: Graph | None, options: Options, custom: CustomOperators
) -> ModelReport:
    """A .tflite file's own operators. Shapes inferred in `graph` replace the stored ones."""
    main = file.subgraphs[0]
    tensors = list(map(_file_tensor, main.tensors))
    macs: Counter[int] = Counter()
    given = tuple(
        index
        for index in main.inputs
        if options.input_values.keys().isdisjoint(
            (tensors[index].name, file.input_names.get(index))
        )
    )
    if graph:
        for index, (_, tensor) in zip(given, graph.inputs, strict=False):
            tensors[index] = replace(tensors[index], shape=tensor.shape)
        for node in graph.nodes:
            macs.update({origin.node: node_macs(node) for origin in node.origins[:1]})
            for tensor in node.outputs:
                if tensor.source:
                    index = main.operators[tensor.source.node].outputs[tensor.source.port]
                    tensors[index] = replace(tensors[index], shape=tensor.shape)
    layers = []
    for number, operator in enumerate(main.operators):
        inputs = tuple(tensors[index] for index in operator.inputs if index >= 0)
        outputs = tuple(tensors[index] for index in operator.outputs)
        kind = operator.custom_name if operator.kind == "CUSTOM" else operator.kind
        count = macs[number] if graph else _macs(kind, inputs, outputs)
        layers.append(_layer(number, layer_name(main, number), kind, inputs, outputs, count))

    # Where the converter appends a conversion to an output, its input has that name and a digit.
    named = {main.tensors[index].name: name for index, name in file.output_names.items()}
    written = [named.get(layer.name) or named.get(layer.name[:-1], "") for layer in layers]

    def ports(indices: tuple[int, ...], names: dict[int, str]) -> tuple[TensorReport, ...]:
        return tuple(replace(tensors[i], name=names.get(i, tensors[i].name)) for i in indices)

    return ModelReport(
        ports(given, file.input_names),
        inspect_graph(graph).outputs if graph else ports(main.outputs, file.output_names),
        _labelled(layers, written),
        sum(layer.macs for layer in layers),
        sum(len(tensor.data or b"") for each in file.subgraphs for tensor in each.tensors),
        unsupported_nodes(file, options, custom),
        None,
    )


def _of_onnx(data: bytes, path: Path, graph: Graph | None, options: Options) -> ModelReport:
    """An ONNX file's nodes, in the file's layout. A type that cannot be inferred is "?"."""
    file = onnx.read_file(data, path, options)
    main, (tensors, nodes) = file.main, onnx.survey(file, options)
    held = {*main.constants, *(n for node in main.nodes if not node.reads for n in node.outputs)}
    macs: Counter[int] = Counter()
    listed: Counter[int] = Counter()  # bytes of weights that a classical model has as attributes
    named = set(tensors.values())
    for converted in nodes:
        index = converted.origins[0].node
        macs[index] += node_macs(converted)
        if main.nodes[index].kind.startswith("ai.onnx.ml."):
            own = (each for each in converted.inputs if each.data is not None and each not in named)
            listed[index] += sum(each.type.bytes for each in own)

    def report(name: str, tensor: Tensor) -> TensorReport:
        found = replace(_tensor(tensor), name=name, weight_bytes=tensor.type.bytes * (name in held))
        if (stored := main.constants.get(name)) and stored.dtype in ("int4", "uint4"):
            return replace(found, dtype=stored.dtype, weight_bytes=-(-tensor.type.size // 2))
        return found

    def reports(names: Iterable[str]) -> tuple[TensorReport, ...]:
        return tuple(
            report(name, t) if (t := tensors.get(name)) else TensorReport(name, "?", (), (), (), 0)
            for name in filter(None, names)
        )

    layers = tuple(
        _layer(*node.origin(i), node.kind, reports(node.inputs), reports(node.outputs), macs[i])
        for i, node in enumerate(main.nodes)
    )
    layers = tuple(
        replace(x, weight_bytes=x.weight_bytes + listed[i]) for i, x in enumerate(layers)
    )
    imported = graph and inspect_graph(graph)
    return ModelReport(
        imported.inputs if imported else reports(each.name for each in main.inputs),
        imported.outputs if imported else reports(each.name for each in main.outputs),
        _labelled(layers, [node.module for node in main.nodes]),
        macs.total(),
        sum(each.weight_bytes for each in reports(held)) + listed.total(),
        onnx.unsupported_nodes(file),
        None,
    )


def _layer(
    index: int | None,
    name: str,
    operator: str,
    inputs: tuple[TensorReport, ...],
    outputs: tuple[TensorReport, ...],
    macs: int,
) -> LayerReport:
    weight_bytes = sum(tensor.weight_bytes for tensor in inputs)
    return LayerReport(index, name, operator, inputs, outputs, macs, weight_bytes)


def _labelled(
    layers: Sequence[LayerReport], hints: Sequence[str] = (), names: Sequence[str] = ()
) -> tuple[LayerReport, ...]:
    """`names` stand in for the layers' own, as those of the source nodes do for a graph's."""
    exported = [
        Exported(
            names[at] if names else layer.name,
            layer.operator,
            [each.name for each in layer.inputs[1:]],
            hints[at] if hints else "",
        )
        for at, layer in enumerate(layers)
    ]
    pairs = zip(layers, labels(exported), strict=True)
    return tuple(replace(layer, label=label) for layer, label in pairs)


def _packed(graph: Graph) -> set[Tensor]:
    """The weights that take half a byte each."""
    return {node.inputs[1] for node in graph.nodes if stores_nibbles(node)}


def _tensor(tensor: Tensor, is_packed: bool = False) -> TensorReport:
    found = tensor.type.quantization
    scales, zero_points = (found.scales, found.zero_points) if found else ((), ())
    stored = 0 if tensor.data is None else -(-tensor.type.bytes // (1 + is_packed))
    return TensorReport(tensor.name, tensor.dtype, tensor.shape, scales, zero_points, stored)


def _file_tensor(tensor: FileTensor) -> TensorReport:
    scales = tuple(scale if np.isfinite(scale) else None for scale in tensor.scales)
    stored = len(tensor.data or b"")
    return TensorReport(tensor.name, tensor.dtype, tensor.shape, scales, tensor.zero_points, stored)


def _weight_bytes(graph: Graph) -> int:
    packed = _packed(graph)
    own = sum(_tensor(each, each in packed).weight_bytes for each in all_tensors(graph))
    return own + sum(_weight_bytes(g) for node in graph.nodes for g in subgraphs(node).values())


def node_macs(node: Node) -> int:
    """Multiply-accumulates. A subgraph counts once: only a run can tell how often it executes."""
    inner = sum(node_macs(each) for graph in subgraphs(node).values() for each in graph.nodes)
    return inner + _macs(type(node.op).__name__, node.inputs, node.outputs)


def _macs(
    kind: str, inputs: Sequence[Tensor | TensorReport], outputs: Sequence[Tensor | TensorReport]
) -> int:
    """`kind` is a micro-engine or a TFLite operator name. MACs on padding are counted too."""
    if len(inputs) < 2 or not outputs:
        return 0
    filters, results = inputs[1].shape, math.prod(outputs[0].shape)
    if kind in ("Conv2D", "FullyConnected", "CONV_2D", "FULLY_CONNECTED"):
        return results * math.prod(filters[1:])
    if kind == "DEPTHWISE_CONV_2D":
        return results * math.prod(filters[:-1])
    if kind in ("MatMul", "BATCH_MATMUL"):
        return results * math.prod(inputs[0].shape[-1:])
    return 0
