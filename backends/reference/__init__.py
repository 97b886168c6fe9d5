"""CpuRef: every layer in plain, vectorized NumPy. Its modules mirror those of `netwright.layers`."""

from netwright.backends.reference.activations import *
from netwright.backends.reference.base import *
from netwright.backends.reference.binary import *
from netwright.backends.reference.control_flow import *
from netwright.backends.reference.convolutions import *
from netwright.backends.reference.evaluation import *
from netwright.backends.reference.matrices import *
from netwright.backends.reference.normalizations import *
from netwright.backends.reference.padding import *
from netwright.backends.reference.pooling import *
from netwright.backends.reference.reductions import *
from netwright.backends.reference.reshaping import *
from netwright.backends.reference.resizing import *
from netwright.backends.reference.unary import *
from netwright.backends.reference.views import *
