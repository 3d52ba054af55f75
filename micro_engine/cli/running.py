"""The command `run`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from micro_engine.boards import compile_for, load_board
from micro_engine.cli import answers, drawing
from micro_engine.cli.answers import SAMPLES_SHOWN
from micro_engine.cli.board_flags import BoardName, Emulate, Port
from micro_engine.cli.data import refuse_overwriting, write_outputs
from micro_engine.cli.data_flags import Columns, PixelRange, Real, read_inputs, reading
from micro_engine.cli.flags import Keywords, ModelPath, compiles
from micro_engine.cli.terminal import say
from micro_engine.graph import Array
from micro_engine.progress import tracked
from micro_engine.runners import Engine, values
from micro_engine.runners.board import check_connection


@compiles
def run_command(
    model: ModelPath,
    input_: Annotated[
        Path, typer.Option("--input", "-i", help="NumPy, raw, CSV, WAV, an image, or a folder.")
    ],
    options: Keywords,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="An .npz file for the outputs.")
    ] = None,
    dequantize: Annotated[
        bool, typer.Option("--dequantize", help="Give quantised outputs as real values.")
    ] = False,
    real: Real = False,
    pixel_range: PixelRange = None,
    columns: Columns = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Draw a pipeline's boxes on the picture.")
    ] = None,
    board: BoardName = None,
    port: Port = None,
    emulate: Emulate = False,
) -> None:
    """Run a model's generated C: on the host, emulated if --target names a core, or on a board."""
    check_connection(board, port, emulate)
    compiled = compile_for(None if board is None else load_board(board), model, options)
    samples = read_inputs(input_, compiled, reading(real, pixel_range, columns))
    refuse_overwriting("--output", output, model, input_, options.get("pipeline"))
    graph = compiled._graph
    pictures = drawing.drawing_paths(draw, graph, samples) if draw else []
    restarts = {runs.start for _, runs in samples.streams[1:]}
    results, count = [], len(compiled.outputs)
    with (
        tracked(samples.inputs, "Running") as followed,
        Engine(compiled, board=board, port=port, emulate=emulate) as engine,
    ):
        for number, inputs in enumerate(followed):
            if number in restarts:
                engine.reset_state()
            engine._give(inputs)
            engine.run()
            results.append([engine.get_output_data(index) for index in range(count)])
    lines = list(answers.describe(graph, samples, results))
    for line in lines:
        say(line)
    for path, inputs, outputs in zip(pictures, samples.inputs, results, strict=False):
        drawing.draw(path, graph, inputs, outputs)
    if pictures:
        say(f"Drew the boxes in {pictures[0]}{f' to {pictures[-1]}' * (len(pictures) > 1)}")
    if dequantize:
        infos = compiled.outputs
        results = [list(map(values.dequantize, outputs, infos)) for outputs in results]
    if output:
        write_outputs(output, [samples.gather(each) for each in zip(*results, strict=True)])
        say(f"Wrote the outputs of {len(results)} sample{'s' * (len(results) > 1)} to {output}")
    if output or lines:
        return
    labels = {found.output: found for found in answers.find_answers(graph, "label")}
    for number, outputs in enumerate(results[:SAMPLES_SHOWN]):
        for index, value in enumerate(outputs):
            names = ", ".join(map(labels[index].label, value.flat)) if index in labels else ""
            say(f"sample {number}, output {index}: {_summary(value)}{names and f' ({names})'}")
    if len(results) > SAMPLES_SHOWN:
        say(f"... and {len(results) - SAMPLES_SHOWN} more samples; --output saves them all")


def _summary(value: Array) -> str:
    text = np.array2string(value.squeeze(), max_line_width=200, threshold=24, precision=4)
    is_vector = value.size > 1 and value.squeeze().ndim == 1
    return f"{text}, greatest at {value.argmax()}" if is_vector else text
