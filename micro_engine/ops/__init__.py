"""The operators, a module for each family. Each has a shape rule, traits and a NumPy reference."""

from micro_engine.ops.activation import Relu
from micro_engine.ops.arithmetic import Add, Binary, Select
from micro_engine.ops.bucketize import Bucketize
from micro_engine.ops.control import If, While
from micro_engine.ops.conversion import Cast, Dequantize, Quantize
from micro_engine.ops.frame import ReadFrame
from micro_engine.ops.indexing import Gather, UpdateSlice
from micro_engine.ops.lookup import Lookup
from micro_engine.ops.lstm_variants import VariantLstmCell
from micro_engine.ops.microfrontend import (
    AutoScale,
    IntegerLog,
    IntegerSqrt,
    Pcan,
    SpectralSubtraction,
)
from micro_engine.ops.movement import BroadcastTo, Concatenate, Pad, Reshape, Slice, Transpose
from micro_engine.ops.pooling import AveragePool2D, MaxPool2D
from micro_engine.ops.product import Conv2D, FullyConnected, MatMul
from micro_engine.ops.ranking import ConnectedRegions, NonMaxSuppression, TopK
from micro_engine.ops.recurrent import LstmCell
from micro_engine.ops.reduction import CumulativeSum, Reduce
from micro_engine.ops.resize import Resize
from micro_engine.ops.softmax import L2Normalize, LogSoftmax, Softmax
from micro_engine.ops.spectrum import Energy, FilterBank, RealFft, WindowFrames
from micro_engine.ops.trees import TreeEnsemble
from micro_engine.ops.unary import Unary

__all__ = [
    "Add",
    "AutoScale",
    "AveragePool2D",
    "Binary",
    "BroadcastTo",
    "Bucketize",
    "Cast",
    "Concatenate",
    "ConnectedRegions",
    "Conv2D",
    "CumulativeSum",
    "Dequantize",
    "Energy",
    "FilterBank",
    "FullyConnected",
    "Gather",
    "If",
    "IntegerLog",
    "IntegerSqrt",
    "L2Normalize",
    "LogSoftmax",
    "Lookup",
    "LstmCell",
    "MatMul",
    "MaxPool2D",
    "NonMaxSuppression",
    "Pad",
    "Pcan",
    "Quantize",
    "ReadFrame",
    "RealFft",
    "Reduce",
    "Relu",
    "Reshape",
    "Resize",
    "Select",
    "Slice",
    "Softmax",
    "SpectralSubtraction",
    "TopK",
    "Transpose",
    "TreeEnsemble",
    "Unary",
    "UpdateSlice",
    "VariantLstmCell",
    "While",
    "WindowFrames",
]
