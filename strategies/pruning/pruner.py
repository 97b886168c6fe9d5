"""Turns a choice of channels into all that must go with them, and refuses one that cannot be made."""

from collections.abc import Iterable, Mapping

import numpy as np

from netwright.core import Array, INetwork, InvalidArgumentError, OutputSlot, require
from netwright.strategies.editing.lookup import TensorLike, checked_network, layer_of, tensor_of
from netwright.strategies.pruning.coupling import Coupling
from netwright.strategies.pruning.cutting import cut
from netwright.strategies.pruning.groups import ChannelGroup
from netwright.strategies.pruning.tracer import ChannelTracer


def prune_channels(network: INetwork, layer: TensorLike, keep: Iterable[int] | Iterable[bool]) -> None:
    """Remove some of a layer's output channels in place, and all that is coupled to them.

    The outputs stay the same if the outgoing weights of those channels are zero. A refusal changes nothing.

    Args:
        network: The network to change.
        layer: A layer, a tensor or a name. Its channels are those that a convolution or a dense layer made.
        keep: The indices of the channels that stay, or a boolean for each channel. They keep their old order.

    Example:
        >>> network = nw.INetwork()
        >>> x = L.fully_connected(network.add_input("x", nw.TensorInfo((1, 4))), np.ones((8, 4)), name="up")
        >>> _ = network.add_output("y", L.fully_connected(L.relu(x), np.ones((2, 8)), name="down"))
        >>> nw.prune_channels(network, "up", keep=[0, 2, 5])
        >>> network.weights()["down.weights"].shape
        (2, 3)
    """
    tensor = tensor_of(network, layer)
    coupling: Coupling = network.execute_strategy(ChannelTracer())
    subject = f"the channels of {tensor.layer}"
    require(
        tensor in coupling.channels,
        f"{tensor.layer} has no channels that can be pruned: they must come from a convolution or a dense layer with "
        "constant weights. `channel_groups` lists those that can",
    )
    ids, roots = coupling.channels[tensor].ids, coupling.roots()
    mask = _mask(keep, len(ids), subject)
    stays = ~np.isin(roots, roots[ids[~mask]])
    if (lost := np.flatnonzero(mask & ~stays[ids])).size:
        other = np.flatnonzero(~mask & (roots[ids] == roots[ids[lost[0]]]))[0]
        joiner = coupling.joiner(ids[lost[0]], ids[other])
        cause = f"{joiner} couples them" if joiner else "they come from one channel"
        raise InvalidArgumentError(
            f"of {subject}, {lost[0]} cannot stay without {other}: {cause}; keep both or neither"
        )
    _prune(network, coupling, stays, subject)


def prune_channel_groups(network: INetwork, keep: Mapping[ChannelGroup, Iterable[int] | Iterable[bool]]) -> None:
    """Prune many groups of channels as `prune_channels` does, in one transaction and one pass over the network.

    Args:
        network: The network to change.
        keep: For some of its `channel_groups`, the indices of the channels that stay, or a boolean for each.
    """
    if not isinstance(keep, Mapping) or not all(isinstance(group, ChannelGroup) for group in keep):
        raise InvalidArgumentError(f"`keep` must be a dict whose keys come from `channel_groups`, not {keep!r:.80}")
    coupling: Coupling = checked_network(network).execute_strategy(ChannelTracer())
    roots, removed = coupling.roots(), list[int]()
    for group, kept in keep.items():
        maker, indices = next(iter(group.makers.items()))
        output: OutputSlot = layer_of(network, maker).output
        group.require_current()
        require(output in coupling.channels, f"{maker} has changed; call `channel_groups` again")
        removed += coupling.channels[output].ids[indices[~_mask(kept, group.size, repr(group)), 0]].tolist()
    _prune(network, coupling, ~np.isin(roots, roots[removed]), "these channels")


def _prune(network: INetwork, coupling: Coupling, stays: Array, subject: str) -> None:
    cannot = f"{subject} cannot be pruned"
    for ids, reason in coupling.pins:
        require(stays[ids].all(), f"{cannot}: {reason}; `channel_groups` lists those that can")
    for tensor, (_, ids) in coupling.channels.items():
        require(stays[ids].any() or not ids.size, f"{cannot}: {tensor.layer} would have none left; keep one of its own")
    for weights in [*coupling.made.values(), *coupling.read.values()]:
        counts = stays[weights.ids].sum(1)
        require(
            counts.min() == counts.max(),
            f"{cannot}: the {len(counts)} groups of {weights.slot.layer} would keep from {counts.min()} to "
            f"{counts.max()} channels; keep as many in each run of {weights.ids.shape[1]}",
        )
    with network.edit():
        cut(network.layers, coupling, stays)


def _mask(keep: Iterable[int] | Iterable[bool], size: int, subject: str) -> Array:
    """Convert `keep` to a boolean for each channel."""
    bad = f"`keep` for {subject}"
    try:
        given = np.array([np.asarray(each).item() for each in keep])
    except (TypeError, ValueError):
        given = np.array([None])
    if given.size and given.dtype.kind not in "biu":
        raise InvalidArgumentError(f"{bad} must be indices, or a boolean for each channel, not {keep!r:.80}")
    if given.dtype == bool:
        require(len(given) == size, f"{bad} has {len(given)} booleans; give one for each of the {size} channels")
        given = np.flatnonzero(given)
    require(given.size, f"{bad} is empty; keep at least one channel")
    outside = given[(given < 0) | (given >= size)]
    require(not outside.size, f"{bad} has {outside[:1].tolist()}, which is out of range; use 0 to {size - 1}")
    counts = np.bincount(given, minlength=size)
    require(counts.max() == 1, f"{bad} repeats {counts.argmax()}; list each channel once")
    return counts > 0
