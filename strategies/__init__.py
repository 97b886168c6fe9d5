"""The stock strategies. Each is an `IStrategy` that can be subclassed."""

from netwright.strategies.drawing.visualizer import Visualizer
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.legalizer import Legalizer
from netwright.strategies.optimizer import Optimizer
from netwright.strategies.pipeline import Pipeline
from netwright.strategies.report import Report
from netwright.strategies.serialization.serializer import Serializer
from netwright.strategies.toolkit.interpreter import Interpreter
from netwright.strategies.toolkit.transformer import Transformer
from netwright.strategies.toolkit.visitor import Visitor, visit
from netwright.strategies.validator import Validator
from netwright.strategies.weight_quantizer import WeightQuantizer

__all__ = [
    "CompiledModel",
    "Edge",
    "EdgeStrategy",
    "Executor",
    "Interpreter",
    "Legalizer",
    "Optimizer",
    "Pipeline",
    "Report",
    "Serializer",
    "Transformer",
    "Validator",
    "Visitor",
    "Visualizer",
    "WeightQuantizer",
    "visit",
]
