"""Valid graphs that Arm NN mishandles unless the writer steers around its faults, in the real Arm NN."""

import math
import warnings

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.formats.armnn.reading.decoding import decode
from netwright.testing import Case
from netwright.testing.cases.case import normal
from support.armnn_graphs import random_graph
from support.real_armnn import NEW, OLD, RELEASES, Job, run_in_armnn  # noqa: F401

IMAGE, ROWS, KERNEL = normal(1, 6, 6, 2), normal(4, 6), normal(3, 3, 3, 2)
BORDER = [(0, 0), (1, 1), (1, 1), (0, 0)]
# Neighbours that float32 cannot tell apart, across a multiple of 256, and both ends of the range.
LARGE = np.array([[2**30 - 1, 2**30 + 1, 2**30], [-(2**30), -(2**30) - 1, 1 - 2**30], [-(2**31), 2**31 - 1, -1]], "i4")
OTHER = np.roll(LARGE, 1, axis=1)


def stored(x, data_type, *shape):
    values = np.random.default_rng(1).integers(1, 120, shape).astype(data_type)
    return x.network.add_constant(nw.ConstTensor(values, nw.Quantization(0.01, 0 if data_type == "i2" else 3)))


def normalized(x, layout="NHWC"):
    mean, root, beta, gamma = (
        np.random.default_rng(2).uniform(0.5, 2, (4, x.info.shape[layout.index("C")])).astype("f4")
    )
    return L.batch_normalization(x, mean, root * root, beta, gamma, layout=layout)


def shared_weights(x):
    weights = x.network.add_constant(KERNEL)
    return normalized(L.convolution2d(x, weights)), L.convolution2d(x * 2, weights)


def shared_constant(x):
    weights = stored(x, "i1", 6)
    return x + L.dequantize(weights), L.reverse(weights, 0)


def transpose_with_two_readers(x):
    moved = L.transpose(x, (3, 1, 2, 0))
    return L.batch_to_space_nd(moved, (2, 2)), moved


def there_and_back(x):
    return L.transpose(L.transpose(x, (0, 3, 1, 2)), (0, 2, 3, 1))


def view_of_a_dead_layer(x):
    first, second = L.split(x, [2, 4], axis=1)
    L.relu(first)
    return second


def lstm(x):
    return L.lstm(x, normal(12, 5), normal(12, 3), normal(12))


def detection_scores(encodings, scores):
    anchors = abs(normal(6, 4)) + 0.1
    return L.detection_post_process(encodings, scores, anchors, num_classes=2, max_detections=3)[2]


GRAPHS = {
    "padded by 3": (lambda x: L.convolution2d(L.pad(x, BORDER, value=3), KERNEL, padding="same"), IMAGE),
    "mirrored": (lambda x: L.convolution2d(L.pad(x, BORDER, mode="reflect"), KERNEL), IMAGE),
    "mirrored, moved": (lambda x: L.convolution2d(there_and_back(L.pad(x, BORDER, mode="reflect")), KERNEL), IMAGE),
    "mirrored, pooled": (lambda x: L.pooling2d(L.pad(x, BORDER, mode="symmetric"), "average", (3, 3)), IMAGE),
    "NCHW weights": (
        lambda x: L.convolution2d(x, L.dequantize(stored(x, "i1", 8, 3, 3, 3)), layout="NCHW"),
        normal(1, 3, 8, 8),
    ),
    "uint8 constant": (lambda x: x + L.dequantize(stored(x, "u1", 6)), ROWS),
    "int16 constant": (lambda x: x + L.dequantize(stored(x, "i2", 6)), ROWS),
    "shared constant": (shared_constant, ROWS),
    "shared weights": (shared_weights, IMAGE),
    "fed weights": (lambda x, weights: normalized(L.convolution2d(x, weights)), IMAGE, KERNEL),
    "two layouts": (lambda x: normalized(L.convolution2d(x, KERNEL), "NCHW"), IMAGE),
    "transpose with two readers": (transpose_with_two_readers, normal(1, 6, 5, 4)),
    "overlapping views": (lambda x: L.splitter(x, [(0, 0), (1, 2)], [(3, 4), (3, 3)]), ROWS),
    "unread view": (lambda x: L.split(x, [1, 2, 3], axis=1)[1:], ROWS),
    "view of a dead layer": (view_of_a_dead_layer, ROWS),
    "unread boxes": (detection_scores, normal(1, 6, 4), abs(normal(1, 6, 3))),
    **{f"LSTM output {n}": (lambda x, n=n: lstm(x)[n], normal(2, 4, 5)) for n in range(3)},
    "float16 stack": (lambda x: L.stack([x, L.reverse(x, 0)], 0), ROWS.astype("f2")),
    "int64 positions": (lambda x: L.argmax(x, 1, keep_dims=True), IMAGE),
    "int32 clip": (lambda x: L.minimum(L.maximum(x, -5), 7), LARGE),
    "int32 gather": (lambda x: L.gather(x, [2, 0], 0), LARGE),
    "int32 reverse": (lambda x: L.reverse(x, 0), LARGE),
    "int32 slice": (lambda x: L.strided_slice(x, [1], [3]), LARGE),
    "int32 comparison": (L.greater, LARGE, OTHER),
    "int32 equality": (lambda x: L.equal(x, np.where(np.eye(3), LARGE, OTHER)), LARGE),
    "int32 concat": (lambda x: L.concat([x, OTHER], 1), LARGE),
    "int32 extremes": (lambda x: [L.reduce(x, each, 1) for each in ("max", "min")], LARGE),
    "int32 positions": (lambda x: [L.argmax(x, 1), L.argmin(x, 1)], LARGE),
    "scatter": (lambda x: L.scatter_nd(x, [[3], [1]], normal(2, 6), function="add"), ROWS),
}
REFUSED = {
    NEW: set(),
    OLD: {"fed weights", "int64 positions", "int32 concat", "int32 extremes", "int32 positions"},
}


