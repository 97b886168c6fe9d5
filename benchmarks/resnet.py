"""ResNet-50 with seeded weights and its batch normalizations unfolded."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import netwright as nw
from netwright import layers as L


def resnet50():
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))

    def convolve(x, channels, size, stride=1):
        x = L.convolution2d(x, weights(channels, size, size, x.info.shape[3]), strides=stride, padding=size // 2)
        mean, beta = rng.normal(0, 0.1, (2, channels)).astype(np.float32)
        variance, gamma = rng.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
        return L.batch_normalization(x, mean, variance, beta, gamma)

    def bottleneck(x, width, stride):
        y = L.relu(convolve(x, width, 1))
        y = L.relu(convolve(y, width, 3, stride))
        y = convolve(y, 4 * width, 1)
        return L.relu(y + (x if x.info.shape == y.info.shape else convolve(x, 4 * width, 1, stride)))

    network = nw.INetwork("resnet50")
    x = network.add_input("image", nw.TensorInfo((1, 224, 224, 3)))
    x = L.max_pooling2d(L.relu(convolve(x, 64, 7, stride=2)), 3, strides=2, padding=1)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            x = bottleneck(x, 64 << stage, stride=2 if stage and not block else 1)
    network.add_output("logits", L.fully_connected(L.global_average_pooling2d(x), weights(1000, 2048)))
    return network


def as_onnx(network):
    """The network of `resnet50` as an exporter would write it, channels first."""
    nodes, constants = [], []
    for layer in network.layers:
        if layer.computes:
            operator, order, attributes = _onnx_form(layer)
            inputs = [layer.source(index).name for index in order]
            nodes.append(helper.make_node(operator, inputs, [layer.output.name], **attributes))
        elif layer.outputs and (array := layer.output.constant) is not None:
            array = np.moveaxis(array, 3, 1) if array.ndim == 4 else array
            constants.append(numpy_helper.from_array(array, layer.output.name))
    image = helper.make_tensor_value_info(network.inputs[0].output.name, TensorProto.FLOAT, (1, 3, 224, 224))
    logits = helper.make_tensor_value_info(network.outputs[0].source().name, TensorProto.FLOAT, (1, 1000))
    graph = helper.make_graph(nodes, network.name, [image], [logits], constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def _onnx_form(layer):
    """The operator, the layer's inputs in its order, and its attributes."""
    match descriptor := layer.descriptor:
        case L.Convolution2dDescriptor():
            return "Conv", (0, 1), {"strides": descriptor.strides, "pads": [layer.source(1).info.shape[1] // 2] * 4}
        case L.BatchNormalizationDescriptor():
            return "BatchNormalization", (0, 4, 3, 1, 2), {"epsilon": descriptor.epsilon}
        case L.Pooling2dDescriptor():
            return "MaxPool", (0,), {"kernel_shape": (3, 3), "strides": (2, 2), "pads": [1] * 4}
        case L.ReduceDescriptor():
            return "ReduceMean", (0,), {"axes": (2, 3), "keepdims": 0}
        case L.FullyConnectedDescriptor():
            return "Gemm", (0, 1), {"transB": 1}
    return ("Relu", (0,), {}) if isinstance(descriptor, L.ActivationDescriptor) else ("Add", (0, 1), {})
