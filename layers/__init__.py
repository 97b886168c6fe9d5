"""The layers. Each function adds one to the network of the slots it is given, and returns its output.

A module is one family, with descriptor, shape rule and builder function side by side. `__all__` lists what is public.
The base classes that it leaves out serve our backends and formats, and may change.
"""

import inspect as _inspect
import typing as _typing

from netwright.core import ConstantDescriptor as ConstantDescriptor
from netwright.core import ConstantQueueDescriptor as ConstantQueueDescriptor
from netwright.core import DataLayout as DataLayout
from netwright.core import InputDescriptor as InputDescriptor
from netwright.core import OutputDescriptor as OutputDescriptor
from netwright.layers.builders import *
from netwright.layers.control.conditional import *
from netwright.layers.control.loop import *
from netwright.layers.control.stand_in import *
from netwright.layers.control.state import *
from netwright.layers.math.binary import *
from netwright.layers.math.cumulative import *
from netwright.layers.math.linalg import *
from netwright.layers.math.logic import *
from netwright.layers.math.random import *
from netwright.layers.math.reduction import *
from netwright.layers.math.search import *
from netwright.layers.math.signal import *
from netwright.layers.math.unary import *
from netwright.layers.nn.activation import *
from netwright.layers.nn.attention import *
from netwright.layers.nn.convolution import *
from netwright.layers.nn.lstm import *
from netwright.layers.nn.normalization import *
from netwright.layers.nn.pooling import *
from netwright.layers.nn.recurrent import *
from netwright.layers.nn.rnn import *
from netwright.layers.nn.transposed_convolution import *
from netwright.layers.nn.window import *
from netwright.layers.quantization.packed import *
from netwright.layers.quantization.quantize import *
from netwright.layers.requantization import *
from netwright.layers.tensor.cast import *
from netwright.layers.tensor.concat import *
from netwright.layers.tensor.gather import *
from netwright.layers.tensor.pad import *
from netwright.layers.tensor.reshape import *
from netwright.layers.tensor.scatter import *
from netwright.layers.tensor.scatter import ScatteringDescriptor as ScatteringDescriptor
from netwright.layers.tensor.shape import *
from netwright.layers.tensor.shape import MeasuringDescriptor as MeasuringDescriptor
from netwright.layers.tensor.slice import *
from netwright.layers.tensor.tile import *
from netwright.layers.vision.detection import *
from netwright.layers.vision.resize import *
from netwright.layers.vision.roi import *
from netwright.layers.vision.roi import RegionDescriptor as RegionDescriptor
from netwright.layers.vision.space_to_depth import *
from netwright.layers.vision.space_to_depth import RegroupingDescriptor as RegroupingDescriptor
from netwright.layers.vision.warp import *

if not _typing.TYPE_CHECKING:  # a type checker would hide whatever the list leaves out
    _BASES = "MeasuringDescriptor", "RegionDescriptor", "RegroupingDescriptor", "ScatteringDescriptor"
    __all__ = [
        name for name, value in vars().items() if name[0] != "_" and name not in _BASES and not _inspect.ismodule(value)
    ]
