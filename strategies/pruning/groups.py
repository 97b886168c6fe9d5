"""Lists the channels that can be pruned, in groups that the same layers make and read."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import attrs
import numpy as np

from netwright.backends.reference.evaluation import constant_value
from netwright.core import Array, INetwork, InvalidArgumentError, Layer
from netwright.strategies.editing.lookup import checked_network
from netwright.strategies.pruning.coupling import Weights, source_of
from netwright.strategies.pruning.tracer import ChannelTracer


@attrs.frozen(eq=False, repr=False)
class ChannelGroup:
    """Channels that can be pruned, and that the same layers make and read. `channel_groups` lists them."""

    size: int
    """How many channels it has. Those that can only go together count as one."""
    makers: Mapping[Layer, Array]
    """Each weighted sum that makes them, with a row for each channel: the layer's output channels that go with it."""
    readers: Mapping[Layer, Array]
    """Each weighted sum that adds them up, likewise with its input channels. These have the outgoing weights."""
    _made: tuple[Weights, ...]
    _read: tuple[Weights, ...]

    def norms(self) -> Array:
        """Compute the L2 norm of each channel's outgoing weights. A channel whose norm is 0 has no effect."""
        self.require_current()
        squares = np.zeros(self.size)
        for weights, channels in zip(self._read, self.readers.values(), strict=True):
            tensor = constant_value(source_of(weights.slot))
            if tensor is None:
                raise InvalidArgumentError(f"CpuRef cannot compute the weights of {weights.slot.layer}; use a constant")
            group, columns = np.divmod(channels, weights.ids.shape[1])
            rows = np.moveaxis(tensor.dequantized(), (weights.output_axis, weights.axis), (0, 1))
            by_group = rows.reshape(len(weights.ids), -1, *rows.shape[1:])
            squares += np.square(by_group[group, :, columns], dtype=np.float64).reshape(self.size, -1).sum(1)
        return np.sqrt(squares)

    def require_current(self) -> None:
        """Refuse a group whose layers have lost channels since it was listed."""
        sizes = [(each, each.ids.size) for each in self._made] + [(each, each.ids.shape[1]) for each in self._read]
        for (slot, axis, *_), size in sizes:
            if slot.source is None or slot.source.info.shape[axis] != size:
                raise InvalidArgumentError(
                    f"{slot.layer} has changed since its channels were listed; call `channel_groups` again, or prune "
                    "all the groups in one call"
                )

    def __repr__(self) -> str:
        makers, readers = (", ".join(repr(layer.name) for layer in each) for each in (self.makers, self.readers))
        return f"<{self.size} channels made by {makers} and read by {readers or 'nothing'}>"


def channel_groups(network: INetwork) -> list[ChannelGroup]:
    """List the channels that can be pruned, in groups of two or more. No channel is in two groups.

    Args:
        network: The network to look at. It is not changed.

    Example:
        >>> network = nw.INetwork()
        >>> x = L.fully_connected(network.add_input("x", nw.TensorInfo((1, 4))), np.ones((8, 4)), name="up")
        >>> _ = network.add_output("y", L.fully_connected(L.relu(x), np.ones((2, 8)), name="down"))
        >>> nw.channel_groups(network)
        [<8 channels made by 'up' and read by 'down'>]
    """
    coupling = checked_network(network).execute_strategy(ChannelTracer())
    roots, sites = coupling.roots(), [*coupling.made.values(), *coupling.read.values()]
    pinned = {root for ids, _ in coupling.pins for root in roots[ids].tolist()}
    places: dict[int, list[tuple[int, int]]] = defaultdict(list)  # each channel's sites, and its index at each
    for site, weights in enumerate(sites):
        for index, root in enumerate(roots[weights.ids.ravel()].tolist()):
            if root not in pinned:
                places[root].append((site, index))
    # Each group of a grouped layer has its own, so that the same share of every ChannelGroup is a valid choice.
    alike: dict[tuple[tuple[int, int], ...], list[list[int]]] = defaultdict(list)
    for found in places.values():
        alike[tuple((site, index // sites[site].ids.shape[1]) for site, index in found)].append([i for _, i in found])

    groups = []
    for key, rows in alike.items():
        made, read = list[Weights](), list[Weights]()
        makers, readers = dict[Layer, Array](), dict[Layer, Array]()
        widths = Counter(site for site, _ in key)
        for site, indices in zip(widths, np.hsplit(np.array(rows), np.cumsum([*widths.values()])), strict=False):
            is_maker = site < len(coupling.made)
            (made if is_maker else read).append(sites[site])
            (makers if is_maker else readers)[sites[site].slot.layer] = indices
        if made and len(rows) > 1:
            groups.append(ChannelGroup(len(rows), makers, readers, tuple(made), tuple(read)))
    return groups
