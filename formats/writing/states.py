"""The state of a recurrent layer, for a format that keeps nothing between runs."""

from netwright import layers as L
from netwright.core import Layer


def restart_each_run(reader: Layer) -> Layer | None:
    """Replace a ReadState with its initial value, if it only carries a layer from one whole sequence to the next.

    TFLite gives every sequence LSTM such a state, wanted or not. Returns the recurrent layer.
    """
    if not isinstance(reader.descriptor, L.ReadStateDescriptor):
        return None
    uses = reader.output.consumers
    writers = [use.layer for use in uses if isinstance(use.layer.descriptor, L.WriteStateDescriptor)]
    others = [use for use in uses if use.layer not in writers]
    if len(others) != 1 or not isinstance(recurrent := others[0].layer.descriptor, L.RecurrentDescriptor):
        return None
    cell = others[0].layer
    shape = cell.source().info.shape
    is_one_step = len(shape) == 2 or shape[0 if recurrent.time_major else 1] == 1
    if is_one_step or any(writer.sources[1] not in cell.outputs for writer in writers):
        return None
    others[0].connect(reader.source())
    for layer in (*writers, reader):
        reader.network.remove_layer(layer)
    return cell
