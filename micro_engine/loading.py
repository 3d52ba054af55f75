"""From a model file to a verified graph: an importer translates it, and passes finish it."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy.typing as npt

from micro_engine.errors import about, require
from micro_engine.graph import Graph, verify
from micro_engine.importers import Contents, find_model, read_model
from micro_engine.importers.plugins import CustomOperators, custom_operators
from micro_engine.importers.translation import Translation
from micro_engine.options import Options
from micro_engine.passes.cutting import cut
from micro_engine.passes.driver import Pass, apply_passes
from micro_engine.passes.edges import type_inputs, type_outputs
from micro_engine.passes.feedback import feed_back
from micro_engine.passes.float_ports import cast_ports, float32_ports
from micro_engine.passes.folding import fold_into_layers
from micro_engine.passes.hops import run_in_hops
from micro_engine.passes.layout import channels_last, propagate_layout
from micro_engine.passes.pinning import pin_inputs
from micro_engine.passes.qdq import fuse_qdq, quantize_inputs
from micro_engine.passes.trees import merge_trees
from micro_engine.pipeline import add_pipeline, read_pipeline, timing
from micro_engine.progress import progress

Observer = Callable[[str, Graph], None]  # is shown each phase's name and result

_FOR_TFLITE = "--dense-scales float32 is applied as a .tflite file is read, so compile that file"
_FLOAT64 = (
    "the model has float64 inputs or outputs, and is computed in float32 between them; "
    "export it in float32 to spare the conversions"
)
_PERIODIC = (
    "the model's CIRCULAR_BUFFERs give new outputs only in runs {0}, {1}, {2} and so on. The other "
    "runs, in which TFLite Micro gives kTfLiteAbort, give ME_OK and repeat the last outputs; "
    "count runs against NAME_PERIOD in the header"
)


class ModelFile(NamedTuple):
    """A file as it was when a model was read from it. Retraining may write it again."""

    path: Path
    stamp: tuple[int, int] | None  # its size and its time

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "ModelFile":
        try:
            status = Path(path).stat()
        except OSError:  # reading it reports the cause
            return cls(Path(path), None)
        return cls(Path(path).absolute(), (status.st_size, status.st_mtime_ns))

    @property
    def is_unchanged(self) -> bool:
        return self == self.at(self.path)


def load(
    path: str | os.PathLike[str],
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] = (),
    plugins: Sequence[str | os.PathLike[str]] = (),
    channels_last: bool = False,
    states: Mapping[str, str] | None = None,
    pipeline: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    array: str | None = None,
    input_values: Mapping[str, npt.ArrayLike] | None = None,
) -> Graph:
    """Read a model file. Raises `Error` for one that cannot be compiled.

    `input_shapes` gives the shapes of inputs, by name, where the file leaves sizes open.
    `outputs` names the tensors at which to cut it, and `plugins` files that define operators.
    `channels_last` makes an ONNX model's inputs and outputs NHWC. `states` names, for some outputs,
    the input that each becomes on the next run. `pipeline` adds steps before and after it.
    `array` picks one of several models in C source, and `input_values` pins inputs to constants.
    """
    options = Options(
        input_shapes=input_shapes or {},
        outputs=outputs,
        plugins=plugins,
        channels_last=channels_last,
        states=states or {},
        pipeline=pipeline,
        array=array,
        input_values={} if input_values is None else input_values,
    )
    return import_model(path, options)


@progress("Reading the model")
def import_model(
    model: str | os.PathLike[str] | Graph, options: Options, observe: Observer | None = None
) -> Graph:
    """The graph of a file, or a given graph, with the options of `load` applied."""
    require(
        isinstance(model, str | os.PathLike | Graph),
        f"a model is a path or a Graph, and this is of type {type(model).__name__}",
    )
    custom = custom_operators(options.plugins)
    with about(model.name if isinstance(model, Graph) else os.fspath(model)):
        if isinstance(model, Graph):
            require(not options.rounds_dense_scales, _FOR_TFLITE)
            require(options.array is None, "--array picks a model in C source, and this is a Graph")
            return _finish(Translation(model, is_cut=False), _keeping_states(options), observe)
        contents = find_model(Path(model), read_model(Path(model)), options.array)
        return read_graph(Path(model), contents, options, custom, observe)


def read_graph(
    path: Path,
    contents: Contents,
    options: Options,
    custom: CustomOperators,
    observe: Observer | None = None,
) -> Graph:
    """As `import_model`, for a file that has been read and whose plug-ins have been run."""
    options = _keeping_states(options)
    found, data, name = contents
    require(found.suffix == ".tflite" or not options.rounds_dense_scales, _FOR_TFLITE)
    translation = found.translate(data, path, options, custom)
    if "float64" in translation.port_dtypes.values():
        logging.getLogger("micro_engine").warning("note: %s", _FLOAT64)
    if (period := translation.graph.period) > 1:
        note = _PERIODIC.format(period, 2 * period, 3 * period)
        logging.getLogger("micro_engine").warning("note: %s", note)
    graph = replace(translation.graph, name=name) if name else translation.graph
    return _finish(replace(translation, graph=graph), options, observe)


def _keeping_states(options: Options) -> Options:
    """Adds to `--outputs` those that `--state` feeds back, so that the cut keeps them."""
    fed_back = [name for name in options.states if name not in options.outputs]
    return replace(options, outputs=[*options.outputs, *fed_back]) if options.outputs else options


def _finish(translation: Translation, options: Options, observe: Observer | None) -> Graph:
    for phase, graph in _phases(translation, options):
        if observe:
            observe(phase, graph)
    return graph


def _phases(translation: Translation, options: Options) -> Iterator[tuple[str, Graph]]:
    """The translated graph, and then the result of each pass that changes it, all verified."""
    graph = translation.graph
    verify(graph)
    yield "import", graph
    graph, dtypes = float32_ports(graph)
    graph = yield from apply_passes(graph, _interface_passes(translation, options), inside=())
    if not translation.is_canonical:
        fuse = partial(fuse_qdq, translation.dequantized, is_exact=translation.is_exact)
        passes = (merge_trees, fold_into_layers, fuse, propagate_layout)
        graph = yield from apply_passes(graph, passes)
    graph = yield from apply_passes(graph, _outer_passes(graph, options), inside=())
    if dtypes:
        yield "float32_ports", graph
    if options.pipeline is None:  # its steps take and give float32
        casting = partial(cast_ports, {**dtypes, **translation.port_dtypes})
        yield from apply_passes(graph, [casting], inside=())


def _interface_passes(translation: Translation, options: Options) -> Iterator[Pass]:
    """The passes that change the model's inputs and outputs, and so must not see a subgraph."""
    if not translation.is_cut:
        yield partial(cut, options.input_shapes, options.outputs)
        yield partial(pin_inputs, options.input_values)
    if not translation.is_canonical:
        yield quantize_inputs
    yield partial(feed_back, options.states)
    if options.channels_last and not translation.is_canonical:
        yield channels_last


def _outer_passes(model: Graph, options: Options) -> Iterator[Pass]:
    """The passes that fit the finished model to the firmware around it."""
    pipeline = None if options.pipeline is None else read_pipeline(options.pipeline)
    if options.streaming:
        axis, hop = timing(pipeline, model) if pipeline else (None, None)
        yield partial(run_in_hops, hop if options.hop is None else options.hop, axis)
    if options.output_type:
        yield partial(type_outputs, options.output_type)
    if pipeline:
        yield partial(add_pipeline, pipeline)
    if options.input_type:
        yield partial(type_inputs, options.input_type)
