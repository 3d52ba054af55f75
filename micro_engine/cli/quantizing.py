"""The command `quantize`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from micro_engine.analysis.noise import Measurement, Noise, constant_bytes, measure
from micro_engine.cli.data import Samples, refuse_overwriting
from micro_engine.cli.data_flags import (
    ClassNames,
    Columns,
    LabelColumn,
    LabelsFile,
    PixelRange,
    class_names,
    reading,
)
from micro_engine.cli.flags import (
    ChannelsLast,
    InputShapes,
    ModelPath,
    Outputs,
    Pipeline,
    Plugins,
    States,
    reading_keywords,
)
from micro_engine.cli.labelled_data import read_calibration
from micro_engine.cli.terminal import say, say_table
from micro_engine.dumps import dump
from micro_engine.errors import about, require
from micro_engine.graph import Array, Graph, TensorType
from micro_engine.image import TensorInfo
from micro_engine.loading import import_model
from micro_engine.options import Options
from micro_engine.pipeline import int8_inputs, read_pipeline, steps_before
from micro_engine.progress import progress, tracked
from micro_engine.quantization import Quantized, quantize_graph
from micro_engine.quantizer import model_inputs

_POOR_DB = 20  # the noise is then a tenth of the signal


class _Mode(StrEnum):
    int8 = "int8"
    int16x8 = "int16x8"


class _Edges(StrEnum):
    float32 = "float32"
    int8 = "int8"
    int16 = "int16"


def quantize_command(
    model: ModelPath,
    calibration: Annotated[
        Path, typer.Option(metavar="DATA", help="Typical inputs, as `run` takes them.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.json", help="The quantised model.")
    ],
    mode: Annotated[_Mode, typer.Option(help="int16x8 has 16-bit activations.")] = _Mode.int8,
    io: Annotated[_Edges, typer.Option(help="The type of inputs and outputs.")] = _Edges.float32,
    labels: LabelsFile = None,
    label_column: LabelColumn = None,
    classes: ClassNames = None,
    pixel_range: PixelRange = None,
    columns: Columns = None,
    pipeline: Pipeline = None,
    input_shape: InputShapes = None,
    outputs: Outputs = None,
    plugin: Plugins = None,
    channels_last: ChannelsLast = False,
    state: States = None,
) -> None:
    """Turn a float model into an integer one, and print how much noise that adds."""
    require(output.suffix.lower() == ".json", f"--output {output} must end in .json")
    refuse_overwriting("--output", output, model, calibration, labels, pipeline)
    how = reading(False, pixel_range, columns, label_column)
    options = Options(**reading_keywords(input_shape, outputs, plugin, channels_last, state))
    graph = import_model(model, options)
    with about(str(model)):
        described = read_pipeline(pipeline) if pipeline else None
        steps = steps_before(described, graph) if described else None
        prescribed = int8_inputs(described, graph) if described else {}
    infos = [_info(name, tensor.type) for name, tensor in (steps or graph).inputs]
    read, truth = read_calibration(
        calibration,
        infos,
        how,
        (steps or graph).sensors,
        labels,
        class_names(classes),
        graph,
        described,
    )
    with about(str(calibration)):
        samples = _through(steps, read) if steps else read.inputs

    say(f"Calibrating on {len(samples):,} sample{'s' * (len(samples) > 1)}")
    with progress("Quantising"):
        with about(str(model)):
            quantized = quantize_graph(graph, samples, mode.value, io.value, prescribed)
            with tracked(samples, "Measuring the noise") as followed:
                found = measure(quantized, followed)
        dump(quantized.graph, output)
    _say_noise(quantized, found)
    say(f"\nconstants: {constant_bytes(graph):,} -> {constant_bytes(quantized.graph):,} bytes")
    if truth:
        before, after = np.equal(np.transpose(found.classes), truth).mean(axis=1)
        say(f"accuracy: {before:.2%} in float -> {after:.2%} in {mode.value}")
    for note in quantized.notes:
        say(f"note: {note}")
    if any(noise.decibels is not None and noise.decibels < _POOR_DB for noise in found.outputs):
        remedy = "try --mode int16x8, or " * (mode is _Mode.int8)
        say(f"note: an output is below {_POOR_DB} dB; {remedy}look for outliers in the samples")
    say(f"Wrote {output}, which every command takes as a model")
    if pipeline:
        say(f"It holds the model alone, so give --pipeline {pipeline} with it")


def _through(steps: Graph, read: Samples) -> list[tuple[Array, ...]]:
    streams = (read.inputs[runs.start : runs.stop] for _, runs in read.streams)
    made = (sample for stream in streams for sample in model_inputs(steps, stream))
    with tracked(made, "Running the pipeline", len(read.inputs)) as followed:
        return list(followed)


def _info(name: str, type_: TensorType) -> TensorInfo:
    scale = type_.scale if type_.quantization else 0
    return TensorInfo(name, type_.dtype, type_.shape, type_.bytes, scale, type_.zero_point)


def _say_noise(quantized: Quantized, found: Measurement) -> None:
    rows = [
        (
            node.origins[0].node if node.origins else "",
            type(node.op).__name__,
            output.type,
            _decibels(noise),
            node.origins[0].name if node.origins else node.name,
        )
        for (node, output, *_), noise in zip(quantized.layers, found.layers, strict=True)
    ]
    say()
    say_table((">op", "operator", "output", ">SNR dB", "name"), rows)
    say()
    for index, (name, tensor) in enumerate(quantized.graph.inputs):
        if tensor.type.quantization:
            say(f"input {index} {name!r}: {tensor.type}, {tensor.type.quantization}")
    for index, (name, tensor) in enumerate(quantized.graph.outputs):
        parameters = f", {tensor.type.quantization}" if tensor.type.quantization else ""
        ratio = _decibels(found.outputs[index])
        say(f"output {index} {name!r}: {tensor.type}{parameters}, SNR {ratio} dB")


def _decibels(noise: Noise) -> str:
    return "-" if noise.decibels is None else f"{noise.decibels:.1f}"
