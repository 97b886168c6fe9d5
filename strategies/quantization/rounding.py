"""Rounds weights so that the errors cancel in the layer's output, by GPTQ's method (Frantar and others, 2022).

Inputs are correlated, so the weights that are yet to be rounded can make up for the error of each one before them.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netwright import layers as L
from netwright.core import Array, DataType, Layer

LARGEST_WEIGHT = 127
"""TFLite's specification leaves out -128."""
_BLOCK = 576  # inputs are compared only within blocks of so many, to bound the time and the memory
_WINDOWS = 8192  # of all samples together
_WAITING_WINDOWS = 512
_DAMPING = 0.01
_CONVOLUTIONS = L.ConvolutionDescriptor, L.DepthwiseConvolution2dDescriptor


def has_constant_weights(layer: Layer) -> bool:
    """Whether the layer is a weighted sum of float32 whose weights and bias are constants."""
    if not (facts := layer.descriptor.weighted_sum) or layer.output.info.data_type is not DataType.FLOAT32:
        return False
    sources = (layer.inputs[name].source for name in (facts.weights, facts.bias) if name)
    return all(each is None or (each.const_tensor is not None and each.info.size != 0) for each in sources)


class InputMoments:
    """The second moments of the windows that a layer multiplies its weights by."""

    def __init__(self, layer: Layer, groups: int, samples: int) -> None:
        facts = layer.descriptor.weighted_sum
        assert facts
        self._descriptor, self._groups, self._per_sample = layer.descriptor, groups, -(-_WINDOWS // samples)
        # The weights' axes, in the order of an output channel and then a window's input channel and position.
        shape = layer.source(facts.weights).info.static_shape
        first = [facts.output_axis, 0 if facts.input_axis is None else facts.input_axis]
        self._order = [axis % len(shape) for axis in first]
        self._order += [axis for axis in range(len(shape)) if axis not in self._order]
        self._kernel, self._channel_axis = [shape[axis] for axis in self._order[2:]], facts.channel_axis
        self._depth = math.prod(shape) // shape[facts.output_axis]
        self._blocks = -(-self._depth // _BLOCK)
        self._waiting: list[Array] = []
        self._moments: Array = np.zeros(1, np.float32)

    @classmethod
    def of(cls, layer: Layer, samples: int) -> "InputMoments | None":
        """Make the record for a layer that will see so many samples. None if its windows are not known here."""
        descriptor = layer.descriptor
        if isinstance(descriptor, L.DepthwiseConvolution2dDescriptor):
            channels = layer.source().info.shape[descriptor.weighted_sum.channel_axis]
            return cls(layer, channels, samples) if isinstance(channels, int) else None
        if isinstance(descriptor, L.ConvolutionDescriptor | L.FullyConnectedDescriptor):
            return cls(layer, descriptor.weighted_sum.groups, samples)
        return None

    def add(self, input: Array, rng: np.random.Generator) -> None:
        """Take in some of the windows of one sample."""
        windows = np.moveaxis(input, self._channel_axis, -1)[None]
        if isinstance(window := self._descriptor, _CONVOLUTIONS):
            padded = np.pad(windows[0], [(0, 0), *window.pads(windows.shape[2:-1], self._kernel), (0, 0)])
            if any(size < span for size, span in zip(padded.shape[1:], window.spans(self._kernel), strict=False)):
                return
            windows = sliding_window_view(padded, window.spans(self._kernel), tuple(range(1, padded.ndim - 1)))
            windows = windows[tuple(slice(None, None, step) for step in (1, *window.strides, 1, *window.dilations))]
        places = windows.shape[: -1 - len(self._kernel)]
        if count := math.prod(places):
            picks = np.arange(count) if count <= self._per_sample else rng.integers(count, size=self._per_sample)
            self._waiting.append(windows[np.unravel_index(picks, places)].reshape(len(picks), self._groups, -1))
        if sum(map(len, self._waiting)) >= _WAITING_WINDOWS:
            self._add_waiting()

    def rounded(self, steps: Array) -> Array:
        """Round the weights, which are given in steps of their scales, to whole numbers."""
        self._add_waiting()
        if self._moments.ndim == 1:
            return np.rint(steps)
        ordered = steps.transpose(self._order)
        rows = self._in_blocks(ordered.reshape(self._groups, -1, self._depth))
        whole = _compensated(rows, self._moments.astype(np.float64))
        whole = whole.reshape(self._groups, self._blocks, -1, whole.shape[-1]).swapaxes(1, 2)
        whole = whole.reshape(len(ordered), -1)[:, : self._depth]
        return whole.reshape(ordered.shape).transpose(np.argsort(self._order))

    def _add_waiting(self) -> None:
        if self._waiting:
            windows = self._in_blocks(np.concatenate(self._waiting).swapaxes(0, 1))
            self._moments, self._waiting = self._moments + windows.swapaxes(1, 2) @ windows, []

    def _in_blocks(self, rows: Array) -> Array:
        """Turn [groups, rows, depth] into [groups * blocks, rows, a block's depth], with zeros at the end."""
        padded = np.pad(rows, [(0, 0), (0, 0), (0, -self._depth % self._blocks)])
        blocks = padded.reshape(self._groups, rows.shape[1], self._blocks, -1).swapaxes(1, 2)
        return blocks.reshape(-1, *blocks.shape[2:])


def _compensated(rows: Array, moments: Array) -> Array:
    """Round [problems, rows, depth] a column at a time. `moments` is [problems, depth, depth]."""
    depth, energy = rows.shape[-1], np.trace(moments, axis1=1, axis2=2)[:, None, None]
    damped = moments / np.where(energy > 0, energy / depth, 1) + _DAMPING * np.eye(depth)
    # With moments = L D L', the error that reaches the output is least if each column takes on this share of the
    # errors of those after it.
    lower = np.linalg.cholesky(damped)
    shares = np.ascontiguousarray((lower / np.diagonal(lower, 0, 1, 2)[:, None]).swapaxes(1, 2), np.float32)
    columns = np.ascontiguousarray(rows.swapaxes(1, 2), np.float32)
    whole, errors = np.empty_like(columns), np.zeros_like(columns)
    for index in reversed(range(depth)):
        owed = (shares[:, index : index + 1, index + 1 :] @ errors[:, index + 1 :])[:, 0]
        whole[:, index] = np.rint(columns[:, index] + owed).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        errors[:, index] = columns[:, index] - whole[:, index]
    return whole.swapaxes(1, 2)
