import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import netwright as nw
from support.onnx_models import load, make_model


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        (make_node("RandomNormalLike", ["x"], ["y"], seed=1.0), 0, 1),
        (make_node("RandomNormal", [], ["y"], shape=[9000], mean=3.0, scale=0.5, seed=2.0), 3, 0.5),
        (make_node("RandomUniformLike", ["x"], ["y"], low=-1.0, high=2.0, seed=3.0), 0.5, 3 / 12**0.5),
    ],
)
def test_each_run_draws_anew_from_the_distribution(node, mean, deviation, tmp_path):
    feeds = {"x": np.zeros(9000, np.float32)}
    model = nw.compile(load(make_model([node], feeds, ["y"]), tmp_path))
    first, second = (model.run(feeds)["y"] for _ in range(2))
    assert (first.dtype, first.shape) == (np.float32, (9000,))
    np.testing.assert_allclose(
        [first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [mean, deviation, 0], atol=0.05
    )


def test_bernoulli_gives_one_with_the_stated_probability(tmp_path):
    feeds = {"x": np.float32([[0], [0.2], [0.9], [1]]).repeat(9000, 1)}
    node = make_node("Bernoulli", ["x"], ["y"], dtype=TensorProto.INT32, seed=1.0)
    drawn = nw.compile(load(make_model([node], feeds, ["y"]), tmp_path)).run(feeds)["y"]
    assert (drawn.dtype, drawn[0].max(), drawn[3].min()) == (np.int32, 0, 1)
    np.testing.assert_allclose(drawn.mean(1), feeds["x"][:, 0], atol=0.02)
