"""Networks, compiled models and errors survive pickling, here and in another process."""

import copy
import gc
import multiprocessing
import pickle
import subprocess
import sys
import textwrap
import weakref
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.execution import executor
from netwright.testing import layer_cases
from support.networks import normal, run, start

PLUGIN = Path(__file__).resolve().parents[2] / "examples" / "custom_layer.py"


def again(value, module=pickle, protocol=None):
    return pickle.loads(module.dumps(value, protocol))


def python(code, folder):
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def dense(weights=None):
    network, x = start("batch", 8)
    weights = normal(16, 8) if weights is None else weights
    network.add_output("y", L.relu(L.fully_connected(x, weights, name="dense"), name="relu"))
    return network


def faults(network):
    with pytest.raises(nw.ValidationError) as caught:
        nw.validate(network)
    return caught.value.faults


@pytest.mark.slow
def test_layer_cases_come_back_the_same():
    for case in layer_cases()[::3]:
        network = case.network()
        for layer, other in zip(network.layers, again(network).layers, strict=True):
            assert (str(layer), layer.origin) == (str(other), other.origin)
            assert [slot.info for slot in layer.outputs] == [slot.info for slot in other.outputs]
            assert [slot.const_tensor for slot in layer.outputs] == [slot.const_tensor for slot in other.outputs]
            assert list(map(repr, layer.sources)) == list(map(repr, other.sources))
            assert repr(layer.descriptor) == repr(other.descriptor), case.name  # NaN is not equal to itself


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_network_saves_to_the_same_bytes_afterwards(module, protocol, tmp_path):
    network, x = start("n", 8)
    y = L.fully_connected(x, normal(16, 8)) + 1
    (y,) = L.if_else(network.add_input("c", nw.TensorInfo((), "bool")), L.relu, L.tanh, [y], name="choose")
    network.add_output("y", L.stand_in([y], "acme.Unknown", [y.info])[0])
    network.name, network.metadata = "naïve", {"labels": ["a", "b"], "blob": b"\0"}
    network = nw.optimize(network)
    nw.save(network, tmp_path / "before.nw")
    nw.save(again(network, module, protocol), tmp_path / "after.nw")
    assert (tmp_path / "after.nw").read_bytes() == (tmp_path / "before.nw").read_bytes()


@pytest.mark.slow
def test_depth_needs_no_recursion():
    network, y = start(2)
    for _ in range(1500):
        y = L.sin(y)
    network.add_output("y", y)
    expected = np.float32([1, 2])
    for _ in range(1500):
        expected = np.sin(expected)
    model = again(nw.compile(again(network), ["CpuRef"], optimize=False))
    np.testing.assert_allclose(model.run({"x": [1, 2]})["y"], expected, rtol=1e-4)


def test_layers_slots_and_bodies_stay_part_of_their_network():
    network, x = start(2)
    (y,) = L.if_else(network.add_input("c", nw.TensorInfo((), "bool")), L.relu, L.tanh, [x], name="x")
    output, inner = network.add_output("x", y), y.layer.bodies["then_branch"].layer("relu#1")
    y, x, slot, inner, network = again((y, x, output.inputs[0], inner, network))
    assert (slot.source, slot.layer, x.layer) == (y, network.outputs[0], network.inputs[0])
    assert inner.path == "x/then_branch/relu#1"
    network.add_output("twice", y * 2)
    assert run(network, x=[-1, 3], c=True)[1].tolist() == [0, 6]
    assert again(inner).path == "relu#1"


def test_an_invalid_network_keeps_its_faults_and_can_be_mended():
    network = dense()
    network.layer("dense").inputs[0].connect(network.tensor("relu"))
    network.layer("dense").inputs[1].disconnect()
    other = again(network)
    assert faults(other) == faults(network)
    other.layer("dense").inputs[0].connect(other.tensor("x"))
    other.layer("dense").inputs[1].connect(np.ones((1, 8)))
    assert run(other, x=np.ones((1, 8)))[0].tolist() == [[8]]


@pytest.mark.parametrize("protocol", [4, 5])
def test_mapped_weights_travel_by_value_and_stay_read_only(tmp_path, protocol):
    nw.save(dense(), tmp_path / "model.nw")
    data = pickle.dumps(nw.load(tmp_path / "model.nw"), protocol)
    (tmp_path / "model.nw").unlink()
    weights = pickle.loads(data).layer("dense").inputs["weights"].constant
    np.testing.assert_array_equal(weights, normal(16, 8))
    assert not weights.flags.writeable


class Avoiding(nw.Executor):
    def __init__(self, avoided, **options):
        super().__init__(**options)
        self.avoided = avoided

    def refusal(self, factory, layer):
        is_avoided = factory.backend_id == "CpuAcc" and layer.name == self.avoided
        return "it is avoided" if is_avoided else super().refusal(factory, layer)

    def create_factory(self, backend, options):
        STARTED.append((backend, options.threads, options.fast_math))
        return super().create_factory(backend, options)


STARTED = []


@pytest.mark.parametrize("clone", [again, lambda model: again(model, cloudpickle), copy.deepcopy])
def test_a_model_is_compiled_again_by_its_executor(clone):
    model = dense().execute_strategy(Avoiding("relu", threads=3, fast_math=False))
    STARTED.clear()
    other = clone(clone(model))
    assert STARTED == [("CpuAcc", 3, False), ("CpuRef", 3, False)] * 2
    assert other.placement == {"dense": "CpuAcc", "relu": "CpuRef"}
    assert other.refusals == {"relu": {"CpuAcc": "it is avoided"}}
    expected = np.maximum(normal(2, 8) @ normal(16, 8).T, 0)
    np.testing.assert_allclose(other.run({"x": normal(2, 8)})["y"], expected, atol=1e-5)


