"""The motifs that rules rewrite, and near misses. Each takes the maker of a random network and a float image."""

import numpy as np

import netwright as nw
from netwright import layers as L


def activation(m, x):
    return m.pick(L.relu, L.relu6, L.sigmoid, L.tanh, L.leaky_relu, L.negative, L.absolute, L.hard_swish)(x)


def scale_and_shift(m, x):
    for _ in range(m.between(1, 3)):
        c = m.operand(x)
        x = m.pick(L.multiply, L.add, L.subtract, lambda x, c: c - x, lambda x, c: c * x, lambda x, _: x / -2)(x, c)
    return x


def batch_normalization(m, x):
    mean, beta, gamma = (m.constant(m.channels(x)) for _ in range(3))
    return L.batch_normalization(x, mean, m.rng.uniform(0.5, 2, m.channels(x)), beta, gamma, layout=m.layout)


def pad(m, x):
    pairs = [(m.between(-1 if side > 2 else 0, 2), m.between(-1 if side > 2 else 0, 2)) for side in m.sides(x)]
    pads = m.arranged((0, 0), *pairs, (0, int(m.sometimes() and m.sometimes())))
    return L.pad(x, pads, mode="edge") if m.sometimes() else L.pad(x, pads, value=m.pick(0, 0, 0, 1.5))


def _before(m, x):
    return m.pick(lambda _, x: x, pad, pad, scale_and_shift)(m, x)


def _after(m, x):
    for _ in range(m.between(0, 2)):
        x = m.pick(batch_normalization, scale_and_shift, activation)(m, x)
    return x


