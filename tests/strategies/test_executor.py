import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from netwright.backends import reference
from netwright.core.runtime import backend as backend_module
from netwright.core.runtime.handles import HostMemory
from netwright.strategies.execution.memory import Block, assign_offsets
from support.networks import normal, run, start


class CountingMemory(HostMemory):
    def __init__(self):
        self.sizes, self.handles = [], []

    def allocate(self, size, tensors):
        handles = super().allocate(size, tensors)
        self.sizes.append(size)
        self.handles += handles
        return handles


@pytest.fixture
def adder(monkeypatch):
    """A backend with its own memory that can only do binary arithmetic, bar division."""

    class Adder(nw.IWorkloadFactory):
        backend_id, workloads, memory = nw.BackendId("Adder"), nw.WorkloadRegistry(), CountingMemory()

    @Adder.workloads.register(L.ElementwiseBinaryDescriptor)
    class AdderWorkload(nw.BaseWorkload):
        @classmethod
        def refusal(cls, layer):
            return "it cannot divide" if layer.descriptor.operation == "divide" else None

        def execute(self):
            assert all(handle in Adder.memory.handles for handle in self.data.inputs + self.data.outputs)
            function = getattr(np, self.data.parameters.operation)
            self.data.outputs[0].write(function(*(handle.read() for handle in self.data.inputs)))

    monkeypatch.setattr(backend_module, "_backends", dict(backend_module._backends))
    nw.register_backend("Adder", Adder)
    return Adder


class Spy(nw.Executor):
    def __init__(self, backends=("CpuRef",)):
        super().__init__(backends)
        self.made = []

    def create_workload(self, factory, layer, data):
        self.made.append(super().create_workload(factory, layer, data))
        return self.made[-1]


def mixed(activation=L.relu):
    network, x = start("n")
    network.add_output(
        "y",
        L.multiply(
            L.divide(activation(L.add(x, 1, name="add"), name=activation.__name__), 2, name="div"), x, name="mul"
        ),
    )
    return network


def test_each_layer_goes_to_the_first_backend_that_takes_it(adder):
    model = nw.compile(mixed(), ["Adder", "CpuRef"])
    assert model.placement == {"add": "Adder", "relu": "CpuRef", "div": "CpuRef", "mul": "Adder"}
    assert model.refusals == {
        "relu": {"Adder": "it has no workload for Activation"},
        "div": {"Adder": "it cannot divide"},
    }
    assert model.run({"x": [-3, 3]})["y"].tolist() == [0, 6]
    assert set(nw.compile(mixed(), ["CpuRef", "Adder"]).placement.values()) == {"CpuRef"}


def test_without_a_fallback_every_blocker_is_named(adder):
    with pytest.raises(nw.UnsupportedError, match=r"(?s)add 'CpuRef'.*'tanh'.*no workload.*'div'.*cannot divide"):
        nw.compile(mixed(L.tanh), ["Adder"])


def test_a_layer_that_no_backend_has_runs_as_its_expansion(adder):
    @nw.layer_type()
    class Affine(nw.BaseDescriptor):
        last: str

        def infer(self, input):
            return input

        def expand(self, input):
            return L.elementwise_binary(input * 2, 4, self.last)

    network, x = start(1)
    network.add_output("y", L.apply(Affine(last="divide"), L.apply(Affine(last="add"), x, name="whole"), name="split"))
    model = nw.compile(network, ["Adder", "CpuRef"])
    assert model.placement == {"whole": "Adder", "split": "CpuRef"}
    assert model.run({"x": [3]})["y"].tolist() == [5]


def test_sizes_that_depend_on_data_rule_out_only_backends_that_plan_each_shape(adder):
    network, x = start(6)
    shape = network.add_input("shape", nw.TensorInfo((2,), "int64"))
    network.add_output("y", L.add(L.reshape(L.add(x, 1, name="fixed"), shape, name="reshape"), 1, name="varying"))
    model = nw.compile(network, ["Adder", "CpuRef"])
    assert model.placement == {"fixed": "Adder", "reshape": "CpuRef", "varying": "CpuRef"}
    assert model.refusals["varying"] == {"Adder": "its shapes depend on data"}
    assert nw.compile(network).refusals == {"reshape": {"CpuAcc": "its shapes depend on data"}}
    with pytest.raises(nw.ExecutionError, match=r"Reshape 'reshape' \(.*test_executor.py.*cannot become \[4, 2\]"):
        model.run({"x": np.zeros(6), "shape": [4, 2]})
    for wanted in ([2, 3], [6, 1]):
        assert model.run({"x": np.zeros(6), "shape": wanted})["y"].tolist() == np.full(wanted, 2).tolist()


def test_bodies_use_the_models_backends(adder):
    network, x = start("n")
    (y,) = L.if_else(network.add_input("c", nw.TensorInfo((), "bool")), lambda t: t + 1, L.relu, [x], name="if")
    network.add_output("y", y)
    model = nw.compile(network, ["Adder", "CpuRef"])
    assert model.placement == {"if": "CpuRef", "if/then_branch/add#1": "Adder", "if/else_branch/relu#1": "CpuRef"}
    assert [model.run({"x": [-5, 1], "c": c})["y"].tolist() for c in (True, False)] == [[-4, 2], [0, 1]]
    assert adder.memory.sizes


