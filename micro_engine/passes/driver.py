"""Runs passes, and verifies the graph after each."""

from collections.abc import Callable, Generator, Iterable
from functools import partial

from micro_engine.graph import Graph, verify
from micro_engine.passes.nesting import everywhere

Pass = Callable[[Graph], Graph]  # a function, or a `partial` that has its other arguments


def apply_passes(
    graph: Graph, passes: Iterable[Pass], inside: tuple[type, ...] = (object,)
) -> Generator[tuple[str, Graph], None, Graph]:
    """Yields the name and the result of each pass that changes something. Returns the last graph.

    Each pass is also applied to the subgraphs of the operators `inside`, by default of all.
    """
    for rewrite in passes:
        rewritten = everywhere(rewrite, graph, inside)
        if rewritten is not graph:
            verify(rewritten)  # While and If verify their subgraphs as part of this
            graph = rewritten
            yield (rewrite.func if isinstance(rewrite, partial) else rewrite).__name__, graph
    return graph
