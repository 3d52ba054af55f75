"""Rewrites from graph to graph. None may change an integer result.

A pass sees one graph at a time: `run_passes` applies it to the model and to each subgraph of a loop
or a branch. So it must keep the number, order and types of a graph's arguments and results.
A pass that finds nothing to do returns the very graph that it was given.

The passes listed here run on every compile. Those that finish an import are listed in `loading.py`.
"""

from collections.abc import Iterator
from functools import partial

from micro_engine.graph import Graph
from micro_engine.options import Options
from micro_engine.passes.counted_loops import simplify_counted_loops
from micro_engine.passes.dead_channels import drop_dead_channels
from micro_engine.passes.driver import Pass, apply_passes
from micro_engine.passes.float_cells import expand_float_cells
from micro_engine.passes.float_detours import tabulate_float_detours
from micro_engine.passes.framing import find_frames
from micro_engine.passes.fuse import fuse_neighbours
from micro_engine.passes.idle_clamps import drop_idle_clamps
from micro_engine.passes.idle_taps import crop_idle_taps
from micro_engine.passes.mixed_depthwise import merge_mixed_depthwise
from micro_engine.passes.order import order_branches
from micro_engine.passes.prune import prune
from micro_engine.passes.strips import run_in_strips
from micro_engine.passes.tabulate import tabulate


def passes_for(options: Options) -> list[Pass]:
    passes: list[Pass] = [prune, expand_float_cells]
    if options.merges_layers:
        spares_ram = options.optimize == "ram" or bool(options.ram_limit)
        passes += [
            partial(simplify_counted_loops, spares_ram=spares_ram),
            find_frames,
            fuse_neighbours,
            prune,
            drop_idle_clamps,
            merge_mixed_depthwise,
            tabulate_float_detours,
            tabulate,
            prune,
            drop_dead_channels,
            crop_idle_taps,
            partial(run_in_strips, not spares_ram),
            prune,
        ]
    return [*passes, order_branches]


def run_passes(graph: Graph, options: Options) -> Iterator[tuple[str, Graph]]:
    """The name and the verified result of each pass that changes something."""
    return apply_passes(graph, passes_for(options))
