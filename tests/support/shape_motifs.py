"""Motifs that try shapes rather than rules: other ranks, both layouts at once, and axes that go, come or are empty."""

import numpy as np

from netwright import layers as L
from support import motifs


def _also_output(m, x):
    m.network.add_output(f"part{len(m.network.outputs)}", x)


def other_layout(m, x):
    """A stretch in the other layout, as a converted model has. Sometimes the transposes are missing."""
    layout, there = m.layout, (0, 3, 1, 2) if m.layout == "NHWC" else (0, 2, 3, 1)
    there = (0, 1, 2, 3) if m.sometimes() else there
    m.layout = "NCHW" if layout == "NHWC" else "NHWC"
    motif = m.pick(motifs.convolution, motifs.pooling, motifs.one_number, normalization, depthwise, other_rank)
    y = motif(m, L.transpose(x, there))
    m.layout = layout
    return L.transpose(y, np.argsort(there).tolist())


def other_rank(m, x):
    """A convolution or a pooling over one axis or three."""
    axis, channels, same = m.pick(*m.spatial_axes), m.channels(x), {"padding": "same", "layout": m.layout}
    count, convolve, pool = m.pick((1, L.convolution1d, L.pooling1d), (3, L.convolution3d, L.pooling3d))
    y = L.reduce_max(x, axis) if count == 1 else L.expand_dims(x, axis)
    for _ in range(m.between(1, 2)):
        window = [m.between(1, 2) for _ in range(count)]
        if m.sometimes():
            y = pool(y, m.pick("max", "average"), window, strides=m.pick(1, 2), **same)
        else:
            shape = (*window, channels) if m.layout == "NHWC" else (channels, *window)
            channels = m.between(1, 3)
            y = motifs.activation(m, convolve(y, m.constant(channels, *shape, scale=0.4), **same))
    return L.expand_dims(y, axis) if count == 1 else L.squeeze(y, axis)


def depthwise(m, x):
    weights = m.constant(1, *m.window(x), m.channels(x) * m.between(1, 2), scale=0.4)
    return L.depthwise_convolution2d(x, weights, strides=m.pick(1, 2), padding=m.pick("valid", "same"), layout=m.layout)


def normalization(m, x):
    """A large epsilon keeps one element, which has no variance, from amplifying rounding."""
    scale, options = m.constant(m.channels(x)), {"epsilon": 0.1, "layout": m.layout}
    axes = m.pick(m.channel_axis, m.spatial_axes, (1, 2, 3))
    return m.pick(
        lambda: L.instance_normalization(x, scale, scale, **options),
        lambda: L.group_normalization(x, scale, groups=m.pick(1, m.channels(x)), **options),
        lambda: L.local_response_normalization(x, m.pick(1, 3), layout=m.layout),
        lambda: L.l2_normalization(x, m.between(1, 3), epsilon=0.1),
        lambda: m.pick(L.layer_normalization, L.rms_normalization)(x, axes=axes, epsilon=0.1),
        lambda: L.log_softmax(x, m.between(1, 3)),
        lambda: L.prelu(x, m.operand(x)),
    )()


def blocks(m, x):
    size, options = m.pick(1, 2), {"order": m.pick("dcr", "crd"), "layout": m.layout}
    y = L.depth_to_space(L.concat([x, -x, L.relu(x), x][: size**2], m.channel_axis), size, **options)
    y = L.channel_shuffle(y, m.pick(1, m.channels(y)), m.channel_axis) if m.sometimes() else y
    return m.pick(y, L.space_to_depth(y, size, **options))


def resizing(m, x):
    options = {"method": m.pick("nearest", "bilinear"), "coordinates": m.pick("half_pixel", "align_corners")}
    return L.resize(x, (m.pick(1, 1, 2, 5), m.pick(1, 3)), layout=m.layout, **options)


