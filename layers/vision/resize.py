"""Declares Resize, with the coordinate rules of Arm NN, TFLite and ONNX."""

from collections.abc import Iterable, Sequence
from enum import auto
from fractions import Fraction
from typing import Any

import numpy as np

from netwright.core import (
    UNKNOWN,
    Choice,
    Counterpart,
    DataLayout,
    Dim,
    DimLike,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    QueueDescriptorWithParameters,
    Requantization,
    Shape,
    SymbolicDim,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.types.layout import Permutation
from netwright.layers.builders import Ints, apply, as_ints, as_sizes, builder
from netwright.layers.checks import axes_of, moved_axes, require_numeric, require_shape, vector_of, with_sizes
from netwright.layers.nn.window import spatial_rank_of
from netwright.layers.vision.interpolation import (
    AxisSamples,
    CoordinateMode,
    NearestRounding,
    ResizeMethod,
    SamplingDescriptor,
)

__all__ = [
    "AspectPolicy",
    "CoordinateMode",
    "NearestRounding",
    "ResizeDescriptor",
    "ResizeMethod",
    "ResizeQueueDescriptor",
    "resize",
]

# A scale with a small power of two below the line multiplies exactly in float32, so its size can be symbolic.
_LARGEST_EXACT_DENOMINATOR = 256


class AspectPolicy(Choice):
    """How `resize` meets a given `size`."""

    STRETCH = auto()
    """Each axis gets exactly its size."""
    NOT_LARGER = auto()
    """One scale for all axes: the largest with which none exceeds its size."""
    NOT_SMALLER = auto()
    """One scale for all axes: the smallest with which none falls short of its size."""


@layer_type("Resize")
class ResizeDescriptor(SamplingDescriptor):
    """Resamples `axes` (by default the layout's spatial axes) to a `size`, or by `scales`.

    Exactly one of the two is given, as a parameter or as the input of that name.
    """

    family = Family.MOVEMENT
    traits = Trait.HAS_LAYOUT | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    parameter_inputs = ("size", "scales")
    position_inputs = ("scales",)
    size: tuple[Dim, ...] | None = None
    scales: tuple[float, ...] | None = None
    aspect: AspectPolicy = AspectPolicy.STRETCH
    layout: DataLayout = DataLayout.NHWC
    axes: tuple[int, ...] | None = None

    def resized_axes(self, rank: int) -> tuple[int, ...]:
        """The axes that are resized in an input of `rank`, counted from the front."""
        return self.layout.spatial_axes(rank) if self.axes is None else axes_of(self.axes, rank)

    def infer(self, input: TensorInfo, size: TensorInfo | None = None, scales: TensorInfo | None = None) -> TensorInfo:
        if self.method is not ResizeMethod.NEAREST:
            require_numeric("input", input)
        given = sum(target is not None for target in (self.size, self.scales, size, scales))
        require(given == 1, "give either `size` or `scales`")
        axes = self.resized_axes(input.rank)
        require(not scales or scales.data_type.is_float, f"'scales' is {scales}, but must be floating-point")
        require_shape("scales", scales, (len(axes),), "one for each resized axis")
        wanted = vector_of("size", size) if size else self.size
        factors = (scales.elements or (UNKNOWN,) * len(axes)) if scales else self.scales
        for values in (wanted, factors, self.roi):
            if values is not None and len(values) != len(axes):
                raise InvalidArgumentError(f"{values} must have one entry for each of the axes {axes} of {input}")
        new_sizes, _ = self.targets([input.shape[axis] for axis in axes], wanted, factors)
        return self.result(with_sizes(input.shape, dict(zip(axes, new_sizes, strict=True))), input, keeps_range=True)

    def targets(
        self, sizes: Sequence[Dim], wanted: Sequence[Dim] | None, factors: Sequence[Any] | None
    ) -> tuple[Shape, Sequence[float | None]]:
        """Each resized axis's new size, and its scale where that is not simply new / old."""
        if factors is not None:
            return tuple(map(_scaled, sizes, factors)), factors
        assert wanted is not None
        require(
            all(old != 0 or new == 0 for old, new in zip(sizes, wanted, strict=True)),
            "an empty axis has nothing to resample",
        )
        if self.aspect is AspectPolicy.STRETCH:
            return tuple(wanted), [None] * len(sizes)
        fixed = [(o, n) for o, n in zip(sizes, wanted, strict=True) if isinstance(o, int) and isinstance(n, int) and o]
        if len(fixed) < len(sizes):
            return (UNKNOWN,) * len(sizes), [None] * len(sizes)
        scale = (min if self.aspect is AspectPolicy.NOT_LARGER else max)(new / old for old, new in fixed)
        return tuple(int(old * scale + 0.5) for old, _ in fixed), [scale] * len(sizes)

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        if self.axes is None and (found := super().commute(permutation)):
            return found
        return Counterpart(self.with_changes(axes=moved_axes(self.resized_axes(len(permutation)), permutation)))


def _scaled(size: Dim, scale: float | SymbolicDim) -> Dim:
    """Return `floor(size * scale)`, or `UNKNOWN` where a symbolic result would not be exact."""
    if isinstance(scale, SymbolicDim):
        return UNKNOWN
    require(0 < scale < np.inf, f"the scale {scale} must be positive and finite")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))  # in float32, 10 * 0.7 is 7, as exporters expect
    ratio = Fraction(float(scale))
    if ratio.denominator > _LARGEST_EXACT_DENOMINATOR:
        return UNKNOWN
    dims.assume_zero(size * ratio.numerator // 2**24)  # a larger product would be rounded
    return size * ratio.numerator // ratio.denominator


class ResizeQueueDescriptor(QueueDescriptorWithParameters[ResizeDescriptor], describes=ResizeDescriptor):
    """The handles and parameters of a Resize workload. Its `samples()` gives the indices and weights for each axis."""

    def samples(self, shape: Sequence[int] | None = None) -> dict[int, AxisSamples]:
        """For each resized axis, what each output position reads: the same tables for every backend.

        Pass the input's `shape` if it depends on data.
        """
        parameters, (input, size, scales) = self.parameters, self.inputs
        assert input is not None
        shape = input.info.static_shape if shape is None else shape
        axes = parameters.resized_axes(len(shape))
        wanted = size.read().tolist() if size else parameters.size
        factors = scales.read().tolist() if scales else parameters.scales
        targets: Any = parameters.targets([shape[axis] for axis in axes], wanted, factors)
        return {
            axis: parameters.sample_axis(index, shape[axis], new_size, scale)
            for index, (axis, new_size, scale) in enumerate(zip(axes, *targets, strict=True))
        }


@builder
def resize(
    input: Operand,
    size: Iterable[DimLike] | OutputSlot | None = None,
    *,
    scales: float | Iterable[float] | OutputSlot | None = None,
    method: ResizeMethod | str = ResizeMethod.NEAREST,
    coordinates: CoordinateMode | str = CoordinateMode.HALF_PIXEL,
    nearest_rounding: NearestRounding | str | None = None,
    divide_by_scale: bool = False,
    antialias: bool = False,
    exclude_outside: bool = False,
    cubic_coefficient: float = -0.75,
    roi: Iterable[tuple[float, float]] | None = None,
    extrapolation_value: float = 0.0,
    aspect: AspectPolicy | str = AspectPolicy.STRETCH,
    layout: DataLayout | str = DataLayout.NHWC,
    axes: Ints | None = None,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Resample some axes, by default the spatial ones, to a size or by a scale.

    To match PyTorch's `interpolate`: "bilinear" and "cubic" agree as they are, and its "nearest" needs
    `coordinates="asymmetric"`. Its `antialias` needs `exclude_outside=True` as well, and for "cubic" also
    `cubic_coefficient=-0.5`. Arm NN and TFLite use "asymmetric" unless a flag says "align_corners" or "half_pixel".

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        size: The new size of each resized axis, such as (height, width), or a slot with a vector of them.
        scales: In place of `size`, a factor for all resized axes or one for each, or a slot. Sizes round down.
        method: "nearest", "bilinear" or "cubic".
        coordinates: A `CoordinateMode`, which says where each output position lies in the input.
        nearest_rounding: How "nearest" turns a coordinate into an index. By default it is "floor" with the coordinates
            "asymmetric" and "tf_half_pixel_for_nn", and otherwise "half_up".
        divide_by_scale: Divide coordinates by new / old, as ONNX Runtime does, instead of multiplying by old / new. At
            a tie the two can pick different neighbours.
        antialias: When shrinking, widen the filter to cover every input position. It is not for "nearest".
        exclude_outside: Give positions beyond the edge no weight, rather than the edge's value.
        cubic_coefficient: The parameter `a` of the cubic kernel.
        roi: With the coordinates "tf_crop_and_resize", the (start, end) of each resized axis, from 0 to 1.
        extrapolation_value: The result where `roi` lies outside the input.
        aspect: "stretch" meets `size` exactly. "not_larger" and "not_smaller" keep the aspect ratio.
        layout: "NHWC" has the channels last, and "NCHW" second.
        axes: The axes to resize, in place of the layout's spatial axes.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((1, 1, 2, 1)))
        >>> _ = network.add_output("y", L.resize(x, (1, 4), method="bilinear"))
        >>> nw.compile(network, ["CpuRef"]).run({"x": np.float32([[[[0], [8]]]])})["y"].ravel().tolist()
        [0.0, 2.0, 6.0, 8.0]
    """
    mode, resized = CoordinateMode(coordinates), None if axes is None else as_ints("axes", axes)
    if isinstance(scales, int | float | np.number):
        scales = (float(scales),) * (spatial_rank_of(input) if resized is None else len(resized))
    descriptor = ResizeDescriptor(
        size=None if size is None or isinstance(size, OutputSlot) else as_sizes("size", size),
        scales=None if isinstance(scales, OutputSlot) else scales,  # type: ignore[arg-type]
        method=ResizeMethod(method),
        coordinates=mode,
        nearest_rounding=mode.usual_rounding if nearest_rounding is None else NearestRounding(nearest_rounding),
        divide_by_scale=divide_by_scale,
        antialias=antialias,
        exclude_outside=exclude_outside,
        cubic_coefficient=cubic_coefficient,
        roi=roi,  # type: ignore[arg-type]
        extrapolation_value=extrapolation_value,
        aspect=AspectPolicy(aspect),
        layout=DataLayout(layout),
        axes=resized,
        requantize=requantize,
    )
    computed = [operand if isinstance(operand, OutputSlot) else None for operand in (size, scales)]
    return apply(descriptor, input, *computed, name=name)
