"""The ends of detectors: TFLite's post-processing, and models that only pass on their scores."""

from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from micro_engine import ops
from micro_engine.graph import Evaluator, Port
from micro_engine.loading import import_model
from micro_engine.options import Options
from tests.support.graphs import variable


def random_anchors(rng, count):
    """Each is y, x, height and width."""
    return np.float32(np.hstack([rng.random((count, 2)), rng.uniform(0.2, 0.6, (count, 2))]))


def dequantized(file, tensor):
    real = file.tensor(file.subgraph.tensors[tensor].shape, "float32")
    file.operator("DEQUANTIZE", [tensor], [real])
    return real


def write_post_process(file, offsets, scores, anchors, **changes):
    options = {
        "max_detections": 6,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_score_threshold": 0.5,
        "nms_iou_threshold": 0.3,
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0},
        **changes,
    }
    rows = min(options["max_detections"] * options["max_classes_per_detection"], 1000)
    shapes = (1, rows, 4), (1, rows), (1, rows), (1,)
    inputs = [offsets, scores, file.constant(anchors)]
    outputs = [file.output(shape, "float32") for shape in shapes]
    operator = file.operator("CUSTOM", inputs, outputs, custom="TFLite_Detection_PostProcess")
    operator.customOptions = list(flexbuffers.Dumps(options))
    return operator


def ending(sketch, *outputs, picture=(1, 32, 64, 3)):
    """A model that makes its outputs from inputs, which follow a picture that it ignores."""
    results = [sketch.add(ops.Reshape(each.shape), each) for each in outputs]
    graph = sketch.graph(*results)
    unread = Port("picture", variable(picture, "int8", 1 / 255, -128))
    return replace(graph, inputs=(unread, *graph.inputs))


def with_steps(model, *after, before=()):
    return import_model(model, Options(pipeline={"before": list(before), "after": list(after)}))


def run(graph, *inputs):
    """The outputs of a graph made by `ending`."""
    picture = graph.inputs[0].tensor
    return Evaluator(graph)(np.zeros(picture.shape, picture.dtype), *inputs)
