"""Runs the generated C, and reads each layer's output before the arena is used again."""

import faulthandler
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from micro_engine.analysis.verification.differences import Run, Sample
from micro_engine.compiler import Model
from micro_engine.errors import Error
from micro_engine.graph import Array, Graph, Origin, SourceOutput, Tensor
from micro_engine.graph.rewiring import substitute
from micro_engine.image import Image
from micro_engine.image.layout import constant
from micro_engine.progress import tracked
from micro_engine.runners import Engine
from micro_engine.runners.faults import KernelFault


def run_library(model: Model, samples: Iterable[Sample], *, layers: bool = False) -> list[Run]:
    runs, count = [], len(model.outputs)
    with Engine(model) as engine, tracked(samples, "Running") as followed:
        for sample in followed:
            engine._give(sample)
            shown = {}
            if layers:
                shown = _step_through(engine, Image(model.image))
            else:
                engine.run()
            runs.append(Run([engine.get_output_data(index) for index in range(count)], shown))
    return runs


def run_apart(model: Model, samples: Iterable[Sample]) -> list[Run]:
    """`run_library` in a child process, so that a crash on the host raises KernelFault.

    A plug-in's classes reach the child only through a fork, which is safe on Linux alone.
    """
    if sys.platform != "linux" or model._program.target.core:
        return run_library(model, samples)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        faulthandler.disable()  # the parent reports a crash
        try:
            sender.send(run_library(model, samples))
        except BaseException as error:
            sender.send(error)

    child = context.Process(target=work, daemon=True)
    with receiver:
        with sender:
            child.start()
        try:
            answer: list[Run] | BaseException = receiver.recv()
        except EOFError as error:
            child.join()
            status = child.exitcode or 0
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise KernelFault(f"a kernel crashed on the host: {cause}") from error
        finally:
            child.kill()  # after Ctrl-C it may still be running
    child.join()
    if isinstance(answer, BaseException):
        raise answer
    return answer


def with_all_sources(graph: Graph) -> Graph:
    """Numbers the nodes whose outputs are none of the source model's, so that they can be read."""
    counts, new, nodes = list(graph.source_outputs), dict[Tensor, Tensor](), []
    for node in graph.nodes:
        if not any(each.source for each in node.outputs):
            for port, each in enumerate(node.outputs):
                new[each] = replace(each, source=SourceOutput(len(counts), port))
            node = replace(node, origins=(Origin(len(counts), node.name),))
            counts.append(len(node.outputs))
        nodes.append(node)
    return substitute(replace(graph, nodes=tuple(nodes), source_outputs=tuple(counts)), new)


def _step_through(engine: Engine, image: Image) -> dict[SourceOutput, Array]:
    waiting = deque(
        sorted(
            (output.ready, SourceOutput(output.node, output.port))
            for context in image.records("op_contexts", "me_op_context")
            for output in image.read("me_op_output", context.outputs, context.output_count)
            if output.node != constant("no_node")
        )
    )
    shown, done = {}, False
    while not done:
        done = engine.step()
        position = engine._machine.call("me_runner_position", engine._engine)
        while waiting and (done or waiting[0][0] <= position):
            _, source = waiting.popleft()
            with suppress(Error):  # a depth-first run may never hold the whole output at once
                shown[source] = engine.get_op_output_data(*source)
    return shown
