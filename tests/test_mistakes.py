"""What a newcomer gets wrong is refused with a remedy."""

import numpy as np
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.backends.reference import RefWorkload, ref_workload
from netwright.cli.app import app
from netwright.strategies.rules import to_float16


@pytest.fixture
def x():
    return nw.INetwork().add_input("x", nw.TensorInfo((1, 4, 4, 1)))


def ending_in(slot):
    slot.network.add_output("y", slot)
    return slot.network


@pytest.mark.parametrize("test", [lambda x: 1 if x > 0 else 2, lambda x: 0 < x < 1, lambda x: max(x, 0)])
def test_python_cannot_branch_on_a_comparison(x, test):
    with pytest.raises(nw.InvalidArgumentError, match=r"test_mistakes.py.*no value yet.*layers\.where"):
        test(x)


def test_a_comparison_is_still_an_optional_input(x):
    mask = L.transpose(x, (0, 3, 1, 2)) > 0
    heads = L.transpose(x, (0, 3, 1, 2))
    network = ending_in(L.attention(heads, heads, heads, mask))
    assert nw.compile(network, ["CpuRef"]).run({"x": np.ones((1, 4, 4, 1))})["y"].tolist() == [[[[1] * 4] * 4]]


def test_where_refuses_the_result_of_pythons_equality(x):
    with pytest.raises(nw.ValidationError, match="use `equal`"):
        L.where(x == 0, x, 1)


def test_arithmetic_refuses_the_result_of_pythons_equality(x):
    with pytest.raises(nw.InvalidArgumentError, match=r"use `layers\.equal`"):
        x * (x == 0)


def test_a_builder_lists_its_parameters(x):
    with pytest.raises(nw.ValidationError, match=r"convolution2d .*'stride'; its parameters are input, .*strides"):
        L.convolution2d(x, np.ones((1, 1, 1, 1)), stride=2)


def test_a_type_error_inside_a_builder_is_left_alone(x):
    with pytest.raises(TypeError, match="has no len"):
        L.builder(lambda input: len(input.layer))(x)


def test_an_input_needs_more_than_a_shape():
    with pytest.raises(nw.InvalidArgumentError, match=r"write add_input\(.*TensorInfo"):
        nw.INetwork().add_input("x", (1, 3))


def test_to_float16_refuses_a_name_that_no_layer_has(x):
    flag = x.network.add_input("flag", nw.TensorInfo((), "bool"))
    (y,) = L.if_else(flag, lambda t: L.tanh(t, name="inner"), L.relu, [L.relu(x, name="head")], name="choice")
    network = ending_in(y)
    with pytest.raises(nw.NotFoundError, match=r"'haed'.*'head'"):
        nw.optimize(network, to_float16(keep=["inner", "haed"]))
    kept = nw.optimize(network, to_float16(keep=["head", "choice/then_branch/inner"]))
    assert kept.layer("head").output.info.data_type is nw.DataType.FLOAT32


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ({"rules": True}, "as a list"),
        ({"rules": "fuse_bias"}, "as a list"),
        ({"rules": ["fuse_bias"]}, "the rule itself"),
        ({"rules": [nw.DEFAULT_RULES]}, "unpack"),
        ({"rules": [to_float16]}, "call it"),
        ({"report": True}, r"Report\(\)"),
    ],
)
def test_optimize_says_what_it_takes(x, arguments, remedy):
    with pytest.raises(nw.InvalidArgumentError, match=remedy):
        nw.optimize(ending_in(L.relu(x)), **arguments)


@nw.layer_type("mistakes.Unfinished")
class Unfinished(nw.BaseDescriptor):
    expands_wrongly: bool = False

    def infer(self, input):
        return input

    def expand(self, input):
        return L.reduce_sum(input, 1) if self.expands_wrongly else None


@pytest.mark.parametrize("suffix", [None, ".onnx", ".tflite", ".armnn"])
@pytest.mark.parametrize(
    ("expands_wrongly", "remedy"), [(False, "give its descriptor an `expand`"), (True, "`expand` of .* `infer`")]
)
def test_a_custom_layer_is_told_what_it_lacks(x, suffix, expands_wrongly, remedy, tmp_path):
    network = ending_in(L.apply(Unfinished(expands_wrongly=expands_wrongly), x))
    with pytest.raises(nw.NetwrightError, match=remedy):
        nw.save(network, tmp_path / f"model{suffix}") if suffix else nw.compile(network)


@pytest.mark.parametrize("members", [{"traits": lambda self: nw.Trait.NONE}, {"output_names": ("a", "b")}])
def test_a_descriptor_cannot_confuse_methods_and_attributes(members):
    with pytest.raises(nw.InvalidArgumentError, match=f"`{next(iter(members))}` of Confused must be"):
        nw.layer_type()(type("Confused", (nw.BaseDescriptor,), members))


def test_a_workload_is_a_class_for_a_descriptor():
    with pytest.raises(nw.InvalidArgumentError, match="for descriptor classes"):
        ref_workload(RefWorkload)
    with pytest.raises(nw.InvalidArgumentError, match="subclass of BaseWorkload"):
        ref_workload(Unfinished)(lambda input: input)


def test_a_backend_is_a_class_with_an_id_and_workloads(x, monkeypatch):
    monkeypatch.setattr("netwright.core.runtime.backend._backends", {})
    with pytest.raises(nw.InvalidArgumentError, match="not an instance"):
        nw.register_backend("Bare", nw.IWorkloadFactory())
    nw.register_backend("Bare", nw.IWorkloadFactory)
    with pytest.raises(nw.InvalidArgumentError, match="'Bare' must set `backend_id` and `workloads"):
        nw.compile(ending_in(L.relu(x)), ["Bare"])


def test_convert_fixes_sizes_that_have_no_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nw.save(ending_in(L.relu(nw.INetwork().add_input("x", nw.TensorInfo((None, 3, None))))), "model.nw")
    command = ["convert", "model.nw", "model.armnn"]
    assert "--shape" in CliRunner().invoke(app, command).stderr
    assert CliRunner().invoke(app, [*command, "--shape", "2,3,5"]).exit_code == 0
    assert nw.load("model.armnn").output_infos["y"].shape == (2, 3, 5)
