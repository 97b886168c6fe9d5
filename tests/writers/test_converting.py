"""`netwright convert`, and the writers as strategies."""

import attrs
import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import netwright as nw
from netwright import formats
from netwright import layers as L
from netwright.cli.app import app
from netwright.cli.runtimes import RUNTIMES
from netwright.testing.cases.case import normal
from support.commands import report
from support.growing import appending, masked

WRITERS = {".onnx": "OnnxWriter", ".tflite": "TfliteWriter", ".armnn": "ArmnnWriter"}


def image_network(batch=1):
    network = nw.INetwork()
    image = network.add_input("image", nw.TensorInfo((batch, 3, 3, 3)))
    features = L.convolution2d(image, normal(3, 3, 1, 1), layout="NCHW")
    network.add_output("y", L.leaky_relu(features, 0.25, name="leak"))
    return network


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nw.save(image_network(), "model.nw")
    return tmp_path


def convert(*arguments, status=0):
    result = CliRunner().invoke(app, ["convert", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    ["m.nw", "m.onnx --opset 13", "m.TFLITE", "m.tflite --channels-last", "m.armnn", "m.armnn --release 20.08"],
)
def test_verify_reads_back_what_it_writes(arguments, folder):
    target, *options = arguments.split()
    assert "Read back" in convert("model.nw", target, *options, "--verify")
    assert {path.name for path in folder.iterdir()} == {"model.nw", target}
    assert "--opset" not in options or onnx.load(target).opset_import[0].version == 13


@pytest.mark.slow
def test_a_file_whose_results_differ_does_not_replace_the_old_one(folder, monkeypatch):
    convert("model.nw", "model.onnx")
    before, execute = (folder / "model.onnx").read_bytes(), formats.OnnxWriter.execute_strategy

    def wrongly(self, layer, descriptor, *rest):
        is_leak = isinstance(descriptor, L.ActivationDescriptor)
        execute(self, layer, descriptor.with_changes(alpha=0.26) if is_leak else descriptor, *rest)

    monkeypatch.setattr(formats.OnnxWriter, "execute_strategy", wrongly)
    output = convert("model.onnx", "model.onnx", "--verify", status=3)
    assert "DIFFERS" in output and "model.onnx was not written" in output
    found = report("convert", "model.onnx", "model.onnx", "--verify", status=3)
    assert found["written"] is None and found["checks"][0]["outputs"][0]["differs"]
    assert (folder / "model.onnx").read_bytes() == before


def test_a_named_size_is_fixed_on_request():
    nw.save(image_network("batch"), "free.nw")
    message = convert("free.nw", "free.armnn", "--verify", status=1)
    assert message.startswith("error: free.armnn: ") and "--dim" in message
    convert("free.nw", "free.armnn", "--dim", "batch=2", "--verify")
    assert nw.load("free.armnn").input_infos["image"].shape == (2, 3, 3, 3)


def test_an_option_of_another_format_is_refused():
    assert "no option of .onnx files named 'release'" in convert("model.nw", "m.onnx", "--release", "20.08", status=1)


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_writer_is_a_strategy_with_the_bytes_of_save(suffix, folder):
    writer = getattr(formats, WRITERS[suffix])(f"first{suffix}")
    assert isinstance(writer, nw.IStrategy)
    path = image_network().execute_strategy(writer)
    nw.save(image_network(), f"second{suffix}")
    assert path.read_bytes() == (folder / f"second{suffix}").read_bytes()


@pytest.mark.parametrize("suffix", WRITERS)
def test_one_error_lists_every_layer_that_cannot_be_written(suffix, folder):
    @nw.layer_type()
    class OpaqueDescriptor(nw.BaseDescriptor):
        def infer(self, input):
            return input

    network = nw.INetwork()
    x = L.apply(OpaqueDescriptor(), network.add_input("x", nw.TensorInfo((2,))), name="first")
    network.add_output("y", L.apply(OpaqueDescriptor(), x + np.float32(1), name="second"))
    with pytest.raises(nw.UnsupportedError, match=r"(?s)cannot express 2 layer.*'first'.*'second'"):
        nw.save(network, f"m{suffix}")
    assert not (folder / f"m{suffix}").exists()


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_name_that_is_not_unicode_is_refused(suffix):
    network = image_network()
    network.layer("leak").name = "a\udc80b"
    with pytest.raises(nw.UnsupportedError, match="cannot be written as UTF-8"):
        nw.save(network, f"m{suffix}")


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "judge"), [(".onnx", "ONNX Runtime"), (".tflite", "LiteRT")])
def test_the_formats_own_runtime_judges_if_it_is_installed(suffix, judge, monkeypatch):
    assert f"Judged by {judge} " in convert("model.nw", f"m{suffix}", "--verify")
    monkeypatch.setitem(RUNTIMES, suffix, attrs.evolve(RUNTIMES[suffix], package="not-installed"))
    assert f"Only Netwright judges, since {judge} is not installed" in convert("model.nw", f"m{suffix}", "--verify")


