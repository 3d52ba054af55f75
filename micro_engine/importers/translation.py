"""What an importer hands over: a graph, and what the passes that follow it need to know."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from micro_engine.graph import Graph, Port, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.graph.graph import PortKey


@dataclass(frozen=True)
class Translation:
    graph: Graph
    # Whether the importer has applied `--input-shape`, `--input-value` and `--outputs`. One that
    # can does so before it translates, so that what they rule out need not be supported.
    is_cut: bool = True
    # Whether the graph is already as the kernels want it: channels last, batch norms folded, and
    # quantised layers on integers rather than on floats between Dequantize and Quantize.
    is_canonical: bool = True
    # For each float constant that the file stores as integers, their type.
    dequantized: Mapping[Tensor, ElementType] = field(default_factory=dict)
    # Whether a layer between Dequantize and Quantize must give what it gives in float, and so may
    # sum in integers but not requantise in them.
    is_exact: bool = False
    # All the file's inputs. Those that are pinned are constants, and are not among the graph's.
    file_inputs: tuple[Port, ...] = ()
    # The inputs and outputs that are float16 or float64. The graph has them in float32.
    port_dtypes: Mapping[PortKey, str] = field(default_factory=dict)
