"""An analysis: the rows of the image that an output sees through windows. Use `network.execute_strategy` on it."""

import numpy as np

import netwright as nw
from netwright import layers as L


class ReceptiveField(nw.Interpreter):
    def default(self, layer, *inputs):  # a value is the field's height, and the step from one field to the next
        return np.max([(1, 1), *(each for each in inputs if each is not None)], axis=0)

    @nw.visit(L.ConvolutionDescriptor, L.DepthwiseConvolution2dDescriptor, L.PoolingDescriptor)
    def window(self, layer, x, *weights):
        (height, step), window = x, layer.descriptor
        axis = 2 if window.layout == "NCHW" and isinstance(window, L.ConvolutionDescriptor) else 1
        taps = layer.source("weights").shape[axis] if weights else window.window[0]
        return np.array([height + (taps - 1) * window.dilations[0] * step, step * window.strides[0]])
