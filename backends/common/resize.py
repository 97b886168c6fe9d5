"""Works out, before a Resize runs, which input positions and weights make each output position."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import parameter_value
from netwright.core import ITensorHandle, TensorHandle
from netwright.layers import ResizeDescriptor
from netwright.layers.vision.interpolation import AxisSamples


def changing_samples(
    resize: ResizeDescriptor, inputs: Sequence[ITensorHandle | None], outputs: Sequence[ITensorHandle]
) -> dict[int, AxisSamples]:
    """Return the samples of each axis that the Resize changes, in the order of the axes."""
    input, *targets = inputs
    assert input is not None
    known = [each and TensorHandle(each.info, parameter_value(each)) for each in targets]
    samples = L.ResizeQueueDescriptor([input, *known], outputs, resize).samples()
    return {axis: each for axis, each in sorted(samples.items()) if not _keeps(each, input.info.static_shape[axis])}


def _keeps(samples: AxisSamples, size: int) -> bool:
    """Whether each position reads only itself."""
    if len(samples.indices) != size or samples.outside.any():
        return False
    return not samples.weights[samples.indices != np.arange(size)[:, None]].any()
