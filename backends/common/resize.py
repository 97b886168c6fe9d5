"""Works out, before a Resize runs, which input positions and weights make each output position."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import parameter_value
from netwright.core import ITensorHandle, TensorHandle
from netwright.layers import ResizeDescriptor
from netwright.layers.vision.interpolation import AxisSamples


def all_samples(resize: ResizeDescriptor, inputs: Sequence[ITensorHandle | None]) -> dict[int, AxisSamples]:
    """Return the samples of each axis that the Resize names, in the order of the axes."""
    input, *targets = inputs
    known = [each and TensorHandle(each.info, parameter_value(each)) for each in targets]
    return dict(sorted(L.ResizeQueueDescriptor([input, *known], [], resize).samples().items()))


def changing_samples(resize: ResizeDescriptor, inputs: Sequence[ITensorHandle | None]) -> dict[int, AxisSamples]:
    """Return the samples of each axis that the Resize changes."""
    assert inputs[0] is not None
    return {axis: each for axis, each in all_samples(resize, inputs).items() if not keeps(each, inputs[0].shape[axis])}


def keeps(samples: AxisSamples, size: int) -> bool:
    """Whether each position reads only itself."""
    if len(samples.indices) != size or samples.outside.any():
        return False
    return not samples.weights[samples.indices != np.arange(size)[:, None]].any()