def test_the_default_threads_are_those_of_the_machine_that_loads_it(monkeypatch):
    data = pickle.dumps(dense().execute_strategy(Avoiding(None, backends=["CpuRef"])))
    monkeypatch.setattr(executor, "usable_cores", lambda: 77)
    pickle.loads(data)
    assert STARTED[-1] == ("CpuRef", 77, True)


def test_expanded_layers_keep_their_names_in_reports():
    nw.custom_operator("pickled.Twice")(lambda x: L.relu(x) + L.relu(-x))
    network, x = start(2)
    network.add_output("y", L.stand_in([x], "pickled.Twice", [x.info], name="own")[0])
    model, seen = nw.compile(network), {}
    other = again(model)
    assert other.placement == model.placement == {"own": "CpuAcc"}
    assert other.run({"x": [-1, 2]}, debug=seen.__setitem__)["y"].tolist() == [1, 2]
    assert seen.keys() == {"x", "own", "y"}


def test_state_goes_along_and_then_parts():
    network, step = start()
    total = L.read_state(network.add_constant(0.0), "total")
    L.write_state(total, total + step)
    network.add_output("total", total)
    model = nw.compile(network)
    model.run({"x": 5})
    other = again(model)
    assert [other.run({"x": 1})["total"] for _ in range(2)] == [5, 6]
    assert model.run({"x": 1})["total"] == 5


def test_a_model_holds_and_pickles_its_weights_once():
    network, x = start(1, 256)
    network.add_output("y", L.fully_connected(x, normal(256, 256), name="dense") * 3)
    replaced = weakref.ref(network.layer("dense").source(1).const_tensor)
    model = nw.compile(network)
    del network, x
    gc.collect()
    assert replaced() is None
    assert len(pickle.dumps(model)) < 1.1 * normal(256, 256).nbytes


def test_errors_keep_their_details():
    network = dense()
    wrong = nw.Rule("wrong", pattern=lambda x: L.relu(x), replacement=lambda x: L.tanh(x))
    with pytest.raises(nw.VerificationError) as caught:
        nw.optimize(network, [again(wrong, cloudpickle)], verify=True)
    error = again(caught.value)
    assert (str(error), error.rule, str(error.reproducer)) == (str(caught.value), "wrong", str(caught.value.reproducer))

    network.layer("relu").inputs[0].disconnect()
    invalid = nw.ValidationError(faults(network))
    invalid.add_note("a note")
    assert (again(invalid).faults, str(again(invalid)), again(invalid).__notes__) == (
        invalid.faults,
        str(invalid),
        ["a note"],
    )


@pytest.mark.slow
def test_a_layer_from_a_plug_in_file_needs_that_plug_in(tmp_path):
    python(f"import runpy; runpy.run_path({str(PLUGIN)!r}, run_name='__main__')", tmp_path)
    (tmp_path / "first.py").touch()
    python(
        f"""
        import pickle, pathlib, netwright as nw
        nw.load_plugins("first.py", {str(PLUGIN)!r})
        pathlib.Path("model").write_bytes(pickle.dumps(nw.compile(nw.load("soft_shrink.nw"))))
        """,
        tmp_path,
    )
    refusal, result = python(
        f"""
        import pickle, pathlib, netwright as nw
        data = pathlib.Path("model").read_bytes()
        try:
            pickle.loads(data)
        except nw.NetwrightError as error:
            print(error)
        nw.load_plugins({str(PLUGIN)!r})
        print(pickle.loads(data).run({{"x": [0.5, 2]}})["y"].tolist())
        """,
        tmp_path,
    ).splitlines()
    assert "'acme.SoftShrink'" in refusal
    assert "custom_layer.py" in refusal
    assert result == "[0.0, 2.5]"


@pytest.mark.slow
def test_cloudpickle_carries_a_layer_type_from_a_notebook(tmp_path):
    python(
        """
        import cloudpickle, pathlib, netwright as nw

        @nw.layer_type("notebook.Times")
        class Times(nw.BaseDescriptor):
            factor: float

            def infer(self, input):
                return input

            def expand(self, input):
                return input * self.factor

        network = nw.INetwork()
        x = network.add_input("x", nw.TensorInfo((1,)))
        network.add_output("y", network.add_layer(Times(factor=3), [x]).output)
        pathlib.Path("network").write_bytes(cloudpickle.dumps(network))
        """,
        tmp_path,
    )
    code = """
        import pickle, pathlib, netwright as nw
        nw.save(pickle.loads(pathlib.Path("network").read_bytes()), "model.nw")
        print(nw.compile(nw.load("model.nw")).run({"x": [2]})["y"])
        """
    assert python(code, tmp_path) == "[6.]\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_pool_that_is_forked_after_a_threaded_run_takes_pickled_models(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)
    model, batches = nw.compile(dense(normal(256, 8)), threads=2), [normal(rows, 8) for rows in (64, 64, 65)]
    model.run({"x": batches[0]})
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(model.run, [{"x": batch} for batch in batches]).get(120)
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result["y"], np.maximum(batch @ normal(256, 8).T, 0), atol=1e-5)
