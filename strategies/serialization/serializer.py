"""Writes a network to a `.nw` file."""

import copy
import json
from collections.abc import Mapping
from typing import Any

import attrs

from netwright.core import Array, BaseDescriptor, INetwork, IStrategy, Layer, UnsupportedError
from netwright.core.files import MemoryFile, ModelFile, PathLike, model_file
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.layers import StandInDescriptor
from netwright.strategies.validator import Validator


class Serializer(IStrategy):
    """The strategy behind `nw.save` for `.nw` files. It saves a valid network, and returns the path.

    The same network gives the same bytes. A subclass can change what is saved for a layer by passing another
    descriptor to `execute_strategy`.

    Args:
        path: The file to write. If that fails, an old file stays whole.
    """

    progress_label = "Saving"
    needs_producers_first = True

    def __init__(self, path: PathLike | MemoryFile) -> None:
        self.path = model_file(path)
        """The file that is written."""
        self._is_nested = False

    def start_strategy(self, network: INetwork) -> None:
        # These load cattrs, which `import netwright` should not.
        from netwright.strategies.serialization import codec, container

        if not self._is_nested:
            network.execute_strategy(Validator())
            self._tensors = container.TensorTable()
        self._network = network
        self._record: dict[str, Any] = {
            "name": str(network.name),
            "metadata": codec.encode_metadata(network.metadata, "the network"),
            "layers": [],
        }

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        from netwright.strategies.serialization import codec

        refuse_changed_arguments(layer, layer.descriptor, constants, layer.name, binding_id)
        if layer.network is not self._network:
            return  # a body is saved with the layer that holds it
        if isinstance(descriptor, StandInDescriptor) and descriptor.source_format == ".nw":
            type_name, parameters = descriptor.operator, json.loads(descriptor.parameters)
            tensors, networks = list(descriptor.tensors), list(descriptor.networks)
        elif descriptor.is_registered:
            type_name = descriptor.type_name
            parameters, tensors, networks = codec.encode_parameters(descriptor)
        else:
            cause = 'its type has no name to be saved under; declare it with @layer_type("namespace.Name")'
            raise UnsupportedError(str(layer.fault(cause)))
        record = {
            "name": name,
            "type": type_name,
            "inputs": [None if source is None else source.name for source in layer.sources],
            "outputs": [{"name": slot.name, **codec.encode_info(slot.info)} for slot in layer.outputs],
            "parameters": parameters,
            "tensors": list(map(self._tensors.key_of, tensors)),
            "networks": list(map(self._body_record, networks)),
            "provenance": layer.provenance and attrs.asdict(layer.provenance),
            "metadata": codec.encode_metadata(layer.metadata, layer),
        }
        self._record["layers"].append({key: value for key, value in record.items() if value})

    def finish_strategy(self) -> ModelFile:
        from netwright.strategies.serialization import container

        if not self._is_nested:
            for name, other in self._network.other_signatures.items():
                other.execute_strategy(Validator())
                self._record.setdefault("other_signatures", {})[name] = self._body_record(other)
            container.write(self.path, self._record, self._tensors)
        return self.path

    def _body_record(self, body: INetwork) -> dict[str, Any]:
        """Serialize a body or another signature with a copy of this strategy, which shares its table of tensors."""
        serializer = copy.copy(self)
        serializer._is_nested = True
        body.execute_strategy(serializer)
        return serializer._record
