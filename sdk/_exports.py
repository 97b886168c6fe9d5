"""The front door's names that lie outside the core. They need every layer type, so they load on first use."""

from netwright.api import *  # noqa: F403
from netwright.core.types.weight_files import read_weights as read_weights
from netwright.formats.registry import register_format as register_format
from netwright.layers import custom_operator as custom_operator
from netwright.layers.control.bodies import trace as trace
from netwright.plugins import load_plugins as load_plugins
from netwright.strategies import *  # noqa: F403
from netwright.strategies.editing import *  # noqa: F403
from netwright.strategies.export import *  # noqa: F403
from netwright.strategies.pruning import *  # noqa: F403
from netwright.strategies.quantization import *  # noqa: F403
from netwright.strategies.rules import DEFAULT_RULES as DEFAULT_RULES
