"""Takes a QDQ graph, whose layers compute in float between Dequantize and Quantize, to integers.

These passes define the integer results of such a model, which rounds as TFLite Micro does.
"""

from micro_engine.passes.qdq.fusion import fuse_qdq
from micro_engine.passes.qdq.inputs import quantize_inputs

__all__ = ["fuse_qdq", "quantize_inputs"]
