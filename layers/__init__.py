"""Builds networks layer by layer. Each builder adds a layer to the network of its inputs, and returns its output slot.

An input is an output slot, or an array, a number or a `ConstTensor`, which becomes a Constant layer. At least one input
must be a slot. Python numbers and float64 arrays take the type of the data beside them. A builder with several outputs
returns a tuple. One that refuses its arguments raises `ValidationError`, and adds nothing.

Two arguments mean the same everywhere, and are not listed again:

- `name` is the layer's name. By default it is made from the layer's type and a number.
- `requantize` is a `Requantization` that gives the output's scale, zero point, type and rounding. It is only for a
  quantized input, and then it is required, unless the results stay within the input's range, as those of pooling,
  resizing and ReLU do.

An option whose type is an enum also takes the member's string, such as "same". A negative axis counts from the end. The
layout "NHWC" puts the channels last and "NCHW" second, whatever the number of spatial axes.

Each layer type has a descriptor class. To match several types at once, use `ConvolutionDescriptor`,
`TransposeConvolutionDescriptor`, `PoolingDescriptor`, `WindowDescriptor`, `RecurrentDescriptor`, `ReshapingDescriptor`
or `RequantizingDescriptor`.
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
from netwright.layers.nn.embedding import *
from netwright.layers.nn.integer_convolution import *
from netwright.layers.nn.lstm import *
from netwright.layers.nn.normalization import *
from netwright.layers.nn.pooling import *
from netwright.layers.nn.recurrent import *
from netwright.layers.nn.rnn import *
from netwright.layers.nn.rotary import *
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
from netwright.layers.tensor.shape import *
from netwright.layers.tensor.slice import *
from netwright.layers.tensor.tile import *
from netwright.layers.vision.detection import *
from netwright.layers.vision.resize import *
from netwright.layers.vision.roi import *
from netwright.layers.vision.space_to_depth import *
from netwright.layers.vision.warp import *

if not _typing.TYPE_CHECKING:  # a type checker would hide whatever the list leaves out
    __all__ = [name for name, value in vars().items() if name[0] != "_" and not _inspect.ismodule(value)]

    def __getattr__(name):
        """Suggest our name for a builder that other libraries call otherwise."""
        from netwright.layers.synonyms import no_builder

        raise AttributeError(name) if name.startswith("_") else no_builder(name, __all__)
