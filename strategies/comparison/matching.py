"""Finds the counterparts of layers that have other names in a second network, as after a conversion."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable

import numpy as np

from netwright.core import INetwork, Layer
from netwright.core.types.chunks import chunks
from netwright.layers import ConstantDescriptor
from netwright.strategies.comparison.changes import paired_layers

_NUMBERED = re.compile(r"#\d")
_MOST_STEPS = 4
"""How far a layer is looked for beyond those that only one network has, such as transposes."""


def compared_layers(network: INetwork) -> list[Layer]:
    """List the layers without the Constants that are read, which count as the weights of their readers."""
    return [
        each for each in network.layers if not (isinstance(each.descriptor, ConstantDescriptor) and each.output.is_used)
    ]


def counterparts(before: INetwork, after: INetwork) -> dict[Layer, Layer]:
    """Map layers of `before` to layers of the same type in `after`. Bodies are not entered.

    They go by name, then by the names of their results, then by their weights, and then by what they read.
    Names such as `relu#3` come after that, since their numbers shift when a layer comes or goes.
    Inputs and outputs go by name, and then in order if both sides have as many left.
    """
    old, new = compared_layers(before), compared_layers(after)
    listed = {*old, *new}
    namesakes = {a: b for a, b, _ in paired_layers(before, after) if a and b and a in listed and b in listed}
    found = {a: b for a, b in namesakes.items() if not (a.computes and _NUMBERED.search(a.name))}
    for ours, theirs in (before.inputs, after.inputs), (before.outputs, after.outputs):
        left = [each for each in ours if each not in found], [each for each in theirs if each.name not in ours.names]
        found.update(zip(*left, strict=False) if len(left[0]) == len(left[1]) else ())
    for key in (_results, _weights):
        _pair_by(key, old, new, found)
    _pair_by_sources(old, found)
    taken = set(found.values())
    return found | {a: b for a, b in namesakes.items() if a not in found and b not in taken}


def _pair_by(key: Callable[[Layer], Hashable], old: list[Layer], new: list[Layer], found: dict[Layer, Layer]) -> None:
    """Pair the layers that are left where just one on each side has some key."""
    groups: dict[Hashable, tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
    taken = {*found, *found.values()}
    left = [[each for each in layers if each.computes and each not in taken] for layers in (old, new)]
    kinds = set.intersection(*({each.type_name for each in layers} for layers in left))
    for side, layers in enumerate(left):
        for layer in layers:
            if layer.type_name in kinds and (value := key(layer)):
                groups[layer.type_name, value][side].append(layer)
    found.update((a[0], b[0]) for a, b in groups.values() if len(a) == len(b) == 1)


def _results(layer: Layer) -> Hashable:
    return tuple(slot.name for slot in layer.outputs if not _NUMBERED.search(slot.name))


def _weights(layer: Layer) -> Hashable:
    """Sum up a layer's largest constant in a way that no change of layout affects."""
    tensors = [tensor for slot in layer.inputs if (tensor := slot.const_tensor) and not tensor.info.is_small]
    if not tensors:
        return None
    largest = max(tensors, key=lambda tensor: tensor.array.size)
    total = sum(int(chunk.view(f"u{chunk.itemsize}").sum(dtype=np.uint64)) for chunk in chunks(largest.array))
    return largest.array.size, total % 2**64


def _pair_by_sources(old: list[Layer], found: dict[Layer, Layer]) -> None:
    """Pair layers whose nearest paired layers upstream are counterparts, so that an inserted layer breaks no chain."""
    taken = set(found.values())
    for layer in (each for each in old if each.computes and each not in found):
        upstream = {found[each] for each in _paired_upstream(layer, found)}
        alike = (each for each in _reached(upstream, taken) if each.type_name == layer.type_name)
        if twins := [each for each in alike if _paired_upstream(each, taken) == upstream]:
            found[layer] = max(twins, key=functools.partial(_likeness, layer))
            taken.add(found[layer])


def _likeness(old: Layer, new: Layer) -> tuple[bool, bool, bool]:
    constants = [[slot.const_tensor for slot in layer.inputs] for layer in (old, new)]
    return old.name == new.name, old.descriptor == new.descriptor, constants[0] == constants[1]


def _reached(starts: Iterable[Layer], paired: Container[Layer]) -> list[Layer]:
    """List the unpaired layers a few steps after `starts`, the nearest first."""
    reached: dict[Layer, None] = {}
    front = sorted(starts, key=lambda layer: layer.name)
    for _ in range(_MOST_STEPS):
        readers = (slot.layer for layer in front for tensor in layer.outputs for slot in tensor.consumers)
        front = [each for each in dict.fromkeys(readers) if each not in paired and each not in reached]
        reached.update(dict.fromkeys(front))
    return list(reached)


def _paired_upstream(layer: Layer, paired: Container[Layer]) -> set[Layer]:
    """Find the paired layers a few steps before `layer`, with none in between."""
    found, front = set[Layer](), {layer}
    for _ in range(_MOST_STEPS):
        front = {source.layer for each in front for source in each.connected_sources}
        found |= {each for each in front if each in paired}
        front -= found
    return found
