"""Holds an ONNX graph under construction, with the steps that emitters build it from.

It has arrays and no protobuf, so building one copies no weights. It has no cycles, so dropping one frees them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike
from onnx.helper import np_dtype_to_tensor_dtype

from netwright.core import UNKNOWN, Array, DataType, Dim, Layer, TensorInfo, dims
from netwright.core.types.layout import Permutation, is_identity, permuted, permuted_quantization
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.signatures import NeedsOpset, signature
from netwright.layers.sizes import are_fixed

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
    transposed_from: tuple[Value, Permutation] | None = None
    default: Array | None = None
    """The initializer of an input that a run may leave out."""
    metadata: Mapping[str, Any] = attrs.Factory(dict)
    narrow: tuple[int, tuple[int, ...]] | None = None
    """ONNX's type and the shape, if the constant's bytes are packed integers of 4 or 2 bits."""
    packed_forms: Mapping[str, Node] = attrs.Factory(dict)
    """For packed weights, the operator of ONNX Runtime that each type of reader becomes, less the reader's operands."""

    @property
    def origin(self) -> Value:
        """The value that this is an alias of, or else itself."""
        return self.alias_of or self

    def seen_as(self, info: TensorInfo) -> Value:
        """Return an alias of this tensor with another description, such as another quantization."""
        return Value(info.data_type, info, self.constant, self.name, alias_of=self.origin)

    @property
    def info(self) -> TensorInfo:
        """The whole type, which only a layer's tensors and constants have."""
        assert self.known is not None, "only a layer's tensors and constants have a whole type"
        return self.known


Input: TypeAlias = Value | Array | np.generic | float | None
"""A Python number is a scalar of the type that the operator's other inputs, or its definition, give it."""


@attrs.define(eq=False)
class Node:
    """One use of an operator."""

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
    """Return ONNX's `TensorProto.DataType` for a type."""
    return int(np_dtype_to_tensor_dtype(data_type.numpy))


def without_names(info: TensorInfo) -> TensorInfo:
    """Make named sizes unknown. A body's names are its own, but ONNX Runtime takes them to hold throughout a model."""
    return info.with_shape(size if isinstance(size, int) else None for size in info.shape)


