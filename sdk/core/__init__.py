"""Tensor types, the network, strategies, patches, and the interfaces that backends implement."""

import time

from netwright.core.deprecation import NetwrightDeprecationWarning, deprecated
from netwright.core.errors import (
    BackendUnavailableError,
    ExecutionError,
    Fault,
    FileError,
    InvalidArgumentError,
    MemoryImportError,
    NetwrightError,
    NotFoundError,
    RoundingWarning,
    UnsupportedError,
    ValidationError,
    VerificationError,
    require,
)
from netwright.core.graph.boundary import ConstantDescriptor, InputDescriptor, OutputDescriptor
from netwright.core.graph.descriptor import (
    BaseDescriptor,
    Counterpart,
    Family,
    Trait,
    WeightedSum,
    layer_type,
    layer_types,
)
from netwright.core.graph.layer import Layer, Provenance
from netwright.core.graph.network import INetwork
from netwright.core.graph.slots import InputSlot, Operand, OutputSlot
from netwright.core.graph.strategy import IStrategy
from netwright.core.limits import Limits
from netwright.core.rewriting import patterns
from netwright.core.rewriting.explaining import explain
from netwright.core.rewriting.patch import Applied, Patch, apply_patch
from netwright.core.rewriting.pattern_rule import Rule
from netwright.core.rewriting.rewriter import IRule, Proposal, once, rule
from netwright.core.runtime.backend import (
    BackendId,
    BackendOptions,
    IWorkloadFactory,
    SubTensor,
    WorkloadRegistry,
    register_backend,
)
from netwright.core.runtime.handles import (
    ConstTensorHandle,
    IAclTensorHandle,
    IImportHandle,
    IMemory,
    ITensorHandle,
    MemoryGroup,
    TensorHandle,
    aligned_empty,
)
from netwright.core.runtime.queue_descriptor import (
    ConstantQueueDescriptor,
    QueueDescriptor,
    QueueDescriptorWithParameters,
)
from netwright.core.runtime.workload import BaseWorkload, IWorkload
from netwright.core.types import dims
from netwright.core.types.choice import Choice
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.dims import UNKNOWN, Dim, DimLike, Shape, SymbolicDim
from netwright.core.types.layout import DataLayout
from netwright.core.types.quantization import Quantization, Requantization, Rounding
from netwright.core.types.tensor import ConstTensor, TensorInfo

IMPORT_TIME = time.time()
"""When this process read the package. A source file that has changed since may differ from the code that runs."""

__all__ = [
    "UNKNOWN",
    "Applied",
    "Array",
    "BackendId",
    "BackendOptions",
    "BackendUnavailableError",
    "BaseDescriptor",
    "BaseWorkload",
    "Choice",
    "ConstTensor",
    "ConstTensorHandle",
    "ConstantDescriptor",
    "ConstantQueueDescriptor",
    "Counterpart",
    "DataLayout",
    "DataType",
    "Dim",
    "DimLike",
    "ExecutionError",
    "Family",
    "Fault",
    "FileError",
    "IAclTensorHandle",
    "IImportHandle",
    "IMemory",
    "INetwork",
    "IRule",
    "IStrategy",
    "ITensorHandle",
    "IWorkload",
    "IWorkloadFactory",
    "InputDescriptor",
    "InputSlot",
    "InvalidArgumentError",
    "Layer",
    "Limits",
    "MemoryGroup",
    "MemoryImportError",
    "NetwrightDeprecationWarning",
    "NetwrightError",
    "NotFoundError",
    "Operand",
    "OutputDescriptor",
    "OutputSlot",
    "Patch",
    "Proposal",
    "Provenance",
    "Quantization",
    "QueueDescriptor",
    "QueueDescriptorWithParameters",
    "Requantization",
    "Rounding",
    "RoundingWarning",
    "Rule",
    "Shape",
    "SubTensor",
    "SymbolicDim",
    "TensorHandle",
    "TensorInfo",
    "Trait",
    "UnsupportedError",
    "ValidationError",
    "VerificationError",
    "WeightedSum",
    "WorkloadRegistry",
    "aligned_empty",
    "apply_patch",
    "deprecated",
    "dims",
    "explain",
    "layer_type",
    "layer_types",
    "once",
    "patterns",
    "register_backend",
    "require",
    "rule",
]