def test_a_body_may_name_its_dimensions_as_it_likes():
    body, t = start("n", "m")
    body.add_output("y", L.reshape(t, ("m", "n")))
    network, x = start("m", "n")
    (y,) = L.if_else(np.True_, body, body, [x])
    network.add_output("y", y)
    assert y.info.shape == ("n", "m")
    assert run(network, x=normal(2, 3))[0].shape == (3, 2)


def test_a_backend_that_cannot_start_is_skipped_with_a_warning(adder):
    def absent(options):
        raise nw.BackendUnavailableError("no device")

    nw.register_backend("Absent", absent)
    with pytest.warns(UserWarning, match="Absent: no device") as caught:
        assert set(nw.compile(mixed(), ["Absent", "CpuRef"]).placement.values()) == {"CpuRef"}
    assert [each.filename for each in caught] == [__file__]
    with pytest.raises(nw.BackendUnavailableError, match="Absent: no device"):
        nw.compile(mixed(), ["Absent"])
    with pytest.raises(nw.NotFoundError, match=r"no backend 'cpuref'.*'CpuRef'"):
        nw.compile(mixed(), ["cpuref"])


def test_each_layer_gets_one_workload_of_the_documented_classes():
    network, x = start(1, 2, 2, 1)
    network.add_output("y", L.concat([L.resize(x, (2, 4)), x], axis=2))
    spy = Spy()
    network.execute_strategy(spy)
    resize, concat = spy.made
    assert type(resize).__mro__[:3] == (reference.RefResizeWorkload, reference.RefBaseWorkload, nw.BaseWorkload)
    assert isinstance(resize, nw.IWorkload)
    assert type(resize.data).__mro__[:3] == (
        L.ResizeQueueDescriptor,
        nw.QueueDescriptorWithParameters,
        nw.QueueDescriptor,
    )
    assert resize.data.parameters.size == (2, 4)
    assert resize.data.outputs[0] is concat.data.inputs[0]
    assert [window[2] for window in concat.data.windows()] == [slice(0, 4), slice(4, 6)]


def test_a_workload_can_be_made_and_run_by_hand_and_checks_its_handles():
    source = nw.ConstTensorHandle(nw.ConstTensor(np.float32([[[[1], [2]]]])))
    descriptor, target = L.ResizeDescriptor(size=(1, 4)), nw.TensorHandle(nw.TensorInfo((1, 1, 4, 1)))
    reference.RefResizeWorkload(L.ResizeQueueDescriptor([source], [target], descriptor)).execute()
    assert target.read().ravel().tolist() == [1, 1, 2, 2]
    with pytest.raises(nw.NetwrightError, match=r"the layer gives \[float32\[1, 1, 5, 1\]\]"):
        reference.RefResizeWorkload(L.ResizeQueueDescriptor([source], [target], descriptor.with_changes(size=(1, 5))))


def test_a_long_chain_needs_two_buffers(adder):
    network, x = start(256)
    for _ in range(20):
        x = x + x
    network.add_output("y", x)
    assert nw.compile(network, ["Adder"]).run({"x": np.ones(256)})["y"][0] == 2**20
    assert adder.memory.sizes == [2 * 256 * 4]


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 12), st.integers(0, 5)), max_size=25))
def test_blocks_that_live_together_never_overlap(specs):
    blocks = [Block(size, first, first + span) for size, first, span in specs]
    total = assign_offsets(blocks, 64)
    assert all(block.offset % 64 == 0 and block.offset + block.size <= total for block in blocks)
    for a, b in itertools.combinations([block for block in blocks if block.size], 2):
        apart_in_time = a.last < b.first or b.last < a.first
        assert apart_in_time or a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def test_workloads_for_one_shape_are_kept_within_a_bound():
    network, x = start(None)
    network.add_output("y", -x)
    spy = Spy()
    model = network.execute_strategy(spy)
    for size in (1, 2, 1, 2):
        assert model.run({"x": np.ones(size)})["y"].tolist() == [-1] * size
    assert len(spy.made) == 2
    for size in [*range(3, 40), 1]:
        model.run({"x": np.ones(size)})
    assert len(spy.made) == 40


def test_runs_overlap_without_sharing_buffers():
    both_inside = threading.Barrier(2, timeout=30)

    @nw.layer_type()
    class Meet(nw.BaseDescriptor):
        def infer(self, input):
            return input

    @reference.ref_workload(Meet)
    class RefMeet(reference.RefWorkload):
        def compute(self, input):
            both_inside.wait()
            return input

    network, x = start(1)
    network.add_output("y", L.apply(Meet(), x * 2))
    model = nw.compile(network, ["CpuRef"])
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda value: model.run({"x": [value]})["y"].item(), range(6))) == [0, 2, 4, 6, 8, 10]


def test_a_model_is_unaffected_by_later_edits():
    network = mixed()
    model = nw.compile(network, ["CpuRef"], optimize=False)
    network.layer("add").inputs[1].connect(100)
    assert model.run({"x": [3]})["y"].tolist() == [6]


def test_a_network_without_outputs_is_refused():
    with pytest.raises(nw.NetwrightError, match="add_output"):
        nw.compile(start(1)[0])
