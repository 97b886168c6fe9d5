"""An integer LSTM that the format lacks is a loop over floats, which keeps the rounding of its states."""

from netwright import layers as L
from netwright.formats.onnx.writing.registry import REWRITES
from netwright.strategies.decompositions.recurrent import lstm_in_floats

REWRITES.of(L.LstmDescriptor)(lstm_in_floats)
