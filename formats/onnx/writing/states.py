"""Recurrent layers that keep their state between runs, as all of TFLite's do, whether or not the model means them to."""

from netwright import layers as L
from netwright.core import INetwork, Layer


def start_afresh(network: INetwork) -> list[str]:
    """Drop each variable that only carries a recurrent layer's state to its next run. Returns those layers' names."""
    names = {}
    for read in [layer for layer in network.layers if isinstance(layer.descriptor, L.ReadStateDescriptor)]:
        readers = [slot.layer for slot in read.output.consumers]
        writes = [layer for layer in readers if isinstance(layer.descriptor, L.WriteStateDescriptor)]
        cells = {layer for layer in readers if layer not in writes}
        if len(cells) == 1 and _is_own_state(cell := cells.pop(), writes):
            for write in writes:
                network.remove_layer(write)
            for slot in read.output.consumers:
                slot.connect(read.source())
            network.remove_layer(read)
            names[cell.name] = None
    return list(names)


def _is_own_state(cell: Layer, writes: list[Layer]) -> bool:
    return isinstance(cell.descriptor, L.RecurrentDescriptor) and all(each.source(1).layer is cell for each in writes)
