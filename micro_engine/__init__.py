"""Compiles neural networks into static C99 for microcontrollers.

The names exported here are the whole Python interface. Every module below is private.
"""

from micro_engine.analysis.evaluation.evaluating import evaluate
from micro_engine.analysis.evaluation.results import Evaluation, ModelEvaluation
from micro_engine.analysis.inspection import inspect
from micro_engine.analysis.layer_costs import LayerProfile
from micro_engine.analysis.profiling import Profile, profile
from micro_engine.analysis.reports import ImageReport, LayerReport, ModelReport, TensorReport
from micro_engine.analysis.verification import Verification, verify
from micro_engine.boards.flashing import Flashed, flash
from micro_engine.compiler import Model, compile
from micro_engine.dumps import dump
from micro_engine.errors import Error
from micro_engine.graph import Graph, Quantization, TensorType
from micro_engine.graph.comparison import compare
from micro_engine.image import TensorInfo
from micro_engine.importers.builder import GraphBuilder
from micro_engine.loading import load
from micro_engine.ops.custom import CustomOperator
from micro_engine.quantizer import quantize
from micro_engine.runners import Engine
from micro_engine.version import __version__

__all__ = [
    "CustomOperator",
    "Engine",
    "Error",
    "Evaluation",
    "Flashed",
    "Graph",
    "GraphBuilder",
    "ImageReport",
    "LayerProfile",
    "LayerReport",
    "Model",
    "ModelEvaluation",
    "ModelReport",
    "Profile",
    "Quantization",
    "TensorInfo",
    "TensorReport",
    "TensorType",
    "Verification",
    "__version__",
    "compare",
    "compile",
    "dump",
    "evaluate",
    "flash",
    "inspect",
    "load",
    "profile",
    "quantize",
    "verify",
]
