"""The command `quantize`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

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
    ArrayName,
    ChannelsLast,
    InputShapes,
    InputValues,
    ModelPath,
    Outputs,
    Pipeline,
    Plugins,
    States,
    reading_keywords,
)
from micro_engine.cli.labelled_data import read_calibration
from micro_engine.cli.quantization_report import say_report
from micro_engine.cli.terminal import say
from micro_engine.dumps import dump
from micro_engine.errors import about, require
from micro_engine.graph import Array, TensorType
from micro_engine.image import TensorInfo
from micro_engine.loading import import_model
from micro_engine.options import Options
from micro_engine.passes.float_ports import float32_ports
from micro_engine.progress import progress, tracked
from micro_engine.quantization import Request, quantize_graph
from micro_engine.quantizer import Feed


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
    min_snr: Annotated[
        float | None,
        typer.Option(metavar="DB", help="Find the cheapest mix of types with this SNR."),
    ] = None,
    max_accuracy_drop: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Find the cheapest mix that loses at most this."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="LAYER=TYPE", help="Set a layer to int8, int16 or float by hand."),
    ] = None,
    weight_bits: Annotated[
        int, typer.Option(metavar="4|8", help="4 halves the weights of the layers that bear it.")
    ] = Request.weight_bits,
    target: Annotated[
        str, typer.Option(help="The core on which a mix is to be cheap.")
    ] = Request.target,
    hold_out: Annotated[
        float, typer.Option(metavar="PERCENT", help="The samples to report on, not calibrate on.")
    ] = Request.hold_out,
    labels: LabelsFile = None,
    label_column: LabelColumn = None,
    classes: ClassNames = None,
    pixel_range: PixelRange = None,
    columns: Columns = None,
    pipeline: Pipeline = None,
    array: ArrayName = None,
    input_shape: InputShapes = None,
    input_value: InputValues = None,
    outputs: Outputs = None,
    plugin: Plugins = None,
    channels_last: ChannelsLast = False,
    state: States = None,
) -> None:
    """Turn a float model into an integer one, and print how much noise that adds."""
    require(output.suffix.lower() == ".json", f"--output {output} must end in .json")
    refuse_overwriting("--output", output, model, calibration, labels, pipeline)
    request = Request(
        mode=mode.value,
        io=io.value,
        min_snr=min_snr,
        max_accuracy_drop=max_accuracy_drop,
        keep=_kept(keep or []),
        weight_bits=weight_bits,
        target=target,
        hold_out=hold_out,
    )
    how = reading(False, pixel_range, columns, label_column)
    given = reading_keywords(array, input_shape, input_value, outputs, plugin, channels_last, state)
    loaded = import_model(model, Options(**given))
    graph, _ = float32_ports(loaded)
    with about(str(model)):
        feed = Feed.of(graph, Options(pipeline=pipeline))
    first = feed.steps or loaded  # a raw file holds the input's own type, such as float16
    infos = [_info(name, tensor.type) for name, tensor in first.inputs]
    read, truth = read_calibration(
        calibration, infos, how, first.sensors, labels, class_names(classes), graph, feed.pipeline
    )
    with about(str(calibration)):
        samples = _through(feed, read) if feed.steps else read.inputs
    with progress("Quantising"):
        with about(str(model)):
            quantized = quantize_graph(graph, samples, request, truth or None, feed.int8_inputs)
        dump(quantized.graph, output)
    say_report(graph, quantized, request)
    say(f"Wrote {output}, which every command takes as a model")
    if pipeline:
        say(f"It holds the model alone, so give --pipeline {pipeline} with it")


def _kept(texts: list[str]) -> dict[str | int, str]:
    kept: dict[str | int, str] = {}
    for text in texts:
        layer, _, dtype = text.rpartition("=")
        require(layer, f"--keep {text!r} must look like LAYER=int16 or LAYER=float")
        require(kept.setdefault(layer, dtype) == dtype, f"--keep gives {layer!r} two types")
    return kept


def _through(feed: Feed, read: Samples) -> list[tuple[Array, ...]]:
    streams = (read.inputs[runs.start : runs.stop] for _, runs in read.streams)
    made = (sample for stream in streams for sample in feed.inputs(stream))
    with tracked(made, "Running the pipeline", len(read.inputs)) as followed:
        return list(followed)


def _info(name: str, type_: TensorType) -> TensorInfo:
    scale = type_.scale if type_.quantization else 0
    return TensorInfo(name, type_.dtype, type_.shape, type_.bytes, scale, type_.zero_point)
