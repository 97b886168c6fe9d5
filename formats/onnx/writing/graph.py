"""A graph under construction. It holds arrays and no protobuf, so that building one copies no weights."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike
from onnx.helper import np_dtype_to_tensor_dtype

from netwright.core import UNKNOWN, Array, DataType, Dim, Layer, TensorInfo, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.signatures import NeedsOpset, signature

_LARGEST_SHARED_CONSTANT = 64
_SIZE_OPERATORS = {"+": "Add", "*": "Mul"}


@attrs.define(eq=False)
class Value:
    """A tensor of a graph."""

    data_type: DataType
    known: TensorInfo | None = None
    """Its whole type, if it is a layer's tensor or a constant."""
    constant: Array | None = None
    name: str = ""
    """The name that it asks for."""
    stored: Value | None = None
    """The quantized tensor, if this is the DequantizeLinear that stands for a layer's input."""
    alias_of: Value | None = None
    cast_from: Value | None = None
    transposed_from: tuple[Value, list[int]] | None = None
    default: Array | None = None
    """The initializer of an input that a run may leave out."""
    metadata: Mapping[str, Any] = attrs.Factory(dict)

    @property
    def origin(self) -> Value:
        return self.alias_of or self

    def seen_as(self, info: TensorInfo) -> Value:
        """The same tensor under another description, such as another quantization."""
        return Value(info.data_type, info, self.constant, self.name, alias_of=self.origin)

    @property
    def info(self) -> TensorInfo:
        assert self.known is not None, "only a layer's tensors and constants have a whole type"
        return self.known


Input: TypeAlias = Value | Array | np.generic | float | None
"""A Python number is a scalar of the type that the operator's other inputs, or its definition, give it."""


@attrs.define(eq=False)
class Node:
    op_type: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]
    attributes: dict[str, Any]
    """Numbers, text, arrays, graphs, lists of these, or finished `AttributeProto`s."""
    domain: str = ""
    name: str = ""
    owner: str = ""
    """The layer that it is a part of."""
    states_types: bool = False
    """Whether the file declares the types of its outputs, which a reader could not infer."""
    metadata: Mapping[str, Any] = attrs.Factory(dict)


def type_code(data_type: DataType) -> int:
    """ONNX's `TensorProto.DataType`."""
    return int(np_dtype_to_tensor_dtype(data_type.numpy))


def without_names(info: TensorInfo) -> TensorInfo:
    """A body's names are its own, but ONNX Runtime takes equal names for equal sizes throughout a model."""
    return info.with_shape(size if isinstance(size, int) else None for size in info.shape)