def _weights(m, x):
    channels, window = m.channels(x), m.window(x)
    groups = m.pick(1, *(count for count in (2, channels) if channels % count == 0))
    outputs = groups * m.between(1, 3)
    weights = m.constant(*m.arranged(outputs, *window, channels // groups), scale=0.4)
    return weights, m.constant(outputs) if m.pick(True, False) else None, groups


def convolution(m, x):
    x = _before(m, x)
    weights, bias, groups = _weights(m, x)
    padding = m.pick("valid", "same", ((1, 0), (0, 2)))
    options = {"strides": m.pick(1, 2), "dilations": m.pick(1, 2) if padding == "same" else 1, "layout": m.layout}
    return _after(m, L.convolution2d(x, weights, bias, padding=padding, groups=groups, **options))


def transposed_convolution(m, x):
    x = _before(m, x)
    weights, bias, groups = _weights(m, x)
    options = {"strides": m.pick(1, 2), "padding": m.pick("valid", "same"), "layout": m.layout}
    return _after(m, L.transpose_convolution2d(x, weights, bias, groups=groups, **options))


def dense(m, x):
    size, outputs = m.shape(x)[-1], m.between(1, 4)
    if m.pick(True, False):
        return _after(m, L.fully_connected(x, m.constant(outputs, size, scale=0.4)))
    return _after(m, x @ m.constant(size, outputs, scale=0.4) + m.constant(outputs))


def pooling(m, x):
    x = _before(m, x)
    options = {"strides": m.pick(1, 2), "padding": m.pick("valid", "same"), "ceil_mode": m.sometimes()}
    algorithm = m.pick("max", "average", "l2")
    counts = algorithm == "average" and m.pick(False, True)
    return L.pooling2d(x, algorithm, m.window(x), count_padding=counts, layout=m.layout, **options)


def dilated_by_blocks(m, x):
    """How TensorFlow spells a dilated convolution."""
    pads = [(2, 2 + side % 2) for side in m.sides(x)]
    crops = [(0, side % 2) for side in m.sides(x)]
    blocks = L.space_to_batch_nd(x, (2, 2), pads=pads, layout=m.layout)
    y = L.convolution2d(blocks, m.constant(*m.arranged(2, 3, 3, m.channels(x)), scale=0.3), layout=m.layout)
    return L.batch_to_space_nd(y, (2, 2), crops=crops, layout=m.layout)


def pixel_shuffle(m, x):
    """Channels go into the batch, and from there into space."""
    single = L.reduce_sum(x, 0, keep_dims=True)
    y = L.fully_connected(single, m.constant(m.pick(4, 4, 8), m.shape(x)[-1], scale=0.4))
    y = L.batch_to_space_nd(L.transpose(y, (3, 1, 2, 0)), (2, 2))
    return L.reduce_max(y, 0, keep_dims=True) + L.reduce_mean(x, (1, 2, 3), keep_dims=True)


def attention(m, x):
    x, length = L.tanh(x), m.shape(x)[2]
    scores = x @ L.transpose(x + m.operand(x), (0, 1, 3, 2)) * m.pick(0.5, 1, -0.5)
    scores = scores + m.constant(length, length) if m.sometimes() else scores
    return L.softmax(scores, axis=m.pick(-1, -1, 2)) @ x


def transposes(m, x):
    there = (0, *m.rng.permutation([1, 2, 3]).tolist())
    y = m.pick(lambda _, y: y, activation, scale_and_shift, pad, softmax)(m, L.transpose(x, there))
    if m.pick(True, False) and y.info.shape == L.transpose(x, there).info.shape:
        y = y + L.transpose(L.tanh(x), there)
    return L.transpose(y, m.pick(np.argsort(there).tolist(), there))


def reshapes(m, x):
    batch, a, b, c = x.info.shape
    y = m.pick(lambda: L.reshape(x, (-1, a * b, c)), lambda: L.flatten(x), lambda: L.expand_dims(x, 2))()
    y = activation(m, y) if m.sometimes() else y
    if m.sometimes():
        return L.reshape(y, L.shape_of(x))
    return L.reshape(y, (m.pick(batch, -1), *m.pick((a, b, c), (b, a, c), (c, a, b))))


def split_and_concat(m, x):
    axis = m.between(1, 3)
    size = m.shape(x)[axis]
    parts = list(L.split(x, [size // 2, size - size // 2], axis=axis)) if size > 1 else [x]
    parts = m.pick(parts, parts[::-1], [*parts, parts[0]], [L.concat(parts, axis), x], [*map(L.relu, parts)])
    return L.concat(parts, axis)


def join(m, x):
    others = [each for each in m.seen if each.info.shape == x.info.shape] or [x]
    other = L.reduce_mean(x, m.spatial_axes, keep_dims=True) if m.sometimes() else m.pick(*others)
    return m.pick(L.add, L.subtract, L.maximum, L.minimum, lambda a, b: a * L.tanh(b))(x, other)


def duplicates(m, x):
    c = m.operand(x)
    return L.leaky_relu(x + c, alpha=0.1) + L.leaky_relu(m.pick(x + c, c + x, x - c), alpha=m.pick(0.1, 0.2))


def constant_branch(m, x):
    c = m.constant(*m.shape(x)[1:])
    return x + m.pick(L.tanh, L.relu, lambda c: L.reverse(c, 0))(c * 2)


def softmax(m, x):
    return L.softmax(x, axis=m.between(1, 3))


def spelled_out(m, x):
    """Layers as exporters spell them."""

    def layer_normalization(x):
        centred = x - L.reduce_mean(x, -1, keep_dims=True)
        y = centred / L.sqrt(L.reduce_mean(centred**2, -1, keep_dims=True) + 0.1)
        return y * m.constant(m.shape(x)[-1]) + m.pick(m.constant(m.shape(x)[-1]), m.operand(x))

    def distributed_normalization(x):
        mean, size = L.reduce_mean(x, -1, keep_dims=True), m.shape(x)[-1]
        factor = L.rsqrt(L.reduce_mean(L.squared_difference(x, mean), -1, keep_dims=True) + 0.1) * m.constant(size)
        return x * factor + (m.constant(size) - mean * factor)

    return m.pick(
        lambda x: x * L.sigmoid(x),
        lambda x: x * L.relu6(x + 3) / m.pick(6, 5),
        lambda x: x * 0.5 * (1 + L.erf(x / 2**0.5)),
        lambda x: L.minimum(L.maximum(x, m.pick(0, -1, 2)), m.pick(6, 1)),
        lambda x: L.maximum(x, x * m.pick(0.1, 2)),
        lambda x: x * L.rsqrt(L.reduce_mean(x * x, -1, keep_dims=True) + 0.1),
        layer_normalization,
        distributed_normalization,
    )(x)


def identities(m, x):
    return m.pick(
        lambda x: L.cast(L.cast(x, "float64"), "float32"),
        lambda x: L.reshape(x, x.info.shape),
        lambda x: L.pad(x, [(0, 0)] * 4),
        lambda x: L.tile(x, (1, 1, m.pick(1, 2), 1)),
        lambda x: L.strided_slice(x, [0], [99], [m.pick(1, 2)], axes=[2]),
        lambda x: L.relu(L.relu6(x)),
        lambda x: L.negative(-x),
        lambda x: x + L.broadcast_to(L.reduce_max(x, 2, keep_dims=True), x.info.shape),
        lambda x: L.pad(x, m.network.add_constant(np.array([(0, 0), (0, 0), (1, 0), (0, 0)]))),
        lambda x: L.resize(x, scales=(m.pick(1, 2), 1), method=m.pick("nearest", "bilinear"), layout=m.layout),
    )(x)


def one_number(m, x):
    """A single number for each image, as a binary classifier or a discriminator gives, or one for the whole batch."""
    sides = m.pick(m.sides(x), (1, 1))
    pooled = x if sides == m.sides(x) else L.reduce_mean(x, m.spatial_axes, keep_dims=True)
    y = m.pick(
        lambda: L.convolution2d(pooled, m.constant(*m.arranged(1, *sides, m.channels(x)), scale=0.2), layout=m.layout),
        lambda: L.reduce_max(x, (1, 2, 3), keep_dims=True),
        lambda: L.reduce_sum(L.reduce_mean(x, (1, 2, 3), keep_dims=True), 0, keep_dims=True),
    )()
    y = _after(m, y)
    if m.sometimes():
        m.network.add_output(f"number{len(m.network.outputs)}", m.pick(L.reduce_sum, L.flatten)(y))
    return m.pick(lambda: y, lambda: y, lambda: x * L.sigmoid(y), lambda: x / (L.absolute(y) + 1))()


def empty_part(m, x):
    """A piece of size 0 along one axis is worked on, and joined to the whole again."""
    axis = m.between(0, 3)
    part = m.pick(
        lambda: L.strided_slice(x, [1], [1], axes=[axis]), lambda: L.split(x, [0, x.info.shape[axis]], axis=axis)[0]
    )()
    part = m.pick(activation, scale_and_shift, softmax, duplicates)(m, part)
    if m.sometimes():
        m.network.add_output(f"empty{len(m.network.outputs)}", part)
    pads = [(0, int(each == axis)) for each in range(4)]
    return m.pick(
        lambda: L.concat(m.pick([part, x], [x, part]), axis),
        lambda: x + L.reduce_sum(part, axis, keep_dims=True),
        lambda: x * L.pad(part, pads, value=0.5),
    )()


def branches(m, x):
    condition = m.pick(True, False, None, None)
    condition = m.input((), "int32") > 0 if condition is None else m.network.add_constant(np.array(condition))
    return L.if_else(condition, lambda t: t * L.sigmoid(t) * 1, lambda t: L.negative(-t) * 2 + 1, [x])[0]


def integers(m, x):
    y = m.input(x.info.shape[1:], m.pick("int32", "int8", "int64"))
    for _ in range(m.between(1, 4)):
        c = m.pick(1, 2, 3, -3, 100)
        y = m.pick(L.multiply, L.add, L.divide, L.floor_divide, L.maximum)(y, c)
    y = L.cast(L.cast(y, "int8"), y.info.data_type) if m.sometimes() else y
    m.network.add_output(f"integers{len(m.feeds)}", y)
    return x + L.tanh(L.cast(y, "float32") / 8)


def quantized(m, x):
    data_type = m.pick("int8", "uint8")
    grids = [nw.Quantization(scale, zero) for scale, zero in ((0.0213, 3), (0.0213, 3), (0.0517, 0), (0.0371, 20))]
    q = m.input(x.info.shape, data_type, grids[0])
    weights = m.rng.integers(-127, 128, m.arranged(m.channels(x), 3, 3, m.channels(x)), np.int8)
    # A round scale would put sums exactly between two steps, where float arithmetic falls either way.
    weights = nw.ConstTensor(weights, nw.Quantization(1 / 499))
    same = {"padding": "same", "layout": m.layout}

    def through_floats(function):
        return lambda q: L.quantize(function(L.dequantize(q)), m.pick(*grids), data_type)

    def padded(q):
        return L.pad(q, m.arranged((0, 0), (1, 1), (1, 1), (0, 0)), value=m.pick(0, 0, 0.5))

    for _ in range(m.between(1, 3)):
        q = m.pick(
            through_floats(lambda y: y),
            through_floats(L.relu),
            through_floats(lambda y: L.convolution2d(y, L.dequantize(m.network.add_constant(weights)), **same)),
            lambda q: L.reinterpret(L.reinterpret(q), m.pick(*grids)),
            through_floats(lambda y: L.max_pooling2d(y, 2, strides=1, **same)),
            through_floats(lambda y: L.transpose(L.transpose(y, (0, 2, 3, 1)), (0, 3, 1, 2))),
            lambda q: L.convolution2d(
                padded(q), weights, layout=m.layout, requantize=nw.Requantization(m.pick(*grids))
            ),
            lambda q: L.average_pooling2d(padded(q), 3, strides=1, layout=m.layout),
            lambda q: L.add(q, q, requantize=nw.Requantization(m.pick(*grids))),
            lambda q: L.relu(q, requantize=nw.Requantization(m.pick(*grids))),
        )(q)
    m.network.add_output(f"quantized{len(m.feeds)}", q)
    return x + L.dequantize(q)


MOTIFS = (
    *(convolution, convolution, transposed_convolution, dense, pooling, pooling, dilated_by_blocks),
    *(activation, scale_and_shift, batch_normalization, pad, softmax, spelled_out, identities),
    *(transposes, transposes, reshapes, split_and_concat, join, duplicates, constant_branch),
    *(pixel_shuffle, attention, branches, integers, quantized, quantized),
    *(one_number, one_number, empty_part),
)
