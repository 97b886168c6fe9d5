"""Checks what LiteRT's kernels demand of their tensors. A check raises `Refusal`, so the layer is decomposed."""

from typing import NamedTuple

from netwright import layers as L
from netwright.core import Array, DataType, Layer, OutputSlot, Quantization, Requantization, TensorInfo, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.limits import FLOAT, NARROW

FIXED_RESULTS = {
    ("LOGISTIC", DataType.UINT8): Quantization(2**-8),
    ("LOGISTIC", DataType.INT8): Quantization(2**-8, -128),
    ("LOGISTIC", DataType.INT16): Quantization(2**-15),
    ("TANH", DataType.UINT8): Quantization(2**-7, 128),
    ("TANH", DataType.INT8): Quantization(2**-7),
    ("TANH", DataType.INT16): Quantization(2**-15),
    ("SOFTMAX", DataType.UINT8): Quantization(2**-8),
    ("SOFTMAX", DataType.INT8): Quantization(2**-8, -128),
    ("SOFTMAX", DataType.INT16): Quantization(2**-15),
    ("LOG_SOFTMAX", DataType.UINT8): Quantization(2**-4, 255),
    ("LOG_SOFTMAX", DataType.INT8): Quantization(2**-4, 127),
    ("L2_NORMALIZATION", DataType.UINT8): Quantization(2**-7, 128),
    ("L2_NORMALIZATION", DataType.INT8): Quantization(2**-7),
}
"""The only quantization that each of these integer kernels can give its result."""
WIDE_SOFTMAX = Requantization(Quantization(2**-16, -(2**15)), DataType.INT16)
"""The other result that SOFTMAX can give for bytes."""


class Kernel(NamedTuple):
    """An operator, the types that it takes without and with quantization, and the most axes that it broadcasts."""

    name: str
    plain: tuple[DataType, ...] = FLOAT
    quantized: tuple[DataType, ...] = ()
    broadcast_rank: int = 4


def refuse_unless(condition: object, cause: str) -> None:
    """Raise `Refusal` with this cause if the condition is false."""
    if not condition:
        raise Refusal(cause)


def check_type(slot: OutputSlot, *plain: DataType, quantized: tuple[DataType, ...] | None = None) -> None:
    """Refuse a tensor whose type is not one of `plain`, or if it is quantized one of `quantized`.

    `quantized` defaults to `plain`. A quantized tensor must also pass `check_scale`.
    """
    info = slot.info
    if info.quantization is None:
        refuse_unless(info.data_type in plain, f"LiteRT's kernel does not take {info.data_type}; cast the tensor")
        return
    allowed = plain if quantized is None else quantized
    refuse_unless(
        info.data_type in allowed and info.data_type in NARROW,
        f"LiteRT's kernel does not take quantized {info.data_type}; dequantize the tensor",
    )
    check_scale(info)


def check_scale(info: TensorInfo) -> None:
    """Refuse a scale for each channel, and an int16 tensor with a zero point."""
    if info.quantization:
        refuse_unless(info.quantization.axis is None, "LiteRT's kernel takes one scale for the tensor; requantize it")
        is_offset = info.data_type is DataType.INT16 and info.quantization.zero_point
        refuse_unless(not is_offset, "LiteRT's int16 kernels take no zero point; requantize the tensor")


def check_alike(layer: Layer, *inputs: OutputSlot, scales: bool = False) -> None:
    """Refuse a result whose type differs from the inputs', or with `scales` one that is quantized otherwise."""
    result = layer.outputs[0].info
    for info in (slot.info for slot in inputs):
        refuse_unless(
            info.data_type is result.data_type and bool(info.quantization) == bool(result.quantization),
            f"LiteRT's kernel does not turn {info.data_type} into {result.data_type}",
        )
        refuse_unless(not scales or info.quantization == result.quantization, "LiteRT's kernel does not rescale")
    check_scale(result)


def check_kernel(kernel: Kernel | None, layer: Layer, *inputs: OutputSlot) -> str:
    """Refuse the layer unless `kernel` takes these inputs and gives its result. Returns the operator's name."""
    if kernel is None:
        raise Refusal(f"no operator computes {layer.descriptor.default_name()}")
    for input in inputs:
        check_type(input, *kernel.plain, quantized=kernel.quantized)
    check_alike(layer, *inputs, scales=kernel.name in ("MAXIMUM", "MINIMUM"))
    if not dims.same_shape(inputs[0].info.shape, inputs[-1].info.shape):
        check_rank(layer.output, kernel.broadcast_rank)
    result = layer.output.info
    wanted = FIXED_RESULTS.get((kernel.name, result.data_type), result.quantization)
    refuse_unless(result.quantization == wanted, f"LiteRT's kernel gives only {wanted}")
    return kernel.name


def check_nhwc(layout: L.DataLayout) -> None:
    """Refuse a layer that does not have the channels last."""
    refuse_unless(layout is L.DataLayout.NHWC, "LiteRT has no kernel for it, even with the channels last")


def check_rank(slot: OutputSlot, highest: int, lowest: int = 0) -> None:
    """Refuse a tensor with too many or too few axes."""
    refuse_unless(
        lowest <= slot.info.rank <= highest,
        f"LiteRT's kernel takes {lowest} to {highest} axes, not {slot.info.rank}; reshape the tensor",
    )


def check_filled(slot: OutputSlot) -> None:
    """Refuse a tensor that has no elements."""
    refuse_unless(0 not in slot.info.shape, "LiteRT's kernel takes no empty tensor")


def constant_of(slot: OutputSlot, meaning: str) -> Array:
    """Return a tensor's values, or refuse one that is computed. `meaning` names it in the message."""
    if slot.constant is None:
        raise Refusal(f"{meaning} must be constant")
    return slot.constant


def fixed_size(slot: OutputSlot, axis: int) -> int:
    """Return the size of an axis, or refuse one that varies."""
    if not isinstance(size := slot.info.shape[axis], int):
        raise Refusal(f"axis {axis} of {slot.name!r} must have a fixed size; fix the sizes of the network's inputs")
    return size