class Graph:
    layer: Layer
    """The layer that is being written."""
    output_infos: Sequence[TensorInfo]
    """The types that its emitter must return."""

    def __init__(self, opset: int, parent: Graph | None = None, name: str = "") -> None:
        self.opset, self.parent, self.name = opset, parent, name
        self.domains: dict[str, int] = parent.domains if parent else {}
        """The versions of the other domains in use."""
        self.metadata: Mapping[str, Any] = {}
        self.value_info: dict[str, Mapping[str, Any]] = {}
        """The metadata of inner tensors, by the names that they ask for."""
        self.inputs: list[Value] = []
        self.outputs: list[tuple[str, Value]] = []
        self.nodes: list[Node] = []
        self.constants: list[Value] = []
        self.sized: list[Value] = []
        """The tensors that give named sizes their values."""
        self._shared: dict[object, Value] = {}

    def require(self, opset: int, what: str) -> None:
        """Refuse `what` below `opset`. The writer raises the opset if no rewrite helps and nothing pins it."""
        if self.opset < opset:
            raise NeedsOpset(what, opset)

    def op(self, op_type: str, *inputs: Input, **attributes: Any) -> Value:
        """Add a standard operator that has one output, as `ops` does."""
        return self.ops(op_type, *inputs, **attributes)[0]

    def ops(
        self, op_type: str, *inputs: Input, outputs: int | Sequence[DataType] = 1, **attributes: Any
    ) -> list[Value]:
        """Add a standard operator. Attributes that are None are left out.

        An operator, attribute or input that the opset lacks is refused. A type that the opset or ONNX Runtime
        lacks is cast to a wider one and back, if there is one. Give `outputs` as types where inputs do not fix them.
        """
        attributes = {name: value for name, value in attributes.items() if value is not None}
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        form = signature(op_type, self.opset, len(given), frozenset(attributes))
        values = [self.constant(each) if isinstance(each, np.ndarray | np.generic) else each for each in given]
        types = {form.input(i): each.data_type for i, each in enumerate(values) if isinstance(each, Value)}
        carriers = {variable: form.carrier(variable, data_type) for variable, data_type in types.items()}
        operands: list[Value | None] = []
        for index, each in enumerate(values):
            variable = form.input(index)
            if isinstance(each, Value):
                operands.append(self.cast(each, carriers[variable]) if form.is_uniform(index) else each)
            else:
                data_type = carriers.get(variable) or form.usual_type(variable)
                operands.append(None if each is None else self.constant(each, data_type))
        if not isinstance(outputs, int):
            wanted = list(outputs)
        else:
            wanted = [types.get(form.output(i)) or form.usual_type(form.output(i)) for i in range(outputs)]
        results = [
            Value(carriers.get(form.output(i), each) if carriers != types else each) for i, each in enumerate(wanted)
        ]
        self.nodes.append(Node(op_type, operands, results, attributes))
        return list(map(self.cast, results, wanted))

    def constant(self, data: ArrayLike, data_type: DataType | None = None) -> Value:
        """An initializer. The array is not copied, so pass a view rather than compute one."""
        array = np.asarray(data, data_type.numpy if data_type else None)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _LARGEST_SHARED_CONSTANT else None
        if key in self._shared:
            return self._shared[key]
        value = self.initializer(array, TensorInfo(array.shape, array.dtype))
        if key:
            self._shared[key] = value
        return value

    def initializer(self, array: Array, info: TensorInfo, name: str = "") -> Value:
        self.constants.append(Value(info.data_type, info, array, name))
        return self.constants[-1]

    def cast(self, value: Value, data_type: DataType) -> Value:
        if value.data_type is data_type:
            return value
        if DataType.BFLOAT16 in (data_type, value.data_type):
            self.require(13, "bfloat16")
        info = value.known and value.known.with_type(data_type)
        array = value.constant
        if array is not None and array.size <= _LARGEST_SHARED_CONSTANT and np.can_cast(array.dtype, data_type.numpy):
            return self.constant(array.astype(data_type.numpy))
        result = Value(data_type, info, cast_from=value)
        self.nodes.append(Node("Cast", [value], [result], {"to": type_code(data_type)}))
        return result

    def widened(self, value: Value) -> Value:
        """16-bit floats as float32, so that a formula of several operators rounds once."""
        is_narrow = value.data_type in (DataType.FLOAT16, DataType.BFLOAT16)
        return self.cast(value, DataType.FLOAT32) if is_narrow else value

    def integers(self, sizes: Iterable[Dim | Value]) -> Value:
        """An int64 vector of numbers, symbolic sizes and other int64 vectors."""
        entries = list(sizes)
        if all(isinstance(size, int) for size in entries):
            return self.constant(np.array(entries, np.int64))
        parts = [each if isinstance(each, Value) else self._size(dims.to_tree(each)) for each in entries]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def shape(self, value: Value, axes: Iterable[int] | None = None) -> Value:
        """The sizes of a tensor, or of some of its axes, as an int64 vector."""
        chosen = None if axes is None else list(axes)
        if value.known:
            sizes = value.info.shape if chosen is None else [value.info.shape[axis] for axis in chosen]
            if all(isinstance(size, int) for size in sizes):
                return self.integers(sizes)
        shape = self.op("Shape", value)
        return shape if chosen is None else self.op("Gather", shape, self.integers(chosen))

    def reshape(self, value: Value, shape: Value | Iterable[Dim | Value]) -> Value:
        """A 0 is a size of zero from opset 14 on; before that it copies the input's size."""
        sizes = shape if isinstance(shape, Value) else self.integers(shape)
        may_be_zero = sizes.constant is None or 0 in sizes.constant
        return self.op("Reshape", value, sizes, allowzero=1 if may_be_zero and self.opset >= 14 else None)

    def transpose(self, value: Value, permutation: Iterable[int]) -> Value:
        """A constant is stored transposed, even behind a Cast or a DequantizeLinear."""
        order = list(permutation)
        if value.origin.transposed_from:
            original, first = value.origin.transposed_from
            if [first[axis] for axis in order] == sorted(order):
                return original
        if order == sorted(order):
            return value
        if (narrow := value.origin.cast_from) and narrow.constant is not None:
            return self.cast(self.transpose(narrow, order), value.data_type)
        if (source := value.stored or value).constant is None:
            result = self.op("Transpose", value, perm=order)
            result.transposed_from = value, order
            if value.known:
                result.known = TensorInfo([value.info.shape[axis] for axis in order], value.data_type)
            return result
        assert source.constant is not None
        quantization = source.info.quantization
        if quantization and quantization.axis is not None:
            quantization = attrs.evolve(quantization, axis=order.index(quantization.axis))
        key = (source, *order)
        if key not in self._shared:
            array = source.constant.transpose(order)
            info = TensorInfo(array.shape, source.data_type, quantization)
            self._shared[key] = self.initializer(array, info, source.name.removesuffix(".transposed"))
            self._shared[key].metadata = source.origin.metadata
        return self.dequantize(self._shared[key]) if value.stored else self._shared[key]

    def unsqueeze(self, value: Value, axes: Iterable[int]) -> Value:
        """`axes` are positions in the result, and not negative."""
        return self._on_axes("Unsqueeze", value, list(axes), 13)

    def squeeze(self, value: Value, axes: Iterable[int]) -> Value:
        """`axes` are not negative."""
        return self._on_axes("Squeeze", value, list(axes), 13)

    def reduce(self, op_type: str, value: Value, axes: Iterable[int], keep_dims: bool = False) -> Value:
        """ReduceSum or one of its kin. `axes` are not negative; with none, the result is `value`."""
        return self._on_axes(op_type, value, list(axes), 13 if op_type == "ReduceSum" else 18, keepdims=int(keep_dims))

    def slice(
        self, value: Value, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[int], steps: Sequence[Dim] = ()
    ) -> Value:
        has_steps = any(step != 1 for step in steps)
        if self.opset < 10 and not has_steps and all(isinstance(each, int) for each in (*starts, *ends)):
            return self.op("Slice", value, starts=list(starts), ends=list(ends), axes=list(axes))
        return self.op("Slice", value, *map(self.integers, [starts, ends, axes, steps][: 3 + has_steps]))

    def pad(self, value: Value, pads: Sequence[Dim] | Value, fill: Value | float = 0, mode: str = "constant") -> Value:
        """`pads` has the amount before each axis, then the amount after each."""
        if self.opset < 11 and not isinstance(pads, Value) and not isinstance(fill, Value):
            if value.data_type is not DataType.FLOAT32 or not all(isinstance(each, int) for each in pads):
                self.require(11, f"this Pad of {value.data_type}")
            return self.op("Pad", value, pads=list(pads), value=float(fill), mode=mode)
        amounts = pads if isinstance(pads, Value) else self.integers(pads)
        return self.op("Pad", value, amounts, fill if mode == "constant" and repr(fill) != "0" else None, mode=mode)

    def clip(self, value: Value, low: float | None, high: float | None) -> Value:
        if value.data_type not in (DataType.FLOAT16, DataType.FLOAT32):
            self.require(12, f"Clip of {value.data_type}")
        if self.opset >= 11:
            return self.op("Clip", value, low, high)
        return self.op(
            "Clip", value, min=-np.inf if low is None else float(low), max=np.inf if high is None else float(high)
        )

    def dequantize(self, value: Value) -> Value:
        """The float32 numbers that a layer's quantized tensor stands for."""
        quantization = value.info.quantization
        assert quantization is not None
        is_standard = value.data_type.numpy.itemsize <= 2 or (
            value.data_type is DataType.INT32 and not any(quantization.zero_points)
        )
        if is_standard:
            result = Value(DataType.FLOAT32)
            self._convert("DequantizeLinear", value, value.info, result)
        else:
            scales, points = quantization.arrays(value.info.rank)
            steps = self.op("Sub", self.cast(value, DataType.FLOAT64), points.astype(np.float64))
            result = self.cast(self.op("Mul", steps, scales.astype(np.float64)), DataType.FLOAT32)
        result.known, result.stored = value.info.with_type(DataType.FLOAT32), value
        return result

    def quantize(self, value: Value, info: TensorInfo) -> Value:
        """Real numbers as the integers of `info`. Ties round to even."""
        assert info.quantization is not None
        stored = value.stored
        if stored and (stored.data_type, stored.info.quantization) == (info.data_type, info.quantization):
            return stored
        if info.data_type.numpy.itemsize <= 2:
            result = Value(info.data_type)
            self._convert("QuantizeLinear", self.cast(value, DataType.FLOAT32), info, result)
            return result
        scales, points = (each.astype(np.float64) for each in info.quantization.arrays(info.rank))
        steps = self.op("Round", self.op("Div", self.cast(value, DataType.FLOAT64), scales))
        low, high = info.data_type.integer_range
        high = high if float(high) == high else int(np.nextafter(float(high), 0))
        return self.cast(self.clip(self.op("Add", steps, points), float(low), float(high)), info.data_type)

    def scale_and_zero_point(self, info: TensorInfo, is_weights: bool = False) -> tuple[Value, Value]:
        quantization = info.quantization
        assert quantization is not None
        shape = () if quantization.axis is None else (-1,)
        scales = np.array(quantization.scales, np.float32).reshape(shape)
        points = np.array(quantization.zero_points, info.data_type.numpy).reshape(shape)
        # ONNX Runtime rewrites the zero points of int8 weights in place, and fails if two share them.
        own = self.initializer(points, TensorInfo.of(points)) if is_weights else self.constant(points)
        return self.constant(scales), own

    def nodes_added_again(self) -> Iterator[Node]:
        """Each node, just before it takes its place again. What is added meanwhile goes before it."""
        nodes, self.nodes = self.nodes, []
        for node in nodes:
            first = len(self.nodes)
            yield node
            for added in self.nodes[first:]:
                added.owner = node.owner
            self.nodes.append(node)

    def subgraph(self, name: str) -> Graph:
        """A graph to pass as an attribute. Its nodes may read this one's values."""
        return Graph(self.opset, self, name)

    def _convert(self, op_type: str, value: Value, info: TensorInfo, result: Value) -> None:
        assert info.quantization is not None
        axis = info.quantization.axis
        self.require(10, "quantization")
        if info.data_type.numpy.itemsize == 2:
            self.require(21, "quantization to 16 bits")
        inputs = [value, *self.scale_and_zero_point(info, value.constant is not None)]
        self.nodes.append(Node(op_type, inputs, [result], {} if axis is None else {"axis": axis}))

    def _on_axes(self, op_type: str, value: Value, axes: list[int], input_since: int, **attributes: int) -> Value:
        if not axes:
            return value
        if self.opset < input_since:
            return self.op(op_type, value, axes=axes, **attributes)
        return self.op(op_type, value, self.integers(axes), **attributes)

    def _size(self, tree: Any) -> Value:
        """The vector of one element that holds a size, given as `dims.to_tree` does."""
        if isinstance(tree, int):
            return self.integers([tree])
        if tree == dims.to_tree(UNKNOWN):
            raise Refusal("a size among its parameters is unknown; give it as an input")
        key = ("size", repr(tree))
        if key not in self._shared:
            if isinstance(tree, str):
                self._shared[key] = self._named_size(tree)
            else:
                terms = [each for each in tree[1:] if (tree[0], each) != ("*", 1)] or [1]
                self._shared[key] = functools.reduce(functools.partial(self._combined, tree[0]), map(self._size, terms))
        return self._shared[key]

    def _named_size(self, name: str) -> Value:
        graph: Graph | None = self
        while graph:
            for value in graph.sized:
                if name in value.info.shape:
                    return self.shape(value, [value.info.shape.index(name)])
            graph = graph.parent
        return self._unbound_size(name)

    def _unbound_size(self, name: str) -> Value:
        if self.parent:
            return self.parent._unbound_size(name)
        raise Refusal(f"no axis of an input is named {name!r}; name one so, or fix the size")

    def _combined(self, operation: str, a: Value, b: Value) -> Value:
        if operation in _SIZE_OPERATORS:
            return self.op(_SIZE_OPERATORS[operation], a, b)
        if operation == "//":
            return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)
        if operation == "broadcast":
            return self.op("Where", self.op("Equal", a, 1), b, a)
        return self.op("Where", self.op("Less" if operation == "min" else "Greater", a, b), a, b)


class DryRunGraph(Graph):
    """A graph for one layer, which does not see the inputs of that layer's network."""

    def _unbound_size(self, name: str) -> Value:
        return Value(DataType.INT64)
