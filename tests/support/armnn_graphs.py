"""Seeded random networks of the layers that Arm NN's Optimize rewrites, in chains and with several readers."""

import math

import numpy as np

import netwright as nw
from netwright import layers as L

_GRID = nw.Quantization(0.25, 3)
_MOST_ELEMENTS = 2000


class _Maker:
    """Every tensor has four axes and one type. Values are small multiples of 1/4, so rounding hardly matters."""

    def __init__(self, seed):
        self.rng, self.network, self.feeds = np.random.default_rng(seed), nw.INetwork(), {}
        self.data_type = self.pick("float32", "float32", "float32", "float16", "uint8", "int8", "int32")
        self.is_float, self.is_quantized = self.data_type.startswith("float"), self.data_type.endswith("8")
        self._constants = {}
        self.seen = [self.input(self.pick(1, 1, 2), self.pick(3, 4), self.pick(1, 4, 5), self.pick(1, 2, 4))]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def _values(self, shape):
        steps = self.rng.integers(0 if self.data_type == "uint8" else -6, 7, shape)
        return np.asarray(steps / 4 if self.is_float else steps, self.data_type)

    def input(self, *shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self._values(shape)
        return self.network.add_input(name, nw.TensorInfo(shape, self.data_type, _GRID if self.is_quantized else None))

    def operand(self, *shape):
        """Mostly a constant, which other layers may read already. It may be stored in a narrower type."""
        if shape not in self._constants or self.pick(True, False, False):
            narrow = self.pick(None, None, "int8", "uint8", "float16") if self.data_type == "float32" else None
            if narrow:
                stored = nw.ConstTensor(self.rng.integers(0, 7, shape).astype(narrow), _GRID if "8" in narrow else None)
            else:
                stored = nw.ConstTensor(self._values(shape), _GRID if self.is_quantized else None)
            self._constants[shape] = self.network.add_constant(stored)
        constant = self._constants[shape]
        if self.pick(*[False] * 7, True):
            return self.input(*shape)
        return constant if constant.info.data_type == self.seen[0].info.data_type else L.dequantize(constant)


def _reshape(m, x):
    shape = x.info.shape
    between = m.pick(x, L.reshape(x, (-1,)), L.reshape(x, (shape[0], -1)))
    return L.reshape(between, m.pick(shape, shape, tuple(m.rng.permutation(shape).tolist())))


def _transpose(m, x):
    order = m.pick((0, 3, 1, 2), (0, 2, 3, 1), (3, 1, 2, 0), tuple(m.rng.permutation(4).tolist()))
    y = L.transpose(x, order)
    return m.pick(y, L.transpose(m.pick(y, y, L.relu(y)), np.argsort(order).tolist()))


def _pad(m, x):
    pads = [(m.pick(0, 1, 2), m.pick(0, 1, 3)) for _ in range(4)]
    for axis in m.pick((0, 3), (0, 3), (0, 1), (0,)):
        pads[axis] = 0, 0
    mode = m.pick("constant", "constant", "reflect", "symmetric")
    if mode != "constant":
        return L.pad(x, np.minimum(pads, np.array(x.info.shape)[:, None] - 1).tolist(), mode=mode)
    return L.pad(x, pads, value=m.pick(0, 0, 1, -100))


def _window(m, x, layout):
    return tuple(min(m.pick(1, 2, 3), size) for size in nw.DataLayout[layout].unpack(x.info.shape)[1])


def _convolution(m, x):
    layout = m.pick("NHWC", "NHWC", "NCHW")
    window, channels = _window(m, x, layout), x.info.shape[layout.index("C")]
    options = {"layout": layout, "padding": m.pick("valid", "same"), "strides": m.pick(1, 1, 2)}
    options["requantize"] = nw.Requantization(_GRID) if m.is_quantized else None
    outputs = channels * m.pick(1, 2)
    bias = m.operand(outputs) if m.is_float and m.pick(True, False) else None
    if m.pick(True, False, False):
        return L.depthwise_convolution2d(x, m.operand(1, *window, outputs), bias, **options)
    return L.convolution2d(x, m.operand(*nw.DataLayout[layout].pack(outputs, window, channels)), bias, **options)


def _pooling(m, x):
    layout, algorithm = m.pick("NHWC", "NHWC", "NCHW"), m.pick("max", "average")
    options = {"padding": m.pick("valid", "valid", "same"), "strides": m.pick(1, 2), "ceil_mode": m.pick(True, False)}
    counts = algorithm == "average" and m.pick(True, False)
    return L.pooling2d(x, algorithm, _window(m, x, layout), count_padding=counts, layout=layout, **options)


def _batch_normalization(m, x):
    layout = m.pick("NHWC", "NHWC", "NCHW")
    mean, beta, gamma, root = m.rng.uniform(0.5, 1.5, (4, x.info.shape[layout.index("C")])).astype(m.data_type)
    return L.batch_normalization(x, mean, root * root, beta, gamma, layout=layout) if m.is_float else x


def _binary(m, x):
    shape = m.pick((), (1,), x.info.shape[3:], (x.info.shape[1], 1, 1))
    other = m.pick(m.operand(*shape), m.pick(*(each for each in m.seen if each.info.shape == x.info.shape), x))
    build = m.pick(L.add, L.add, L.subtract, L.multiply, L.maximum, L.minimum)
    return build(*m.pick((x, other), (other, x)), requantize=nw.Requantization(_GRID) if m.is_quantized else None)


def _blocks(m, x):
    y = L.transpose(x, (3, 1, 2, 0))
    m.seen.append(y)
    return L.batch_to_space_nd(y, (2, 2)) if y.info.shape[0] % 4 == 0 else y


def _split(m, x):
    axis = m.pick(1, 2, 3)
    size = x.info.shape[axis]
    parts = L.split(x, [1, size - 1], axis=axis) if size > 1 else [x]
    m.seen += parts
    return m.pick(*parts, L.concat([*parts[::-1], x], axis))


def _others(m, x):
    """Each must see the shape of a Reshape before it, although CpuRef removes that layer."""
    axis = m.pick(0, 1, 2, 3)
    return m.pick(
        L.relu,
        lambda x: L.reduce_max(x, axis, keep_dims=True),
        lambda x: L.reverse(x, axis),
        lambda x: L.gather(x, [0, -1, 0], axis),
        lambda x: L.strided_slice(x, [0], [3], [m.pick(1, 2)], axes=[axis]),
        lambda x: L.tile(x, (1, 2, 1, 1)),
        lambda x: L.concat([x, x], axis),
        lambda x: L.reshape(L.stack([x, x], axis), (-1, *x.info.shape[1:])),
        lambda x: L.resize(x, scales=(2, 1), method="nearest"),
        lambda x: L.softmax(x, axis) if m.is_float else x,
    )(x)


_STEPS = _reshape, _transpose, _pad, _convolution, _pooling, _batch_normalization, _binary, _blocks, _split, _others
_SEQUENCES = [
    *([step] for step in _STEPS),
    *([_pad, between, last] for last in (_convolution, _pooling) for between in (None, _pad, _reshape, _transpose)),
    *([_convolution, between, _batch_normalization] for between in (None, None, _reshape, _transpose)),
    *([_reshape, step] for step in _STEPS),
    [_binary, _transpose],
]
_NOT_FOR_INT32 = _pad, _convolution, _pooling, _blocks


def random_graph(seed):
    """A network and its inputs. Some of its layers are read by nothing."""
    m = _Maker(seed)
    for _ in range(m.pick(1, 2, 3, 4)):
        x = m.pick(m.seen[-1], m.pick(*m.seen))
        for step in m.pick(*_SEQUENCES):
            is_possible = step and not (m.data_type == "int32" and step in _NOT_FOR_INT32)
            if is_possible and math.prod(x.info.shape) <= _MOST_ELEMENTS:
                x = step(m, x)
                m.seen.append(x)
    for index, x in enumerate([m.seen[-1], *(m.pick(*m.seen) for _ in range(m.pick(0, 1, 2)))]):
        m.network.add_output(f"y{index}", x)
    return m.network, m.feeds
