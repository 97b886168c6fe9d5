"""Netwright: build, rewrite, save and run neural networks, on Arm NN's architecture."""

from netwright import layers as layers
from netwright._api import *
from netwright._plugins import load_plugins as load_plugins
from netwright.core import *
from netwright.layers import DataLayout as DataLayout
from netwright.layers import custom_operator as custom_operator
from netwright.strategies import *
from netwright.strategies.rules import DEFAULT_RULES as DEFAULT_RULES

__version__ = "0.1.0"
from netwright.strategies.editing import *
