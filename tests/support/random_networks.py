"""Random valid networks, made of the motifs that rules rewrite and of near misses.

Each motif takes a float image and returns another. Any axis may have size 1 or a name, and the batch may be empty.
Integer and quantized stretches start from inputs of their own, since rounding a computed float would turn a last-bit
difference into a real one.
"""

import attrs
import numpy as np
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from netwright.core import dims
from support import motifs, shape_motifs

MOTIFS = (*motifs.MOTIFS, *shape_motifs.MOTIFS)
_LARGEST_SIDE, _MOST_CHANNELS = 12, 16


@attrs.frozen(repr=False)
class Sample:
    network: nw.INetwork
    feeds: dict

    def with_batch(self, size):
        """The same network with feeds of another size, if its batch has a name."""
        feeds = dict(self.feeds)
        for name, info in self.network.input_infos.items():
            shape = [size if dim == "batch" else old for dim, old in zip(info.shape, feeds[name].shape, strict=True)]
            feeds[name] = np.resize(feeds[name], shape)
        return Sample(self.network, feeds)

    def __repr__(self):
        return f"\n{self.network}\n"


def networks(most_motifs=7, any_size=False):
    """Each motif has a seed of its own, so that a failure shrinks by dropping the others.

    Weights may tie a named height, width or depth to its size in the feeds. With `any_size`, only the batch has a name.
    """
    seeds = st.integers(0, 2**32)
    steps = st.lists(st.tuples(st.sampled_from(MOTIFS), seeds), min_size=1, max_size=most_motifs)
    return st.builds(_sample, seeds, steps, st.just(any_size))


def after_a_convolution(motif, sizes, seed):
    """`motif` in NCHW, where the layout pass has a transpose to move. `sizes` are batch, height, width and depth."""

    def convolved(m, x):
        weights = m.constant(m.channels(x), m.channels(x), 1, 1)
        return motif(m, L.convolution2d(x, weights, layout=m.layout))

    return _sample(seed, [(convolved, 0)], layout="NCHW", sizes=sizes)


def _sample(first_seed, steps, any_size=False, **fixed):
    maker = _Maker(first_seed, any_size, **fixed)
    seen = maker.seen
    for motif, seed in steps:
        maker.rng = np.random.default_rng([first_seed, seed])
        seen.append(maker.bounded(motif(maker, maker.pick(*seen) if maker.sometimes() else seen[-1])))
    # Any tensor may be an output too, even one from the middle of a motif.
    inner = [slot for layer in maker.network.layers if layer.computes for slot in layer.outputs]
    ends = [x for x in seen[1:-1] if not x.is_used]
    extras = [maker.pick(*inner, maker.image) for _ in range(maker.pick(0, 0, 1, 2))]
    for index, x in enumerate([seen[-1], *ends, *extras]):
        maker.network.add_output(f"y{index}", x)
    return Sample(maker.network, maker.feeds)


class _Maker:
    def __init__(self, seed, any_size, layout=None, sizes=None):
        self.network, self.feeds, self._constants = nw.INetwork(), {}, {}
        self.rng = np.random.default_rng(seed)
        self.layout = layout or self.pick("NHWC", "NCHW")
        height, width = (1 if self.sometimes() else self.between(2, 8) for _ in range(2))
        batch, depth = self.pick(1, 1, 1, 2, 2, 3, 3, 0), self.pick(4, 1, 1, 2, 3, 6)
        sizes = sizes or ((1, 1, 1, 1) if self.between(0, 11) == 0 else (batch, height, width, depth))
        self.sizes = dict(zip(("batch", "height", "width", "depth"), sizes, strict=True))
        named = self.pick([], [], [], ["batch"], ["batch"], ["width"], ["height", "width"], list(self.sizes))
        named = [name for name in named if name == "batch" or not any_size]
        self.image = self.input(self.arranged(*(name if name in named else size for name, size in self.sizes.items())))
        self.seen = [self.image]

    @property
    def channel_axis(self):
        return 3 if self.layout == "NHWC" else 1

    @property
    def spatial_axes(self):
        return (1, 2) if self.layout == "NHWC" else (2, 3)

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sometimes(self):
        return self.between(0, 3) == 3

    def arranged(self, batch, height, width, channels):
        return (batch, height, width, channels) if self.layout == "NHWC" else (batch, channels, height, width)

    def real(self, shape):
        """The sizes that `shape` has when the network runs on the feeds."""
        return tuple(dims.substitute(size, self.sizes) for size in shape)

    def shape(self, x):
        return self.real(x.info.shape)

    def channels(self, x):
        return self.shape(x)[self.channel_axis]

    def sides(self, x):
        return [self.shape(x)[axis] for axis in self.spatial_axes]

    def input(self, shape, data_type="float32", quantization=None):
        # An input's size is a number or a name, not an expression.
        shape = [size if size in self.sizes else self.real([size])[0] for size in shape]
        name, info = f"x{len(self.feeds)}", nw.TensorInfo(shape, data_type, quantization)
        sizes = self.real(info.shape)
        low, high = info.data_type.integer_range if quantization else (-9, 9)
        values = self.rng.standard_normal(sizes) if info.data_type.is_float else self.rng.integers(low, high + 1, sizes)
        self.feeds[name] = np.asarray(values).astype(data_type)
        return self.network.add_input(name, info)

    def constant(self, *shape, scale=1.0):
        """Often one that other layers read already."""
        if shape not in self._constants or self.pick(True, False):
            self._constants[shape] = self.network.add_constant(np.float32(self.rng.standard_normal(shape) * scale))
        return self._constants[shape]

    def operand(self, x):
        """A constant that broadcasts against `x`: a number, or one that varies along some axes."""
        kept = self.pick([self.channel_axis], [self.channel_axis], [], [2], [1, 2, 3], None)
        if kept is None:
            return self.pick(1.0, 0.0, -1.0, 0.5, 3.0)
        shape = [size if axis in kept and isinstance(size, int) else 1 for axis, size in enumerate(x.info.shape)]
        return self.constant(*shape[self.pick(0, min(kept, default=4)) :])

    def bounded(self, x):
        ends = self.arranged(0, _LARGEST_SIDE, _LARGEST_SIDE, _MOST_CHANNELS)[1:]
        if all(size <= end for size, end in zip(self.shape(x)[1:], ends, strict=True)):
            return x
        return L.strided_slice(x, [0, 0, 0], ends, axes=[1, 2, 3])

    def window(self, x):
        return tuple(self.between(1, min(side, 3)) for side in self.sides(x))