def case_of(name):
    build, *inputs = GRAPHS[name]
    return Case(name, inputs, build)


def differences(release, graphs, run, folder):
    """By name, how each network's results in Arm NN are wrong, or "refused"."""
    found, jobs = {}, {}
    for index, (name, (network, feeds)) in enumerate(graphs.items()):
        job = Job(folder / str(index), network, feeds)
        try:
            with warnings.catch_warnings(action="ignore", category=nw.RoundingWarning):
                nw.save(network, job.model, release=release)
            jobs[name] = job
        except nw.UnsupportedError:
            found[name] = "refused"
    run(release, *jobs.values())
    for name, job in jobs.items():
        network, feeds = graphs[name]
        expected = nw.compile(network, ["CpuRef"], optimize=False).run(feeds).values()
        try:
            for actual, wanted, info in zip(job.results(), expected, network.output_infos.values(), strict=True):
                share = {"float32": 1e-4, "float16": 2e-2}.get(wanted.dtype.name, 0)
                bound = 1 if info.quantization else share * max(1, np.abs(wanted.astype(float)).max())
                np.testing.assert_allclose(actual.astype(float), wanted, 0, bound)
        except AssertionError as error:
            found[name] = str(error)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_each_known_fault_is_avoided(release, run_in_armnn, tmp_path):  # noqa: F811
    graphs = {name: (case_of(name).network(), case_of(name).feeds) for name in GRAPHS}
    assert differences(release, graphs, run_in_armnn, tmp_path) == dict.fromkeys(REFUSED[release], "refused")


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_random_graphs_are_right_or_refused(release, run_in_armnn, tmp_path):  # noqa: F811
    found = differences(release, {seed: random_graph(seed) for seed in range(80)}, run_in_armnn, tmp_path)
    refused = [7, 13, 29, 39, 45, 52, 66, 71, *([11, 15, 20, 23, 26, 27, 33, 55, 59, 72] if release == OLD else [])]
    assert found == dict.fromkeys(refused, "refused")


def kinds_in_file(build, input, folder):
    nw.save(Case("case", [input], build).network(), folder / "model.armnn")
    kinds = [each.layer.table.removesuffix("Layer") for each in decode((folder / "model.armnn").read_bytes()).layers]
    return [kind for kind in kinds if kind not in ("Input", "Output", "Constant")]


def test_a_minimum_never_reads_straight_from_a_maximum(tmp_path):
    """24.05 would make them an Activation, which takes no int32. 23.08 lacks that rewrite."""
    kinds = kinds_in_file(lambda x: L.minimum(L.maximum(x, -5), 7), LARGE, tmp_path)
    assert kinds == ["ElementwiseBinary", "Reshape", "ElementwiseBinary"]


def test_what_arm_nn_handles_rightly_is_left_alone(tmp_path):
    def build(x):
        return L.reverse(L.argmax(normalized(L.convolution2d(L.pad(x, BORDER), KERNEL)), 3, index_type="int32"), 1)

    kinds = ["Pad", "Convolution2d", "BatchNormalization", "ArgMinMax", "ReverseV2"]
    assert kinds_in_file(build, IMAGE, tmp_path) == kinds


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_gelu_follows_its_definition(release, run_in_armnn, tmp_path):  # noqa: F811
    x = np.array([*np.linspace(-8, 8, 801), -1e30, 1e30, np.nan], "f4")
    job = Job(tmp_path, network := Case("gelu", [x], L.gelu).network(), {"x0": x})
    nw.save(network, job.model, release=release)
    run_in_armnn(release, job)
    np.testing.assert_allclose(job.results()[0], [v * math.erfc(-v / 2**0.5) / 2 for v in x.tolist()], 3e-7, 2e-7)
