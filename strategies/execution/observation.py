"""Finds the user's tensors among those that really run, after rewriting, fusion and changes of layout."""

from collections.abc import Callable, Iterable, Mapping

import attrs
import numpy as np

from netwright.backends.common.lowering import WIDENED
from netwright.core import Array, BackendId, DataType, Family, INetwork, ITensorHandle, OutputSlot, TensorInfo, require
from netwright.core.graph.layer import Provenance, scope_of
from netwright.strategies.layout.backend_layout import CHANNELS_LAST

Debug = Callable[[str, Array], object]
KnownTensors = Mapping[str, Provenance | None]
"""The names to look for, each with the provenance that its layer had."""
UserLayers = Mapping[str, tuple[str, Family]]
"""The scope and the family of each of the user's layers, by the name that provenance has for it."""


@attrs.frozen
class ObservedTensor:
    """A user's tensor just after it was computed, in the user's layout. It is valid until the next workload runs."""

    name: str
    backend: BackendId | None
    """None for an input."""
    _handle: ITensorHandle
    _is_channels_last: bool
    _declared: DataType | None = None
    """Its type, if the backend holds it in a wider one."""

    def read(self) -> Array:
        """Return a copy of its values."""
        array = self._handle.read()
        array = np.moveaxis(array, -1, 1) if self._is_channels_last else array
        with np.errstate(over="ignore"):
            return np.array(array, self._declared.numpy if self._declared else None, order="C")

    def write(self, array: Array) -> None:
        """Replace its values, so that the rest of the run goes on from these."""
        array = array.astype(np.float32) if self._declared else array
        self._handle.write(np.moveaxis(array, 1, -1) if self._is_channels_last else array)


@attrs.frozen
class SourceTensors:
    """The tensors that a network had before it was optimized. Unlike that network, this holds no weights."""

    known: KnownTensors
    infos: Mapping[str, TensorInfo]
    layers: UserLayers

    @classmethod
    def of(cls, network: INetwork) -> "SourceTensors":
        """Record the names, provenance and types of a network's tensors."""
        infos = {slot.name: slot.info for layer in network.layers for slot in layer.outputs}
        return cls(known_tensors(network), infos, user_layers(network))


def user_layers(network: INetwork) -> UserLayers:
    """Describe the layers that compute, or those that they were made from. Rewrites keep only one scope of several."""
    return {
        name: (scope_of(name, layer.metadata), layer.descriptor.family)
        for layer in network.layers
        if layer.computes
        for name in (layer.provenance.layers if layer.provenance else [layer.name])
    }


def known_tensors(network: INetwork, source: SourceTensors | None = None) -> KnownTensors:
    """List the tensors of `network` to look for; with `source`, only those that it has kept from there."""
    slots = [slot for layer in network.layers for slot in layer.outputs]
    if source is not None:
        slots = [s for s in slots if is_known(s, source.known) and not s.info.conflicts_with(source.infos[s.name])]
    return {slot.name: slot.layer.provenance for slot in slots}


def is_known(tensor: OutputSlot, known: KnownTensors) -> bool:
    """Tell whether a tensor is one of the user's.

    A name that a patch handed on counts. One that a new layer drew because it had come free does not.
    """
    return tensor.name in known and (tensor.is_named or tensor.layer.provenance == known[tensor.name])


def user_tensor(
    tensor: OutputSlot, handle: ITensorHandle, backend: BackendId | None, known: KnownTensors
) -> ObservedTensor | None:
    """Wrap a tensor of a run if it is one of the user's, in either layout or width; otherwise return None."""
    if is_known(tensor, known):
        return ObservedTensor(tensor.name, backend, handle, False)
    declared = next((kind for kind, suffix in WIDENED.items() if tensor.name.endswith(suffix)), None)
    stored = tensor.name.removesuffix(WIDENED[declared] if declared else "")
    name = stored.removesuffix(CHANNELS_LAST)
    is_found = name != tensor.name and name in known
    return ObservedTensor(name, backend, handle, name != stored, declared) if is_found else None


def with_kept_outputs(network: INetwork, names: Iterable[str]) -> INetwork:
    """Return a copy in which the named tensors are outputs too, which no rule or backend may remove."""
    require(not isinstance(names, str), f"give the tensors to keep as a list: keep=[{names!r}]")
    if not (names := list(names)):
        return network
    copy = network.copy()
    for name in names:
        tensor = copy.tensor(name)
        if name in copy.outputs.names:
            is_same = copy.outputs[name].source() is tensor
            require(is_same, f"the tensor {name!r} cannot be kept, as another is the output of that name; rename one")
        else:
            copy.add_output(name, tensor)
    return copy
