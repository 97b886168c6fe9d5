"""`nw.from_torch`, against the modules' own results. PyTorch is imported only by the tests that run."""

import logging
import sys
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

import netwright as nw
from support.skipping import skip_unless_in_ci

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    if not all(map(find_spec, ("torch", "onnxscript"))):
        skip_unless_in_ci("the `torch` extra is not installed")
    import torch

    torch.manual_seed(0)
    return torch


def module_of(torch, forward, **members):
    module = type("Net", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def assert_same(got, expected):
    np.testing.assert_allclose(got, expected.detach().numpy(), atol=1e-5)


def test_a_module_in_training_mode_is_read_as_in_eval_mode_and_left_alone(torch, capfd, recwarn):
    nn = torch.nn
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 2, 2), nn.Dropout())
    module = module_of(torch, lambda self, image: self.head(self.block(image)), block=block, head=nn.Linear(7, 5))
    block[1].running_mean.normal_()
    module.head.eval()
    modes = [each.training for each in module.modules()]
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}

    network = nw.from_torch(module, torch.randn(2, 3, 8, 8), {"image": {0: "batch"}})

    assert (capfd.readouterr(), recwarn.list, logging.root.manager.disable) == (("", ""), [], logging.NOTSET)
    assert [each.training for each in module.modules()] == modes
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())
    assert network.input_infos == {"image": nw.TensorInfo(("batch", 3, 8, 8))}
    assert network.output_infos == {"output": nw.TensorInfo(("batch", 2, 7, 5))}
    for name in before.keys() - {"block.1.num_batches_tracked"}:
        np.testing.assert_array_equal(network.layer(name).output.constant, before[name], strict=True)
    assert {layer.scope for layer in network.layers if layer.computes} >= {"block/0", "block/1", "block/2", "head"}
    image = torch.randn(3, 3, 8, 8)
    assert_same(nw.compile(network)(image.numpy()), module.eval()(image))


def test_a_transformer_block_at_other_sizes(torch):
    module = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    network = nw.from_torch(module, (torch.randn(2, 5, 16),), ({0: torch.export.Dim("batch"), 1: "length"},))
    assert network.input_infos == {"src": nw.TensorInfo(("batch", "length", 16))}
    assert "Attention" in {layer.type_name for layer in nw.optimize(network).layers}
    x = torch.randn(3, 9, 16)
    assert_same(nw.compile(network, ["CpuRef"])(x.numpy()), module(x))


def test_an_lstm(torch):
    module, x = torch.nn.LSTM(4, 6, batch_first=True), torch.randn(2, 5, 4)
    sequence, states = module(x)
    for got, expected in zip(nw.compile(nw.from_torch(module, x))(x.numpy()), (sequence, *states), strict=True):
        assert_same(got, expected)


def test_arguments_and_results_keep_their_names_in_any_order(torch):
    module = module_of(torch, lambda self, x, gain, pair: {"sum": x * gain, "mul": (pair[0] + 1, pair[1].sum(0))})
    x, pair = torch.randn(2, 3), [torch.randn(4), torch.randn(5, 2)]
    sizes = {"pair": [None, {0: "m"}], "x": {0: "n"}}
    network = nw.from_torch(module, {"pair": pair, "gain": 2.5, "x": x}, sizes)
    shapes = {"x": ("n", 3), "pair_0": (4,), "pair_1": ("m", 2)}
    assert list(network.input_infos.items()) == [(name, nw.TensorInfo(shape)) for name, shape in shapes.items()]
    results = nw.compile(network).run({"x": x, "pair_0": pair[0], "pair_1": pair[1]})
    assert list(results) == ["sum", "mul.0", "mul.1"]
    for got, expected in zip(results.values(), (x * 2.5, pair[0] + 1, pair[1].sum(0)), strict=True):
        assert_same(got, expected)


def test_bfloat16_weights(torch):
    module, x = torch.nn.Linear(8, 4).bfloat16(), torch.randn(2, 8).bfloat16()
    got = nw.compile(nw.from_torch(module, x))(x.float().numpy().astype(ml_dtypes.bfloat16))
    assert got.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(got.astype(np.float32), module(x).detach().float().numpy(), atol=2**-7)


def test_what_cannot_be_exported_is_refused_quietly(torch, capfd):
    branching = module_of(torch, lambda self, x: x if x.sum() > 0 else -x)
    with pytest.raises(nw.UnsupportedError, match=r"PyTorch cannot export Net; .*no `if`.*data-dependent"):
        nw.from_torch(branching, torch.ones(3))
    assert branching.training
    counting = module_of(torch, lambda self, x: self.total.add_(x) * 2, total=torch.nn.Buffer(torch.zeros(3)))
    with pytest.raises(nw.UnsupportedError, match=r"Net changes its buffers \['total'\]"):
        nw.from_torch(counting, torch.ones(3))
    assert not counting.total.any()
    with pytest.raises(nw.InvalidArgumentError, match=r"takes a torch\.nn\.Module, not function"):
        nw.from_torch(lambda x: x, torch.ones(3))
    assert capfd.readouterr() == ("", "")


def test_without_pytorch_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(nw.UnsupportedError, match="pip install torch onnxscript"):
        nw.from_torch(object(), ())


def test_the_cost_is_what_pytorch_counts(torch):
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.PReLU(), nn.ConvTranspose2d(8, 6, 3, 2, groups=2)
    module, x = nn.Sequential(*layers, nn.Flatten(), nn.Linear(6 * 13 * 13, 1)).eval(), torch.randn(2, 3, 8, 8)
    with FlopCounterMode(display=False) as counter:
        module(x)
    cost = nw.cost(nw.from_torch(module, (x,)))
    assert 2 * cost.macs == counter.get_total_flops()
    assert cost.parameters == sum(each.numel() for each in module.parameters())
