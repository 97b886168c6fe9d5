"""What the windowed and sampling layers refuse, and what fast backends are given of them."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.rewriting.patch import expansion


def ones(*shape):
    return np.ones(shape, np.float32)


def transposed(x, **options):
    return L.transpose_convolution2d(x, ones(3, 2, 2, 2), **options)


def detected(x, **options):
    boxes = L.reshape(x, (1, 8, 4))
    return L.detection_post_process(boxes, ones(1, 8, 3), ones(8, 4), max_detections=2, **options)


REFUSALS = {
    "must have rank 5": lambda x: L.convolution3d(x, ones(1, 1, 1, 1, 2)),
    "use less padding": lambda x: transposed(x, padding=3),
    "batch of 1 and 3 channels": lambda x: transposed(x, output_shape=(1, 5, 5, 2)),
    "output_padding must be": lambda x: transposed(x, output_padding=-1),
    "must hold 9 blocks": lambda x: L.col2im(L.reshape(x, (1, 4, 8)), (4, 4), (2, 2)),
    "a point for each output position": lambda x: L.grid_sample(x, ones(1, 2, 2, 3)),
    "2 for each tap": lambda x: L.deformable_convolution(x, ones(1, 1, 1, 2), ones(1, 4, 4, 1)),
    "for each of 'images'": lambda x: L.roi_align(x, ones(2, 4), [0], 2),
    "four numbers for each scored box": lambda x: L.non_max_suppression(L.reshape(x, (1, 8, 4)), ones(1, 1, 7), 3),
    "or one more for background": lambda x: detected(x, num_classes=1),
    "iou_threshold must be above 0": lambda x: detected(x, num_classes=2, iou_threshold=0),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal_gives_the_cause(cause):
    with pytest.raises(nw.ValidationError, match=cause):
        REFUSALS[cause](nw.INetwork().add_input("x", nw.TensorInfo((1, 4, 4, 2))))


@pytest.mark.parametrize("image", [-1, 1])
def test_a_box_in_a_missing_image_is_reported(image):
    network = nw.INetwork()
    network.add_output("y", L.roi_align(network.add_input("x", nw.TensorInfo((1, 4, 4, 2))), ones(1, 4), [image], 2))
    with pytest.raises(nw.NetwrightError, match="indices from 0 to 0"):
        nw.compile(network, ["CpuRef"]).run({"x": ones(1, 4, 4, 2)})


@pytest.mark.parametrize(("groups", "type_name"), [(1, "Convolution2d"), (4, "DepthwiseConvolution2d")])
def test_a_1d_convolution_expands_with_constant_weights(groups, type_name):
    x = nw.INetwork().add_input("x", nw.TensorInfo((1, 9, 4)))
    patch = expansion(L.convolution1d(x, ones(4, 3, 4 // groups), groups=groups).layer)
    (convolution,) = (layer for layer in patch.new_layers if layer.type_name == type_name)
    assert convolution.inputs["weights"].constant is not None
