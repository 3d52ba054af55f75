"""Times the compiler on graphs of 200 and 2,000 nodes. Its time should grow about linearly.

python benchmarks/planning.py
"""

import resource
import time

import numpy as np

import micro_engine as me


def residual_network(nodes: int) -> me.Graph:
    """Blocks of four int8 nodes: widen, depthwise, narrow, and add to the block's input."""
    rng, quantized = np.random.default_rng(0), me.Quantization.per_tensor
    builder, last = me.GraphBuilder("long", (1, 16, 16, 8), "int8", quantized(0.05)), "Input"
    for block in range(nodes // 4):
        start = last
        for layer, shape in enumerate([(24, 1, 1, 8), (24, 3, 3, 1), (8, 1, 1, 24)]):
            name, weights = f"Conv2D_{3 * block + layer}", rng.integers(-127, 128, shape, np.int8)
            builder.add_op(f"w{name}", "Constant", value=weights, quantization=quantized(0.004))
            builder.set_inputs(name, [last, f"w{name}"])
            builder.attr(padding="same", activation="relu", quantization=quantized(0.05, -128))
            last = name
        builder.set_inputs(f"Add_{block}", [start, last]).attr(quantization=quantized(0.05))
        last = f"Add_{block}"
    return builder.set_output(last).build()


def main() -> None:
    for nodes in (200, 2000):
        graph = residual_network(nodes)
        for optimize in ("speed", "ram", "flash"):
            start = time.process_time()
            me.compile(graph, target="cortex-m4", optimize=optimize)
            seconds = time.process_time() - start
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(f"{nodes:5} nodes, {optimize:5}: {seconds:5.1f} s, {megabytes} MB")


if __name__ == "__main__":
    main()
