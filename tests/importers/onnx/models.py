"""Writes ONNX models, and compares what they import as with ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import micro_engine as me
from micro_engine.graph import Evaluator


@dataclass
class Net:
    """`net.Conv(x, weights, pads=[...])` adds a node. What is not a name becomes an initializer."""

    opset: int = 20
    prefix: str = "t"
    inputs: list = field(default_factory=list)
    samples: dict = field(default_factory=dict)
    nodes: list = field(default_factory=list)
    constants: list = field(default_factory=list)
    functions: list = field(default_factory=list)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def input(self, *shape, dtype="float32", name=None):
        name, sizes = name or f"x{len(self.inputs)}", [s if type(s) is int else 1 for s in shape]
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        values = self.random.normal(size=sizes)
        self.samples[name] = (values if dtype == "float32" else (40 * values).astype(int)).astype(
            dtype
        )
        return name

    def conv(self, x, inputs, outputs, size=(3, 3), **attributes):
        attributes.setdefault("pads", [side // 2 for side in size] * 2)
        weights = self.weights(outputs, inputs, *size)
        return self.Conv(x, weights, self.weights(outputs) / 4, **attributes)

    def batch_norm(self, x, channels):
        *statistics, spread = (self.weights(channels) for _ in range(4))
        return self.BatchNormalization(x, *statistics, spread**2 + 0.5)

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{self.prefix}{len(self.nodes)}_{port}" for port in range(outputs)]
            self.nodes.append(
                helper.make_node(kind, list(map(self._name, inputs)), names, **attributes)
            )
            return names if outputs > 1 else names[0]

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"{self.prefix}_constant{len(self.constants)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def graph(self, *outputs):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, declared, self.constants)

    def model(self, *outputs):
        versions = {"": self.opset, "com.microsoft": 1, "local": 1}
        opsets = [helper.make_opsetid(*each) for each in versions.items()]
        return helper.make_model(
            self.graph(*outputs), opset_imports=opsets, functions=self.functions, ir_version=10
        )

    def save(self, folder, *outputs, **keywords):
        onnx.save(self.model(*outputs), folder / "model.onnx", **keywords)
        return folder / "model.onnx"


def onnx_runtime(path, samples):
    """Unoptimised, since its fused integer kernels saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options).run(None, samples)


def optimized(path, level):
    """The file that ONNX Runtime saves at a level such as "ENABLE_ALL"."""
    options, saved = onnxruntime.SessionOptions(), path.with_name("optimized.onnx")
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(saved), 4
    onnxruntime.InferenceSession(path, options)
    return saved


def assert_close(found, expected, tolerance=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=1e-4, atol=tolerance)


def check(net, folder, *outputs, tolerance=1e-4):
    """The imported graph, once its NumPy reference has matched ONNX Runtime."""
    path = net.save(folder, *outputs)
    graph = me.load(path)
    assert_close(
        Evaluator(graph)(*net.samples.values()), onnx_runtime(path, net.samples), tolerance
    )
    return graph


def run_compiled(model, *inputs, **options):
    with me.Engine(me.compile(model, target="host", **options)) as engine:
        outputs = engine(*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def kinds(graph):
    """The operators that cost something."""
    return [kind for node in graph.nodes if (kind := type(node.op).__name__) != "Reshape"]
