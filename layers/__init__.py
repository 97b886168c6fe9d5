"""The layers. Each function adds one to the network of the slots it is given, and returns its output.

A module is one family, with descriptor, shape rule and builder function side by side. `__all__` lists what is public.
The base classes that it leaves out serve our backends and formats, and may change.
"""

import typing as _typing

from netwright.core import ConstantDescriptor as ConstantDescriptor
from netwright.core import ConstantQueueDescriptor as ConstantQueueDescriptor
from netwright.core import InputDescriptor as InputDescriptor
from netwright.core import OutputDescriptor as OutputDescriptor
from netwright.layers.activations import *
from netwright.layers.attending import *
from netwright.layers.binary import *
from netwright.layers.blocks import *
from netwright.layers.blocks import RegroupingDescriptor as RegroupingDescriptor
from netwright.layers.building import *
from netwright.layers.casting import *
from netwright.layers.control_flow import *
from netwright.layers.convolutions import *
from netwright.layers.detection import *
from netwright.layers.gathering import *
from netwright.layers.logic import *
from netwright.layers.loops import *
from netwright.layers.lstms import *
from netwright.layers.matrices import *
from netwright.layers.normalizations import *
from netwright.layers.overlapping import *
from netwright.layers.packing import *
from netwright.layers.padding import *
from netwright.layers.pooling import *
from netwright.layers.quantizing import *
from netwright.layers.randomness import *
from netwright.layers.recurrences import *
from netwright.layers.reductions import *
from netwright.layers.regions import *
from netwright.layers.regions import RegionDescriptor as RegionDescriptor
from netwright.layers.reshaping import *
from netwright.layers.resizing import *
from netwright.layers.results import *
from netwright.layers.scans import *
from netwright.layers.scattering import *
from netwright.layers.scattering import ScatteringDescriptor as ScatteringDescriptor
from netwright.layers.searching import *
from netwright.layers.sequences import *
from netwright.layers.shapes import *
from netwright.layers.shapes import MeasuringDescriptor as MeasuringDescriptor
from netwright.layers.signals import *
from netwright.layers.slicing import *
from netwright.layers.stand_ins import *
from netwright.layers.states import *
from netwright.layers.tiling import *
from netwright.layers.unary import *
from netwright.layers.views import *
from netwright.layers.warping import *
from netwright.layers.windows import *

if not _typing.TYPE_CHECKING:  # a type checker would hide whatever the list leaves out
    __all__ = [
        name
        for family in list(globals().values())
        if getattr(family, "__package__", None) == __name__
        for name in getattr(family, "__all__", ())
    ]
    __all__ += ["ConstantDescriptor", "ConstantQueueDescriptor", "InputDescriptor", "OutputDescriptor"]