def axes_come_and_go(m, x):
    """Down to any rank, a scalar included, and back."""
    axes = sorted(m.rng.choice([1, 2, 3], m.between(1, 3), replace=False).tolist())
    first = [0] * len(axes)
    if m.sometimes():
        axes, y = [0, 1, 2, 3], L.reduce_sum(L.tanh(x)) / 4  # only a sum takes an empty batch
    else:
        y = m.pick(
            lambda: m.pick(L.reduce_mean, L.reduce_min, L.reduce_l2_norm, L.reduce_log_sum_exp)(x, axes),
            lambda: L.squeeze(L.reduce_max(x, axes, keep_dims=True), axes),
            lambda: L.strided_slice(x, first, first, axes=axes, shrink_axis_mask=2 ** len(axes) - 1),
        )()
    y = motifs.activation(m, y * m.pick(1, 0.5))
    if m.sometimes():
        _also_output(m, y)
    return L.expand_dims(y, axes) + x if 0 in axes or m.sometimes() else L.expand_dims(y, axes)


def classifier(m, x):
    """Its head has one class as often as not."""
    classes, features = m.pick(1, 1, 2, 3), L.global_average_pooling2d(x, layout=m.layout)
    logits = L.fully_connected(features, m.constant(classes, m.channels(x), scale=0.4), m.constant(classes))
    scores = m.pick(L.sigmoid, L.softmax)(logits)
    _also_output(m, m.pick(scores, L.gather(scores, 0, 1)))
    return L.expand_dims(scores, m.spatial_axes)


def picking(m, x):
    axis = m.between(1, 3)
    size = m.shape(x)[axis]
    return m.pick(
        lambda: L.gather(x, m.rng.integers(-size, size, m.between(1, 3)), axis),
        lambda: L.expand_dims(L.gather(x, size - 1, axis), m.between(1, 3)),
        lambda: L.reverse(x, m.pick(axis, 0, (1, 2, 3))),
        lambda: L.strided_slice(x, [-1], [-99], [-m.between(1, 2)], axes=[axis]),
        lambda: L.cumulative_sum(x, m.pick(0, axis), exclusive=m.sometimes(), reverse=m.sometimes()),
        lambda: L.top_k(x, m.between(1, size), axis)[0],
        lambda: L.reduce_max(L.stack([x, L.tanh(x)][: m.between(1, 2)], axis), axis),
        lambda: L.where(m.input(x.info.shape[m.between(0, 4) :]) > 0, x, m.operand(x)),
    )()


def empty_image(m, x):
    """An image without rows, columns or channels meets the layers that have a layout."""
    axis = m.between(1, 3)
    part = m.pick(
        lambda: L.strided_slice(x, [0], [0], axes=[axis]),
        lambda: m.input([0 if each == axis else size for each, size in enumerate(x.info.shape)]),
        lambda: L.gather(x, np.zeros(0, np.int64), axis),
    )()

    def convolved():
        weights = m.constant(*m.arranged(2, 1, 1, m.channels(part)))
        return L.convolution2d(part, weights, m.constant(2), padding=m.pick("same", ((1, 1), (1, 1))), layout=m.layout)

    y = m.pick(
        *[convolved] * (0 if axis == m.channel_axis else 2),  # weights cannot be empty
        lambda: L.max_pooling2d(part, 2, padding="same", layout=m.layout),
        lambda: motifs.batch_normalization(m, part),
        lambda: motifs.dense(m, part),
        lambda: L.transpose(part, (0, 1, 3, 2)) @ part,
        lambda: L.tile(L.transpose(part, (0, 3, 1, 2)), (1, 2, 1, 1)),
    )()
    _also_output(m, y)
    return x + L.reduce_sum(L.tanh(y), (1, 2, 3), keep_dims=True) / 8


def size_from_data(m, x):
    """An axis whose size is known only while running, and may be 0."""
    axis = m.between(0, 3)
    kept = L.compress(x, m.input(x.info.shape[axis : axis + 1]) > m.pick(0, 0, 9), axis)
    kept = m.pick(motifs.activation, motifs.softmax)(m, kept)
    _also_output(m, kept)
    return x + L.reduce_sum(kept, axis, keep_dims=True)


MOTIFS = (
    *(other_layout, other_layout, other_rank, depthwise, normalization, blocks, resizing),
    *(axes_come_and_go, classifier, picking, empty_image, size_from_data),
)
