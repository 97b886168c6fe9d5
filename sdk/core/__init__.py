"""Tensor types, the network, strategies, patches, and the interfaces that backends implement."""

from netwright.core import _imported as _imported
from netwright.core import dims, patterns
from netwright.core.backend import (
    BackendId,
    BackendOptions,
    IWorkloadFactory,
    SubTensor,
    WorkloadRegistry,
    register_backend,
)
from netwright.core.boundary import (
    ConstantDescriptor,
    ConstantQueueDescriptor,
    InputDescriptor,
    OutputDescriptor,
)
from netwright.core.choice import Choice
from netwright.core.data_type import Array, DataType
from netwright.core.deprecation import NetwrightDeprecationWarning, deprecated
from netwright.core.descriptor import BaseDescriptor, Family, Trait, layer_type, layer_types
from netwright.core.dims import UNKNOWN, Dim, DimLike, Shape, SymbolicDim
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
from netwright.core.handles import (
    ConstTensorHandle,
    IAclTensorHandle,
    IImportHandle,
    IMemory,
    ITensorHandle,
    MemoryGroup,
    TensorHandle,
    aligned_empty,
)
from netwright.core.layer import Layer, Provenance
from netwright.core.limits import Limits
from netwright.core.network import INetwork
from netwright.core.patch import Applied, Patch, apply_patch
from netwright.core.pattern_rule import Rule
from netwright.core.quantization import Quantization, Requantization, Rounding
from netwright.core.queue_descriptor import QueueDescriptor, QueueDescriptorWithParameters
from netwright.core.rewriting import IRule, Proposal, explain, rule
from netwright.core.slots import InputSlot, Operand, OutputSlot
from netwright.core.strategy import IStrategy
from netwright.core.tensor import ConstTensor, TensorInfo
from netwright.core.workload import BaseWorkload, IWorkload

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
    "WorkloadRegistry",
    "aligned_empty",
    "apply_patch",
    "deprecated",
    "dims",
    "explain",
    "layer_type",
    "layer_types",
    "patterns",
    "register_backend",
    "require",
    "rule",
]
