"""The cases in which an oracle is known to be wrong. docs/verification.md has the list."""

from collections.abc import Sequence

import numpy as np

from micro_engine.analysis.verification.differences import Difference, Run, Sample, are_near
from micro_engine.analysis.verification.oracles import Oracle
from micro_engine.analysis.verification.subject import Subject
from micro_engine.graph import Graph
from micro_engine.importers import read_model
from micro_engine.importers.tflite.context import custom_options
from micro_engine.importers.tflite.detection import POST_PROCESS, PostProcess
from micro_engine.importers.tflite.file import FileOperator, FileTensor, Subgraph, read_file

_WRONG_SHAPES = "it trusts shapes that the file stores wrongly"
_DYNAMIC_RANGE = "it does not compute in floats with dynamic-range weights"
_NO_ZERO_POINT = "it does not fill with the zero point"
_ZERO_POINT_TWICE = "it takes the zero point off once too often"
_WHEN_QUANTIZED = {
    "SPACE_TO_BATCH_ND": _NO_ZERO_POINT,
    "ZEROS_LIKE": _NO_ZERO_POINT,
    "ADD_N": _ZERO_POINT_TWICE,
    "CUMSUM": _ZERO_POINT_TWICE,
    "DIV": "it shifts a small dividend by more than 31 bits",
    "NEG": "it negates the stored value",
}
_NEVER_RESCALED = (
    "RELU6 CONCATENATION MINIMUM MAXIMUM AVERAGE_POOL_2D MAX_POOL_2D RESHAPE SQUEEZE EXPAND_DIMS "
    "TRANSPOSE PAD PADV2 MIRROR_PAD SLICE STRIDED_SLICE SPLIT SPLIT_V PACK UNPACK GATHER"
)


def known_fault(
    oracle: Oracle,
    subject: Subject,
    graph: Graph,
    difference: Difference,
    samples: Sequence[Sample],
    ours: Sequence[Run],
    theirs: Sequence[Run],
) -> str | None:
    """The known fault of this oracle that explains `difference`, if there is one."""
    if oracle.suffix == ".onnx":
        is_quantized = any(t.type.quantization for node in graph.nodes for t in node.outputs)
        is_rounding = is_quantized and are_near(graph, ours, theirs)
        return "it rounds quantised layers otherwise than TFLite Micro" if is_rounding else None
    main, *others = read_file(read_model(subject.path)).subgraphs
    suspects = sorted(origin.node for origin in difference.suspects)
    sample, run = subject.inputs(samples[difference.sample]), theirs[difference.sample]
    if oracle.key == "tflite-micro" and _has_wrong_shapes(graph, run, max(suspects, default=0)):
        return _WRONG_SHAPES
    if oracle.key == "litert" and any(
        _suppresses_ties(main, each, sample, run) for each in suspects
    ):
        return "its suppression takes equal scores in no fixed order"
    operators = [(main, main.operators[number]) for number in suspects]
    if any(operator.kind in ("WHILE", "IF") for _, operator in operators):
        operators += [(other, operator) for other in others for operator in other.operators]
    for subgraph, operator in operators:
        reason = _fault(oracle, subgraph, operator, difference)
        # LiteRT rounds the activations of such a layer, which explains only a small difference.
        is_rounding = oracle.key == "litert" and reason == _DYNAMIC_RANGE
        if reason and (not is_rounding or are_near(graph, ours, theirs)):
            return f"in {operator.kind}, {reason}"
    return None


def _has_wrong_shapes(graph: Graph, run: Run, last: int) -> bool:
    return any(
        run.layers[tensor.source].shape != tensor.shape
        for node in graph.nodes
        for tensor in node.outputs
        if tensor.source and tensor.source in run.layers and tensor.source.node <= last
    )


def _suppresses_ties(main: Subgraph, number: int, sample: Sample, run: Run) -> bool:
    operator = main.operators[number]
    if not operator.kind.startswith("NON_MAX_SUPPRESSION"):
        return False
    known = dict(zip(main.inputs, sample, strict=False))
    known |= {main.operators[node].outputs[port]: x for (node, port), x in run.layers.items()}
    scores = known.get(operator.inputs[1])
    return scores is not None and np.unique(scores).size < scores.size


def _fault(
    oracle: Oracle, subgraph: Subgraph, operator: FileOperator, difference: Difference
) -> str | None:
    inputs = [subgraph.tensors[index] for index in operator.inputs if index >= 0]
    if not operator.outputs:
        return None
    kind, output = operator.kind, subgraph.tensors[operator.outputs[0]]
    changes_batch = kind in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
    if oracle.key == "tflite-micro" and changes_batch and inputs[0].shape[:1] == output.shape[:1]:
        return _WRONG_SHAPES
    if oracle.key == "tflite-micro" and operator.custom_name == POST_PROCESS:
        has_groups = custom_options(operator, PostProcess).group > 1
        return "it misplaces the rows of several classes for a box" if has_groups else None
    if oracle.key == "litert" and _reads_sparse_as_dense(subgraph, operator):
        return "it dequantises sparse weights as if they were dense"
    if output.dtype == "float32":
        is_hybrid = kind != "DEQUANTIZE" and any(t.scales and t.dtype != "float32" for t in inputs)
        return _DYNAMIC_RANGE if is_hybrid else None
    if not output.scales:
        is_clamped = kind == "ADD" and operator.options.get("FusedActivationFunction")
        return "it skips the activation of integers" if is_clamped else None
    if kind in _NEVER_RESCALED.split() and any(_is_rescaled(each, output) for each in inputs):
        return "it does not rescale"
    if oracle.key == "litert" and kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return "its integer arithmetic is not TFLite Micro's"
    # An all-uint8 operator has to round as LiteRT does, unless it has to multiply two inputs.
    has_computed_weights = kind == "FULLY_CONNECTED" and not inputs[1].data
    follows_litert = output.dtype == "uint8" and kind != "QUANTIZE" and not has_computed_weights
    if oracle.key == "litert" and difference.gap.largest <= 1 and not follows_litert:
        return "it rounds otherwise than TFLite Micro"
    return _WHEN_QUANTIZED.get(kind)


def _reads_sparse_as_dense(subgraph: Subgraph, operator: FileOperator) -> bool:
    return any(
        each.kind == "DEQUANTIZE"
        and subgraph.tensors[each.inputs[0]].encoding
        and each.outputs[0] in operator.inputs
        for each in subgraph.operators
    )


def _is_rescaled(source: FileTensor, output: FileTensor) -> bool:
    quantization = source.scales, source.zero_points
    return bool(source.scales) and quantization != (output.scales, output.zero_points)