class Graph:
    """The inputs, constants, nodes and outputs of a network or a body. Its methods suit the nodes to `opset`."""

    layer: Layer
    """The layer that is being written."""
    output_infos: Sequence[TensorInfo]
    """The types that its emitter must return."""

    def __init__(self, opset: int, name: str = "", *, is_body: bool = False, is_dry_run: bool = False) -> None:
        self.opset, self.name, self.is_body, self.is_dry_run = opset, name, is_body, is_dry_run
        self.domains: dict[str, int] = {}
        """The versions of the other domains in use."""
        self.metadata: Mapping[str, Any] = {}
        self.value_info: dict[str, Mapping[str, Any]] = {}
        """The metadata of inner tensors, by the names that they ask for."""
        self.scopes: dict[str, str] = {}
        """The scopes of the layers whose names do not spell them."""
        self.inputs: list[Value] = []
        self.outputs: list[tuple[str, Value]] = []
        self.nodes: list[Node] = []
        self.constants: list[Value] = []
        self.sized: list[Value] = []
        """The inputs that give named sizes their values: its own, then those of the graphs around it."""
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

    def add_like(self, form: Node, inputs: Sequence[Value | None], data_type: DataType, **attributes: Any) -> Value:
        """Add the operator of another domain that `form` names, with these inputs and further attributes."""
        given, result = list(inputs), Value(data_type)
        while given[-1] is None:
            given.pop()
        self.domains.setdefault(form.domain, 1)
        self.nodes.append(Node(form.op_type, given, [result], form.attributes | attributes, form.domain))
        return result

    def constant(self, data: ArrayLike, data_type: DataType | None = None) -> Value:
        """Add a constant, or reuse an equal small one. The array is not copied, so prefer a view to a new one."""
        array = np.asarray(data, data_type.numpy if data_type else None)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _LARGEST_SHARED_CONSTANT else None
        if key in self._shared:
            return self._shared[key]
        value = self.initializer(array, TensorInfo(array.shape, array.dtype))
        if key:
            self._shared[key] = value
        return value

    def initializer(self, array: Array, info: TensorInfo, name: str = "") -> Value:
        """Add a constant that is not shared with any other."""
        self.constants.append(Value(info.data_type, info, array, name))
        return self.constants[-1]

    def cast(self, value: Value, data_type: DataType) -> Value:
        """Cast a value, unless it has that type. A small constant is converted at once, if no value can change."""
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
        """Cast 16-bit floats to float32, so that a formula of several operators rounds once."""
        is_narrow = value.data_type in (DataType.FLOAT16, DataType.BFLOAT16)
        return self.cast(value, DataType.FLOAT32) if is_narrow else value

    def integers(self, sizes: Iterable[Dim | Value]) -> Value:
        """Build an int64 vector from numbers, symbolic sizes and other int64 vectors."""
        entries = list(sizes)
        if are_fixed(entries):
            return self.constant(np.array(entries, np.int64))
        parts = [each if isinstance(each, Value) else self._size(dims.to_tree(each)) for each in entries]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def shape(self, value: Value, axes: Iterable[int] | None = None) -> Value:
        """Return the sizes of a tensor, or of some of its axes, as an int64 vector. Fixed ones give a constant."""
        chosen = None if axes is None else list(axes)
        if value.known:
            sizes = value.info.shape if chosen is None else [value.info.shape[axis] for axis in chosen]
            if are_fixed(sizes):
                return self.integers(sizes)
        shape = self.op("Shape", value)
        return shape if chosen is None else self.op("Gather", shape, self.integers(chosen))

    def reshape(self, value: Value, shape: Value | Iterable[Dim | Value]) -> Value:
        """Add a Reshape. A 0 is a size of zero from opset 14 on; before that it copies the input's size."""
        sizes = shape if isinstance(shape, Value) else self.integers(shape)
        may_be_zero = sizes.constant is None or 0 in sizes.constant
        return self.op("Reshape", value, sizes, allowzero=1 if may_be_zero and self.opset >= 14 else None)

    def transpose(self, value: Value, permutation: Iterable[int]) -> Value:
        """Transpose a value, or undo an earlier transpose.

        A constant is stored transposed, even behind a Cast or a DequantizeLinear.
        """
        order = tuple(permutation)
        if value.origin.transposed_from:
            original, first = value.origin.transposed_from
            if is_identity(permuted(first, order)):
                return original
        if is_identity(order):
            return value
        if (narrow := value.origin.cast_from) and narrow.constant is not None:
            return self.cast(self.transpose(narrow, order), value.data_type)
        if (source := value.stored or value).constant is None:
            result = self.op("Transpose", value, perm=list(order))
            result.transposed_from = value, order
            if value.known:
                result.known = TensorInfo(permuted(value.info.shape, order), value.data_type)
            return result
        assert source.constant is not None
        quantization = source.info.quantization and permuted_quantization(source.info.quantization, order)
        key = (source, *order)
        if key not in self._shared:
            array = source.constant.transpose(order)
            info = TensorInfo(array.shape, source.data_type, quantization)
            self._shared[key] = self.initializer(array, info, source.name.removesuffix(".transposed"))
            self._shared[key].metadata = source.origin.metadata
        return self.dequantize(self._shared[key]) if value.stored else self._shared[key]

    def scalar(self, value: Value) -> Value:
        """Reshape a layer's tensor of one element to no axes, unless it has none."""
        return self.reshape(value, ()) if value.info.rank else value

    def unsqueeze(self, value: Value, axes: Iterable[int]) -> Value:
        """Insert axes of size 1 at these positions of the result, none of which is negative."""
        return self._on_axes("Unsqueeze", value, list(axes), 13)

    def squeeze(self, value: Value, axes: Iterable[int]) -> Value:
        """Drop these axes of size 1, none of which is negative."""
        return self._on_axes("Squeeze", value, list(axes), 13)

    def reduce(self, op_type: str, value: Value, axes: Iterable[int], keep_dims: bool = False) -> Value:
        """Add a reduction, such as ReduceSum. No axis is negative; with no axes, the result is `value`."""
        return self._on_axes(op_type, value, list(axes), 13 if op_type == "ReduceSum" else 18, keepdims=int(keep_dims))

    def slice(
        self, value: Value, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[int], steps: Sequence[Dim] = ()
    ) -> Value:
        """Take `start:end:step` along each of `axes`."""
        has_steps = any(step != 1 for step in steps)
        if self.opset < 10 and not has_steps and are_fixed((*starts, *ends)):
            return self.op("Slice", value, starts=list(starts), ends=list(ends), axes=list(axes))
        return self.op("Slice", value, *map(self.integers, [starts, ends, axes, steps][: 3 + has_steps]))

    def pad(self, value: Value, pads: Sequence[Dim] | Value, fill: Value | float = 0, mode: str = "constant") -> Value:
        """Add a Pad. `pads` has the amount before each axis, and then the amount after each."""
        if self.opset < 11 and not isinstance(pads, Value) and not isinstance(fill, Value):
            if value.data_type is not DataType.FLOAT32 or not are_fixed(pads):
                self.require(11, f"this Pad of {value.data_type}")
            return self.op("Pad", value, pads=list(pads), value=float(fill), mode=mode)
        amounts = pads if isinstance(pads, Value) else self.integers(pads)
        return self.op("Pad", value, amounts, fill if mode == "constant" and repr(fill) != "0" else None, mode=mode)

    def clip(self, value: Value, low: float, high: float) -> Value:
        """Clamp a value between two numbers."""
        if value.data_type not in (DataType.FLOAT16, DataType.FLOAT32):
            self.require(12, f"Clip of {value.data_type}")
        if self.opset >= 11:
            return self.op("Clip", value, low, high)
        return self.op("Clip", value, min=float(low), max=float(high))

    def dequantize(self, value: Value) -> Value:
        """Compute the float32 numbers that a layer's quantized tensor stands for."""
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
        """Turn real numbers into the integers of `info`. Ties round to even."""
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
        """Add the two constants that state a quantization."""
        quantization = info.quantization
        assert quantization is not None
        shape = () if quantization.axis is None else (-1,)
        scales = np.array(quantization.scales, np.float32).reshape(shape)
        points = np.array(quantization.zero_points, info.data_type.numpy).reshape(shape)
        # ONNX Runtime rewrites the zero points of int8 weights in place, and fails if two share them.
        own = self.initializer(points, TensorInfo.of(points)) if is_weights else self.constant(points)
        return self.constant(scales), own

    def revisit_nodes(self) -> Iterator[Node]:
        """Yield each node of a finished graph. Nodes that the caller adds meanwhile go just before it."""
        nodes, self.nodes = self.nodes, []
        for node in nodes:
            first = len(self.nodes)
            yield node
            for added in self.nodes[first:]:
                added.owner = node.owner
            self.nodes.append(node)

    def _convert(self, op_type: str, value: Value, info: TensorInfo, result: Value) -> None:
        """Add a QuantizeLinear or a DequantizeLinear with the quantization of `info`."""
        assert info.quantization is not None
        axis = info.quantization.axis
        self.require(10, "quantization")
        if info.data_type.numpy.itemsize == 2:
            self.require(21, "quantization to 16 bits")
        inputs = [value, *self.scale_and_zero_point(info, value.constant is not None)]
        self.nodes.append(Node(op_type, inputs, [result], {} if axis is None else {"axis": axis}))

    def _on_axes(self, op_type: str, value: Value, axes: list[int], input_since: int, **attributes: int) -> Value:
        """Add an operator whose axes are an attribute, and from the opset `input_since` on an input."""
        if not axes:
            return value
        if self.opset < input_since:
            return self.op(op_type, value, axes=axes, **attributes)
        return self.op(op_type, value, self.integers(axes), **attributes)

    def _size(self, tree: Any) -> Value:
        """Compute a symbolic size, given as by `dims.to_tree`, as a vector of one element."""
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
        for value in self.sized:
            if name in value.info.shape:
                return self.shape(value, [value.info.shape.index(name)])
        if self.is_dry_run:  # it does not see the network's inputs
            return Value(DataType.INT64)
        raise Refusal(f"no axis of an input is named {name!r}; name one so, or fix the size")

    def _combined(self, operation: str, a: Value, b: Value) -> Value:
        if operation in _SIZE_OPERATORS:
            return self.op(_SIZE_OPERATORS[operation], a, b)
        if operation == "//":
            return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)
        if operation == "broadcast":
            return self.op("Where", self.op("Equal", a, 1), b, a)
        return self.op("Where", self.op("Less" if operation == "min" else "Greater", a, b), a, b)