@pytest.mark.slow
def test_a_file_that_only_netwright_can_run_is_not_written(folder):
    network = nw.INetwork()
    network.add_output("y", L.erf(network.add_input("x", nw.TensorInfo((2,), "float64"))))
    nw.save(network, "wide.nw")
    assert "ONNX Runtime cannot run it" in convert("wide.nw", "wide.onnx", "--verify", status=3)
    assert not (folder / "wide.onnx").exists()


def save_running_sum():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2,)), binding_id=5)
    total = L.read_state(network.add_constant(np.zeros(2, "f")), "total")
    L.write_state(total, L.leaky_relu(total - x * x, 0.25))
    network.add_output("y", total + x, binding_id=7)
    network.add_output("z", x * network.add_input("gain", nw.TensorInfo(("n",)), default=[2, 3]), binding_id=3)
    nw.save(network, "sum.nw")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_model_with_state_is_run_several_times(suffix, monkeypatch):
    save_running_sum()
    assert "over 3 runs" in convert("sum.nw", f"m{suffix}", "--verify")
    writer = getattr(formats, WRITERS[suffix])
    execute = writer.execute_strategy

    def wrong_after_the_first_run(self, layer, descriptor, *rest):
        is_leak = getattr(descriptor, "alpha", None) == 0.25
        execute(self, layer, descriptor.with_changes(alpha=0.5) if is_leak else descriptor, *rest)

    monkeypatch.setattr(writer, "execute_strategy", wrong_after_the_first_run)
    assert "DIFFERS" in convert("sum.nw", f"m{suffix}", "--verify", status=3)


@pytest.mark.parametrize(("build", "said"), [(appending, "over 3 runs"), (masked, "Only a first run is verified")])
def test_a_variable_that_grows_is_verified_for_as_long_as_the_inputs_fit(build, said):
    nw.save(build(), "cache.nw")
    assert said in convert("cache.nw", "m.onnx", "--verify", "--dim", "new=3")


def test_a_signature_is_picked_on_request(folder):
    network = image_network()
    network.other_signatures["pair"] = image_network(2)
    nw.save(network, "both.nw")
    assert "--signature" in convert("both.nw", "m.onnx", status=1)
    convert("both.nw", "m.onnx", "--signature", "pair")
    assert nw.load("m.onnx").input_infos["image"].shape[0] == 2


def test_a_shape_is_given_to_an_input_without_a_rank():
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "graph", [x], [y])
    onnx.save(onnx.helper.make_model(graph), "open.onnx")
    assert "--shape" in convert("open.onnx", "m.nw", status=1)
    convert("open.onnx", "m.nw", "--shape", "x=2,3")
    assert nw.load("m.nw").output_infos["y"].shape == (2, 3)


def test_an_input_of_a_type_that_netwright_lacks_is_neither_run_nor_converted():
    network = nw.INetwork()
    network.add_output("text", network.add_input("text", nw.TensorInfo.undeclared()))
    for use in (nw.compile, lambda network: nw.save(network, "m.onnx"), lambda network: nw.save(network, "m.armnn")):
        with pytest.raises(nw.UnsupportedError, match=r"'text'.*a type that Netwright"):
            use(network)
