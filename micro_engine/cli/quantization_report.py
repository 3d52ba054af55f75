"""What `quantize` prints."""

from micro_engine.cli.terminal import say, say_table
from micro_engine.graph import Graph, Node
from micro_engine.ops.product import has_four_bits
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import all_nodes
from micro_engine.progress import progress
from micro_engine.quantization import Quantized, Request
from micro_engine.quantization.costs import constant_bytes
from micro_engine.quantization.noise import decibels, layer_noise


def say_report(model: Graph, quantized: Quantized, request: Request) -> None:
    count, measured = quantized.calibrated, quantized.measured
    others = f"{len(measured):,} held out" if quantized.are_held_out else "the same"
    say(f"Calibrated on {count:,} sample{'s' * (count > 1)}, and measured on {others}")
    if quantized.methods:
        say(f"These measured better, and are used: {', '.join(quantized.methods)}")
    say()
    _say_layers(quantized)
    say()
    _say_ports(quantized)
    say(f"\nconstants: {constant_bytes(model):,} -> {constant_bytes(quantized.graph):,} bytes")
    if quantized.accuracies:
        before, after = quantized.accuracies
        is_mix = request.has_bounds or request.keep or request.weight_bits == 4
        kind = "this mix" if is_mix else request.mode
        say(f"accuracy: {before:.2%} in float -> {after:.2%} in {kind}")
    for note in quantized.notes:
        say(f"note: {note}")


def _say_layers(quantized: Quantized) -> None:
    reference, graph, layers = quantized.reference, quantized.graph, quantized.layers
    with progress("Measuring layers"):
        ratios = layer_noise(reference, graph, layers, quantized.measured, unbroken=True)
    producers = {node.outputs[0]: node for node in all_nodes(graph)}
    rows = [
        (
            layer.node.origins[0].node if layer.node.origins else "",
            type(layer.node.op).__name__,
            layer.output.type,
            _weights(producers[layer.output]) if traits_of(layer.node).has_filters else "",
            f"{decibels(ratios[layer]):.1f}" if layer in ratios else "-",
            layer.node.origins[0].name if layer.node.origins else layer.node.name,
        )
        for layer in layers
    ]
    headings = ">op", "operator", "output", "weights", ">SNR dB", "name"
    # The column of weights is there only if the outputs' types do not tell them.
    shown = [i for i in range(len(headings)) if i != 3 or any(row[3] == "int4" for row in rows)]
    say_table([headings[i] for i in shown], [[row[i] for i in shown] for row in rows])


def _weights(layer: Node) -> str:
    return "int4" if has_four_bits(layer.inputs[1]) else layer.inputs[1].dtype


def _say_ports(quantized: Quantized) -> None:
    for index, (name, tensor) in enumerate(quantized.graph.inputs):
        if tensor.type.quantization:
            say(f"input {index} {name!r}: {tensor.type}, {tensor.type.quantization}")
    for each in quantized.findings:
        name, tensor = quantized.graph.outputs[each.part.output]
        ratio = f"SNR {each.decibels:.1f} dB"
        if each.part.is_whole:
            parameters = f", {tensor.type.quantization}" if tensor.type.quantization else ""
            say(f"output {each.part.output} {name!r}: {tensor.type}{parameters}, {ratio}")
        else:
            say(f"  {'worst channel' if each.is_channel else 'part'} {each.part}: {ratio}")
