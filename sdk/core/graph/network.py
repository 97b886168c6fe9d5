"""The network: typed layers on a networkx graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

import networkx as nx
from numpy.typing import ArrayLike

from netwright.core.errors import Fault, InvalidArgumentError, ValidationError, not_found, require
from netwright.core.files import PathLike
from netwright.core.graph.boundary import BindingDescriptor, ConstantDescriptor, InputDescriptor, OutputDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.editor import Editor
from netwright.core.graph.fields import held, may_hold, replace_held
from netwright.core.graph.inference import adopt_types, rule_faults
from netwright.core.graph.layer import Layer
from netwright.core.graph.listing import listing
from netwright.core.graph.metadata import copy_metadata
from netwright.core.graph.names import NamedSequence
from netwright.core.graph.pickling import LayerRecord, records_of, restore_layers
from netwright.core.graph.slots import Built, Operand, OutputSlot
from netwright.core.graph.strategy import IStrategy
from netwright.core.graph.validation import all_faults, cycle_faults
from netwright.core.graph.weights import constants_by_name, load_weights, release_weights
from netwright.core.limits import count_layer
from netwright.core.origin import current_origin
from netwright.core.progress import doing
from netwright.core.types.data_type import Array
from netwright.core.types.tensor import ConstTensor, TensorInfo, as_const_tensor
from netwright.core.types.weight_files import read_weights


class INetwork:
    """A neural network. Add inputs, apply the functions of `netwright.layers` to them, and add outputs.

    Args:
        name: Shown in listings and pictures, and saved.

    Example:
        >>> network = nw.INetwork("tiny")
        >>> x = network.add_input("x", nw.TensorInfo(("batch", 3)))
        >>> _ = network.add_output("y", L.softmax(x, name="scores"))
        >>> print(network)
        network tiny
          input x: float32[batch, 3]
          scores = Softmax(x): float32[batch, 3]
          output y = scores
    """

    has_types: ClassVar[bool] = True
    """False for a rule's pattern, whose tensors stand for any."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.metadata: dict[str, Any] = {}
        """Saved with the network. Values are JSON data or bytes."""
        self.other_signatures: dict[str, INetwork] = {}
        """The model's other entry points by name, as a TFLite file may have. They are only copied and saved."""
        self.owner: Layer | None = None
        """The layer that this network is a body of."""
        self._editor = Editor(self)
        self._graph = self._editor.graph

    # Building

    def add_input(
        self,
        name: str,
        info: TensorInfo,
        binding_id: int | None = None,
        *,
        default: ConstTensor | ArrayLike | None = None,
    ) -> Built:
        """Add a tensor that the caller provides, and return its slot.

        Args:
            name: Its key in `model.run`.
            info: Its type.
            binding_id: Its number among the inputs. By default, the lowest that is free.
            default: Its value in a run that leaves it out. Without one, every run must give it.
        """
        usage = 'write add_input("image", TensorInfo((1, 224, 224, 3)))'
        require(isinstance(info, TensorInfo), f"the input {name!r} needs a TensorInfo, not {info!r:.80}; {usage}")
        binding_id = self._editor.inputs.free_id(name, binding_id)
        value = None if default is None else as_const_tensor(default, info)
        descriptor = InputDescriptor(info=info.without_elements(), default=value, binding_id=binding_id)
        return self.add_layer(descriptor, name=name).output

    def add_output(self, name: str, source: Operand, binding_id: int | None = None) -> Layer:
        """Make a tensor a result of the network, and return the Output layer.

        Args:
            name: Its key in the results of `model.run`.
            source: A slot of this network, or an array.
            binding_id: Its number among the outputs. By default, the lowest that is free.
        """
        require(source is not None, f"the output {name!r} needs an output slot, not None")
        require(
            not (isinstance(source, Sequence) and any(isinstance(item, OutputSlot) for item in source)),
            f"the output {name!r} is given several slots; add an output for each",
        )
        binding_id = self._editor.outputs.free_id(name, binding_id)
        return self.add_layer(OutputDescriptor(binding_id=binding_id), [source], name)

    def add_constant(self, value: ConstTensor | ArrayLike, name: str | None = None) -> Built:
        """Add read-only data, and return its slot. Builders do this for any array that they are given.

        Args:
            value: An array, numbers, or a `ConstTensor` for quantized data. Python's numbers become float32 or int64.
            name: The layer's. By default it is made up.
        """
        return self.add_layer(ConstantDescriptor(tensor=as_const_tensor(value)), name=name).output

    def add_layer(
        self, descriptor: BaseDescriptor, inputs: Sequence[Operand | None] = (), name: str | None = None
    ) -> Layer:
        """Add a layer and infer its types. If they do not fit, raise and leave nothing behind.

        Args:
            descriptor: The layer's type and parameters. The layer gets its own copy of any network in it.
            inputs: A slot or an array for each input. Those that are None or left out stay unconnected.
            name: The layer's. By default it is made up from the type.
        """
        if not (isinstance(descriptor, BaseDescriptor) and "type_name" in vars(type(descriptor))):
            raise InvalidArgumentError(
                f"add_layer needs an instance of a class declared with @layer_type, not {descriptor!r:.80}"
            )
        require(isinstance(inputs, Sequence), "add_layer takes its inputs as a list, such as [slot]")
        count_layer()
        origin = current_origin()
        if name and isinstance(name, str) and not isinstance(descriptor, BindingDescriptor):
            name = self._editor.prefix + name
        with self.transaction():
            try:
                layer = self._editor.add(descriptor, inputs, name, origin)
            except InvalidArgumentError as error:
                label = name or descriptor.default_name()
                raise ValidationError([Fault(label, descriptor.type_name, origin, str(error))]) from None
            faults = rule_faults(layer)
            if (
                faults
                and not self._editor.in_edit
                and all(slot.is_optional or slot.source is not None for slot in layer.inputs)
            ):
                raise ValidationError(faults)
        return layer

    def remove_layer(self, layer: Layer | str) -> None:
        """Remove `layer`, given as itself or by name. The input slots that it fed are left unconnected."""
        layer = self.layer(layer) if isinstance(layer, str) else layer
        if layer not in self:
            raise InvalidArgumentError(f"{layer} is not in this network")
        self._editor.remove(layer)

    def unique_name(self, name: str) -> str:
        """`name` if no layer of the open scope has it, or else `name` with a number."""
        prefix = self._editor.prefix
        return self._editor.others.unique(prefix + name).removeprefix(prefix)

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Open a scope: the layers and variables that are added in the `with` block are called `name/...`.

        Scopes nest, and may be opened again. The names of inputs and outputs stay as they are given.

        Args:
            name: The scope's own, without those of the scopes around it.
        """
        require(isinstance(name, str) and name, f"a scope's name is a string that is not empty, not {name!r:.80}")
        require(";" not in name, f"the scope {name!r} has a `;`, which joins the names of fused layers; leave it out")
        return self._editor.nested_scope(name)

    def __call__(self, *inputs: Operand, **named: Operand) -> Any:
        """Use this network as a block: add a copy of its layers to the network of some slots, in its open scope.

        It returns the slot of the only output, or a tuple. The copy shares the memory of the weights, and has
        variables of its own. Names of dimensions take the sizes that the arguments have.

        Args:
            inputs: A slot or an array for each input, in order. Optional ones may be left out.
            named: Further inputs, by name.
        """
        from netwright.layers.control.bodies import call_block

        return call_block(self, inputs, named)

    @contextmanager
    def edit(self) -> Iterator[INetwork]:
        """Group edits that may pass through invalid states: all of them hold afterwards, or none.

        The network is validated at the end of the outermost `with` block. A fault or an exception undoes everything.
        """
        editor, before = self._editor, (self.name, dict(self.metadata))
        nested, was_open, editor.has_open_edit = editor.in_edit, editor.has_open_edit, True
        try:
            with self.transaction():
                editor.journal.record(lambda: self._restore(*before))
                yield self
                if not nested:
                    editor.outermost.resolve_placeholders(in_bodies=True)
                    if faults := list(all_faults(editor.outermost.network)):
                        raise ValidationError(faults)
        finally:
            editor.has_open_edit = was_open

    def transaction(self) -> AbstractContextManager[None]:
        """Undo the edits inside if an exception leaves. Unlike `edit`, it validates nothing."""
        return self._editor.journal

    # Reading

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Every layer in topological order: inputs first and outputs last, each in the order added."""
        layers, cyclic = self._editor.order()
        if cyclic:
            raise ValidationError(cycle_faults(self))
        return layers

    @property
    def inputs(self) -> NamedSequence[Layer]:
        """The Input layers, by position or name."""
        return self._editor.inputs.in_order

    @property
    def outputs(self) -> NamedSequence[Layer]:
        """The Output layers, by position or name."""
        return self._editor.outputs.in_order

    @property
    def input_infos(self) -> dict[str, TensorInfo]:
        """The type of each input by name, in order."""
        return {layer.name: layer.output.info for layer in self.inputs}

    @property
    def input_defaults(self) -> dict[str, ConstTensor]:
        """The values of the inputs that a run may leave out."""
        descriptors = {layer.name: layer.descriptor for layer in self.inputs}
        return {name: d.default for name, d in descriptors.items() if isinstance(d, InputDescriptor) and d.default}

    @property
    def required_inputs(self) -> dict[str, TensorInfo]:
        """The types of the inputs that have no default."""
        defaults = self.input_defaults
        return {name: info for name, info in self.input_infos.items() if name not in defaults}

    @property
    def output_infos(self) -> dict[str, TensorInfo]:
        """The type of each output by name, in order."""
        return {layer.name: layer.source().info for layer in self.outputs}

    @property
    def graph(self) -> nx.MultiDiGraph[Layer]:
        """The connections as a live, read-only networkx graph. Nodes are layers; an edge's key is the input slot."""
        view: nx.MultiDiGraph[Layer] = nx.graphviews.generic_graph_view(self._graph, nx.MultiDiGraph)
        return view

    def layer(self, name: str) -> Layer:
        """Find the layer called `name`, or else the input, or else the output."""
        namespaces = self._editor.others, self._editor.inputs, self._editor.outputs
        for namespace in namespaces:
            if name in namespace:
                return namespace[name]
        raise not_found("layer", name, (known for namespace in namespaces for known in namespace))

    def tensor(self, name: str) -> OutputSlot:
        """Find the tensor called `name`, or else the one behind the output of that name."""
        if name in self._editor.tensors:
            return self._editor.tensors[name]
        if name in self._editor.outputs:
            return self._editor.outputs[name].source()
        raise not_found("tensor", name, self._editor.tensors)

    def execute_strategy(self, strategy: IStrategy, nested: bool = False, *, reverse: bool = False) -> Any:
        """Show a strategy every layer in topological order, and return what its `finish_strategy` returns.

        Args:
            strategy: The visitor. Layers that it adds are not visited, nor are those that it has removed.
            nested: Visit the layers of each body too, after the layer that holds it.
            reverse: Visit them all in the opposite order, consumers first.
        """
        require(isinstance(strategy, IStrategy), f"expected an instance of an IStrategy, not {strategy!r:.80}")
        with doing(strategy.progress_label):
            return strategy.traverse_network(self, nested, reverse)

    def copy(self) -> INetwork:
        """Make an independent network with the same names. Constant data is shared, never duplicated."""
        network = self._copy(lambda layer: layer.descriptor)
        network.other_signatures = {name: other.copy() for name, other in self.other_signatures.items()}
        return network

    def weights(self) -> dict[str, Array]:
        """The read-only array of each Constant layer, by the layer's name, or in a body by its path.

        An array that was given to a builder is named after the layer and its input, as in "dense.weights".
        """
        descriptors = {name: layer.descriptor for name, layer in constants_by_name(self.layers).items()}
        return {name: each.value for name, each in descriptors.items() if isinstance(each, ConstantDescriptor)}

    def load_weights(self, weights: Mapping[str, ConstTensor | ArrayLike] | PathLike) -> None:
        """Give some or all of the `weights()` new values. If one is unknown or does not fit, none changes.

        Each keeps its shape and its type. A quantized one takes stored integers, or a `ConstTensor` with new scales.

        Args:
            weights: Arrays by name, or a `.safetensors` or `.npz` file.
        """
        with self.transaction():
            load_weights(self.layers, weights if isinstance(weights, Mapping) else read_weights(weights))

    def release_weights(self) -> None:
        """Free the weights of a network that you have finished with. Its copies and compiled models keep theirs.

        Layers refer to each other, so a network that is merely dropped waits for Python's cycle collector, which
        knows nothing of the weights' size. Reading a released weight raises an error.
        """
        release_weights(self._graph)
        for other in self.other_signatures.values():
            other.release_weights()

    def __contains__(self, layer: object) -> bool:
        return layer in self._graph

    def __str__(self) -> str:
        return listing(self)

    def __repr__(self) -> str:
        label = f" {self.name!r}" if self.name else ""
        return f"<INetwork{label} of {len(self._graph)} layers>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        """Jupyter calls this, whether or not anything has imported the strategies."""
        from netwright.strategies.drawing.notebook import mime_bundle

        return mime_bundle(self, include, exclude)

    def __copy__(self) -> INetwork:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, object]) -> INetwork:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """A body that is pickled without the layer that holds it becomes a network of its own."""
        rebuilt = ("owner", "_editor", "_graph")
        attributes = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return _unpickled, (type(self), records_of(self)), attributes

    # For the rest of the core

    def _copy(self, describe: Callable[[Layer], BaseDescriptor]) -> INetwork:
        """Copy the network, valid or not, with the descriptors that `describe` gives. Types are inferred when read."""
        network = INetwork(self.name)
        network.metadata = copy_metadata(self.metadata)
        editor, copies = network._editor, {}
        layers, cyclic = self._editor.order()
        for layer in layers:
            copies[layer] = editor.add_copy(layer, describe(layer))
        for layer, copy in copies.items():
            for slot, source in zip(copy.inputs, layer.sources, strict=True):
                editor.link(slot, None if source is None else copies[source.layer].outputs[source.index])
            adopt_types(copy, layer)
        if not cyclic:
            editor._order = tuple(copies.values()), False
        return network

    def _restore(self, name: str, metadata: dict[str, Any]) -> None:
        self.name = name
        self.metadata.clear()
        self.metadata.update(metadata)

    @staticmethod
    def _bodies_in(descriptor: BaseDescriptor) -> dict[str, INetwork]:
        return dict(held(descriptor, INetwork)) if may_hold(descriptor, INetwork) else {}

    @staticmethod
    def _with_own_bodies(descriptor: BaseDescriptor, owner: Layer) -> BaseDescriptor:
        def adopted(body: INetwork) -> INetwork:
            body = body.copy()
            body.owner = owner
            return body

        return replace_held(descriptor, INetwork, adopted)


def _unpickled(cls: type[INetwork], records: list[LayerRecord]) -> INetwork:
    network = cls.__new__(cls)
    INetwork.__init__(network)
    restore_layers(network, records)
    return network
