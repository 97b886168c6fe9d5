import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from support.cpu import WIDTHS, Recorder, check, network_of, values

TYPES = [np.uint8, np.float16, np.float32, np.int64]
SHAPES = st.lists(st.sampled_from([1, 2, 3, 5, 9, 17]), min_size=1, max_size=4).map(tuple)


def numbered(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(0, 250, shape).astype(dtype)


def exact(build, *inputs, **options):
    return check(build, *inputs, rtol=0, atol=0, **options)


class Launches(Recorder):
    """Lists the layers that launch something."""

    def create_workload(self, factory, layer, data):
        workload = factory.create_workload(data)
        self.descriptors += [layer.type_name] * bool(workload.launches)
        return workload


def planned(build, *inputs):
    """Compare with CpuRef in a real arena. Returns the layers that launch kernels."""
    network, feeds = network_of(build, inputs)
    model = network.execute_strategy(recorder := Launches())
    expected = nw.compile(network, backends=["CpuRef"], optimize=False).run(feeds)
    for name, result in model.run(feeds).items():
        np.testing.assert_allclose(result, expected[name], rtol=1e-4, atol=1e-4, strict=True)
    return recorder.descriptors


@pytest.mark.slow
@settings(max_examples=40)
@given(SHAPES, st.sampled_from(TYPES), st.sampled_from(list(WIDTHS)), st.booleans(), st.data())
def test_any_transpose(shape, dtype, lanes, at_end, data):
    order = data.draw(st.permutations(range(len(shape))))
    exact(lambda x: L.transpose(x, order), numbered(*shape, dtype=dtype), lanes=lanes, at_end=at_end)


@pytest.mark.parametrize("shape", [(3, 2000), (2000, 3), (130, 197), (64, 64), (2, 1024), (5, 900)])
def test_large_transposes_are_cut_into_strips(shape):
    exact(lambda x: L.transpose(x, (0, 2, 1)), values(2, *shape), threads=2)


MOVES = {
    "concat": lambda x: tuple(L.concat([x, L.reverse(x, axis), x], axis) for axis in range(3)),
    "origins": lambda x: L.concat([x, x], origins=[(0, 6, 0), (0, 0, 0)]),
    "split": lambda x: (*L.split(x, [0, 5, 35], 2), *L.split(x, 2, 0)),
    "windows": lambda x: L.splitter(x, [(1, 1, 3), (0, 2, 0)], [(2, 3, 37), (4, 4, 1)]),
    "slice": lambda x: L.strided_slice(x, [-1, 1, None], [0, 5, None], [1, 2, -3], shrink_axis_mask=1),
    "element": lambda x: L.strided_slice(x, [1, 2, 3], [0, 0, 0], shrink_axis_mask=7),
    "tile": lambda x: L.tile(x, (2, 1, 3)),
    "broadcast": lambda x: tuple(L.broadcast_to(L.expand_dims(x, -1), (2, 4, 6, 40, n)) for n in (1, 3, 150)),
    "shuffle": lambda x: (L.channel_shuffle(x, 2), L.channel_shuffle(x, 8), L.channel_shuffle(x, 3, 1)),
    "depth": lambda x: (L.space_to_depth(y := L.expand_dims(x, 0), 2), L.depth_to_space(y, 2, order="CRD")),
    "batch": lambda x: L.batch_to_space_nd(L.space_to_batch_nd(x, [4], [(1, 1)]), [2], [(1, 0)]),
    "gather": lambda x: tuple(L.gather(x, np.array([[3, -1], [0, -4]]), axis) for axis in range(3)),
    "batched": lambda x: L.gather(x, np.array([[0, 39], [1, 2], [-3, 4], [5, 5]], np.int32), 2, batch_dims=1),
    "nearest": lambda x: (L.resize(x, (9, 13), axes=(0, 1)), L.resize(x, (3, 50), axes=(0, 2))),
}


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", MOVES)
def test_elements_of_any_size_move(name, dtype):
    exact(MOVES[name], numbered(4, 6, 40, dtype=dtype), at_end=dtype in TYPES[::2])


@pytest.mark.parametrize("length", [1, 33, 2048, 2049, 7000])
def test_long_rows(length):
    exact(lambda x: L.pad(x, [(0, 1), (length, 2)], value=3), values(2, length), threads=2)


@pytest.mark.slow
@settings(max_examples=40)
@given(SHAPES, st.sampled_from(L.PaddingMode), st.sampled_from(TYPES), st.data())
def test_any_padding(shape, mode, dtype, data):
    pads = [data.draw(st.tuples(*[st.integers(-((size - 1) // 2), 6)] * 2)) for size in shape]
    exact(lambda x: L.pad(x, pads, mode=mode, value=7), numbered(*shape, dtype=dtype))


def test_the_padding_value_may_be_an_input():
    exact(lambda x, value: L.pad(x, [(1, 2), (3, 0)], value=value), values(3, 4), np.array(5, np.float32))


def test_quantized_tensors_move():
    def quantized(x, scale=0.5):
        return L.reinterpret(x, nw.Quantization(scale, 9))

    x = numbered(3, 4, dtype=np.uint8)
    exact(lambda x: L.reinterpret(L.pad(L.concat([quantized(x)] * 2, 1), [(1, 1), (0, 2)], value=1.3)), x)
    requantize = nw.Requantization(nw.Quantization(0.5, 9))
    check(
        lambda x: L.reinterpret(L.concat([quantized(x), quantized(x, 0.25)], 0, requantize=requantize)),
        x,
        backends=["CpuAcc", "CpuRef"],
    )


def test_parameters_may_follow_from_shapes():
    network = nw.INetwork()
    x, y = (network.add_input(name, nw.TensorInfo((name + "_size",))) for name in "xy")
    network.add_output("z", L.strided_slice(x, [0], L.shape_of(y)))
    model = nw.compile(network, optimize=False)
    assert model.run({"x": values(9), "y": values(4)})["z"].tolist() == values(9)[:4].tolist()


@pytest.mark.parametrize("width", [0, 3])
@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_an_index_out_of_range_names_the_layer(index, width):
    inputs = [values(5, width), np.array([1, index])]
    network, feeds = network_of(lambda x, at: L.gather(L.relu(x), at, name="pick"), inputs)
    model = nw.compile(network, backends=["CpuAcc"], optimize=False)
    with pytest.raises(nw.NetwrightError, match=f"pick.*index {index} is out of range"):
        model.run(feeds)
    result = model.run({**feeds, "x1": np.array([4, -5])})["y0"]
    np.testing.assert_array_equal(result, np.maximum(inputs[0], 0)[[4, 0]])


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("target", ["float32", "int64", "uint8", "int32"])
@pytest.mark.parametrize("source", ["bool", "int8", "uint32", "int64"])
def test_casts_of_integers(source, target):
    numbers = np.random.default_rng(0).integers(-(2**40), 2**40, 2061) * (np.arange(2061) % 3)
    exact(lambda x: L.cast(x, target), numbers.astype(source))


@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(("channels", "lanes"), [(1, 8), (3, 4), (21, 8), (21, 16), (43, 4)])
def test_bilinear_resize(channels, lanes, coordinates):
    x = values(2, 5, 4, channels)
    x[0, 2, 1, 0], x[1, 0, 0, 0] = np.inf, np.nan
    check(lambda x: L.resize(x, (9, 7), method="bilinear", coordinates=coordinates), x, lanes=lanes)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic"])
@pytest.mark.parametrize("axes", [(3,), (0, 2), (2, 3), (3, 1, 2), (1,)])
def test_resize_along_any_axes(axes, method):
    check(lambda x: L.resize(x, (7, 3, 8)[: len(axes)], axes=axes, method=method), values(2, 7, 5, 4), at_end=False)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize(("size", "channels"), [((6, 8), 3), ((3, 1), 11), ((1, 1), 1), ((6, 4), 8)])
def test_resize_writes_into_its_window_of_a_concat(size, channels, method):
    def build(x, skip):
        return tuple(L.concat([*[skip] * n, L.resize(x, size, method=method), skip], -1) for n in (0, 2))

    ran = check(build, values(2, 3, 4, channels), values(2, *size, 5))
    assert ran == (["JoinedResize"] * 2 if size[1] != 4 else ["Resize", "Concat"] * 2)


def test_views_launch_no_copy():
    def build(x):
        first, second = L.split(L.reshape(x * 2, (1, 6, 10)), [2, 4], 1)
        return L.transpose(L.concat([L.flatten(L.tanh(second)), L.flatten(L.relu(first))], 1), (1, 0))

    assert len(launched := planned(build, values(3, 20))) == 3
    assert not {"Reshape", "Flatten", "Splitter", "Concat", "Transpose"} & set(launched)


def test_a_tensor_lies_in_only_one_other():
    assert planned(lambda x: (L.concat([x, x], 0), L.concat([-x, x], 0)), values(3, 4)).count("Concat") == 2


VIEWS = [
    lambda x, y: x * 2 + 1,
    lambda x, y: L.tanh(x),
    lambda x, y: L.reshape(L.reshape(x, (-1,)), (-1, 3)),
    lambda x, y: L.concat([x, y], 0),
    lambda x, y: L.concat([L.relu(y), x], 0),
    lambda x, y: L.split(x, [x.info.shape[0] - 1, 1], 0)[1],
    lambda x, y: L.split(L.concat([y, x], 0), [1, x.info.shape[0], y.info.shape[0] - 1], 0)[1],
]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(VIEWS), st.integers(1, 3), st.integers(1, 4)), min_size=3, max_size=9))
def test_shared_memory_lives_long_enough(steps):
    def build(x):
        tensors = [x] * 4
        for step, first, second in steps:
            tensors.append(step(tensors[-first], tensors[-second]))
        return tensors[-1], tensors[-3]

    planned(build, values(2, 3))


def convolve(x, seed=0):
    weights = values(6, x.info.shape[1], 3, 3, seed=seed) / 6
    return L.convolution2d(x, weights, padding=1, layout="NCHW", name=f"convolved{seed}")


def decoder(x):
    skip = convolve(x)
    up = L.resize(L.max_pooling2d(skip, 2, layout="NCHW"), scales=2, layout="NCHW", name="up")
    joined = L.pad(L.concat([skip, up], 1, name="joined"), [(0, 0), (0, 0), (1, 1), (0, 0)], mode="edge")
    shuffled = L.reshape(L.transpose(L.reshape(joined, (1, 2, 6, 6, 6)), (0, 2, 1, 3, 4)), (1, 12, 6, 6))
    half = L.split(shuffled, 2, 1, name="halves")[1]
    return L.reshape(L.transpose(convolve(half, 1), (0, 2, 3, 1)), (1, -1, 2), name="boxes")


def test_moving_layers_stay_channels_last_and_a_heads_transpose_cancels():
    assert planned(decoder, values(1, 3, 4, 6)).count("Transpose") == 1


def test_debugging_sees_moved_and_shared_tensors():
    network, feeds = network_of(decoder, [values(1, 3, 4, 6)])
    seen = {"CpuAcc": {}, "CpuRef": {}}
    for backend, tensors in seen.items():
        nw.compile(network, backends=[backend], optimize=False).run(feeds, debug=tensors.__setitem__)
    names = {slot.name for name in ("convolved0", "joined", "halves", "boxes") for slot in network.layer(name).outputs}
    assert names - {network.layer("halves").outputs[0].name} <= seen["CpuAcc"].keys()
    for name, found in seen["CpuAcc"].items():
        np.testing.assert_allclose(found, seen["CpuRef"][name], atol=1e-4, strict=True)
