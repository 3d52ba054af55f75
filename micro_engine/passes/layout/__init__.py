"""Takes a channels-first graph, in which transposes surround each convolution, to channels last."""

from micro_engine.passes.layout.ports import channels_last
from micro_engine.passes.layout.propagation import propagate_layout

__all__ = ["channels_last", "propagate_layout"]
