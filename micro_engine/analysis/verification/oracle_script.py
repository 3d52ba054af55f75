"""Runs a model in an oracle's library. It is a separate process, since that library may abort.

    python oracle_script.py ORACLE MODEL INPUTS.npz RESULTS.npz [layers]

Inputs are keyed SAMPLE/INDEX, outputs SAMPLE/INDEX, and the layers' outputs SAMPLE/NODE/PORT.
Among the inputs, `feedback` has pairs of an output and the input that it sets for the next sample.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

_Values = dict[str, Any]
_Run = Callable[[list[Any]], _Values]

_ARENA_BYTES = 1 << 28
_INTEGER_NODES = ("QLinear", "QAttention", "MatMulInteger", "DynamicQuantize")


def _tflite_micro(path: Path, layers: bool) -> _Run:
    runtime = import_module("tflite_micro.python.tflite_micro.runtime")
    modes, data = runtime.InterpreterConfig, path.read_bytes()
    mode = modes.kPreserveAllTensors if layers else modes.kAllocationRecording
    interpreter = runtime.Interpreter.from_bytes(data, None, _ARENA_BYTES, mode)
    outputs, inner = _tensor_indices(data, layers)

    def run(inputs: list[Any]) -> _Values:
        for index, value in enumerate(inputs):
            interpreter.set_input(value, index)
        if interpreter._interpreter.Invoke():  # a CIRCULAR_BUFFER has ended the run early
            return {}
        values = {key: interpreter.get_output(int(key)) for key in outputs}
        return values | {
            key: interpreter.GetTensor(at, 0)["tensor_data"] for key, at in inner.items()
        }

    return run


def _litert(path: Path, layers: bool) -> _Run:
    module, data = import_module("ai_edge_litert.interpreter"), path.read_bytes()
    interpreter = module.Interpreter(
        model_content=data,
        experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=layers,
    )
    outputs, inner = _tensor_indices(data, layers)

    def run(inputs: list[Any]) -> _Values:
        pairs = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for detail, value in pairs:
            if tuple(detail["shape"]) != value.shape:
                interpreter.resize_tensor_input(detail["index"], value.shape)
                interpreter.allocate_tensors()
        for detail, value in pairs:
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        return {key: interpreter.get_tensor(at) for key, at in (outputs | inner).items()}

    interpreter.allocate_tensors()
    return run


def _tensor_indices(data: bytes, layers: bool) -> tuple[dict[str, int], dict[str, int]]:
    """The file's tensor indices of the model's outputs and, with `layers`, of every layer's."""
    schema = import_module("tflite")
    main = schema.Model.GetRootAs(data).Subgraphs(0)
    operators = map(main.Operators, range(main.OperatorsLength() if layers else 0))
    return {str(index): main.Outputs(index) for index in range(main.OutputsLength())}, {
        f"{node}/{port}": operator.Outputs(port)
        for node, operator in enumerate(operators)
        for port in range(operator.OutputsLength())
        if main.Tensors(operator.Outputs(port)).Type() != schema.TensorType.RESOURCE
    }


def _onnxruntime(path: Path, layers: bool) -> _Run:
    onnx, runtime = import_module("onnx"), import_module("onnxruntime")
    model = onnx.load(path)
    _without_maps(model)
    names = {str(index): output.name for index, output in enumerate(model.graph.output)}
    for number, node in enumerate(model.graph.node if layers else ()):
        for port, name in enumerate(node.output):
            if name and name not in names.values():
                model.graph.output.add().name = name
            names |= {f"{number}/{port}": name} if name else {}
    # ONNX Runtime's integer kernels saturate on x86 without VNNI. So it may not fuse QDQ nodes into
    # them, and a model that has integer nodes gets their exact variants.
    options, levels = runtime.SessionOptions(), runtime.GraphOptimizationLevel
    has_integer_nodes = any(node.op_type.startswith(_INTEGER_NODES) for node in model.graph.node)
    options.graph_optimization_level = (
        levels.ORT_ENABLE_ALL if has_integer_nodes else levels.ORT_DISABLE_ALL
    )
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(inputs: list[Any]) -> _Values:
        feed = {each.name: value for each, value in zip(session.get_inputs(), inputs, strict=True)}
        values = session.run(None, feed)
        by_name = {each.name: v for each, v in zip(session.get_outputs(), values, strict=True)}
        found = {key: by_name[name] for key, name in names.items()}
        texts = [key for key, value in found.items() if getattr(value, "dtype", None) == "O"]
        # The compiler holds text as indices. Those of an output are matched up by its labels.
        found |= {key: found[key].astype(str) for key in texts}
        return {key: value for key, value in found.items() if key not in texts or "/" not in key}

    return run


def _without_maps(model: Any) -> None:
    """Lets each ZipMap pass its tensor on, as it does in the compiler."""
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.op_type, node.domain = "Identity", ""
            node.ClearField("attribute")
            for output in model.graph.output:
                output.ClearField("type")


def _held(value: Any) -> Any:
    """A copy, with complex numbers as the compiler holds them: pairs along one more axis."""
    return np.stack([value.real, value.imag], -1) if np.iscomplexobj(value) else np.array(value)


def _main(oracle: str, model: str, inputs: str, results: str, layers: str = "") -> None:
    start = {"tflite-micro": _tflite_micro, "litert": _litert, "onnxruntime": _onnxruntime}[oracle]
    run, samples = start(Path(model), bool(layers)), dict[str, list[Any]]()
    given, values = dict(np.load(inputs)), dict[str, Any]()
    feedback, state = given.pop("feedback").tolist(), dict[int, Any]()
    for key, value in given.items():
        samples.setdefault(key.partition("/")[0], []).append(value)
    for number, sample in samples.items():
        found = run([state.get(index, value) for index, value in enumerate(sample)])
        values |= {f"{number}/{key}": _held(value) for key, value in found.items()}
        state |= {input_: values[f"{number}/{output}"] for output, input_ in feedback if found}
    np.savez(results, **values)


if __name__ == "__main__":
    _main(*sys.argv[1:])
