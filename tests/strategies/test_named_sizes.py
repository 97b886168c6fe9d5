"""One plan serves every shape: what is made when, which sizes are refused, and what a stream of shapes costs."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.common.formulas import Link
from netwright.backends.cpu import CpuWorkload, cpu_workload
from netwright.backends.cpu.kernels.elementwise import Chain
from netwright.backends.reference import RefWorkloadFactory
from netwright.core.graph.specialization import specialized
from netwright.core.types.expressions import evaluator
from netwright.testing import layer_cases
from support.cpu import Recorder, check_sizes, guard_pages, values
from support.networks import start

WEIGHTS = values(6, 4)


def dense_layer(*shape):
    network, x = start(*shape, 4)
    network.add_output("y", L.relu(L.fully_connected(x, WEIGHTS, name="product"), name="relu"))
    return network


def expected(x):
    return np.maximum(x @ WEIGHTS.T, 0)


def assert_runs(model, *shapes):
    for shape in shapes:
        x = values(*shape, 4)
        np.testing.assert_allclose(model.run({"x": x})["y"], expected(x), atol=1e-5, strict=True)


def test_expressions_evaluate_as_python_does():
    a, b = nw.TensorInfo(("a", "b'); raise SystemExit #")).shape
    formulas = [
        lambda a, b, low, high: (a - 7) // 3 * b + 2 * a * a,
        lambda a, b, low, high: low(a - b, 4) - high(b, 2 * a) % 5,
        lambda a, b, low, high: (a * b + 1) // (b + 1),
    ]
    evaluate = evaluator(tuple(each(a, b, nw.dims.minimum, nw.dims.maximum) for each in formulas))
    for first, second in np.ndindex(9, 9):
        wanted = tuple(each(first, second, min, max) for each in formulas)
        assert evaluate({a.name: first, b.name: second}) == wanted


@pytest.mark.parametrize("shape", [("batch", "length"), (None, None), (None, "length")])
def test_cpuacc_makes_its_workloads_once(shape):
    recorder = Recorder()
    model = dense_layer(*shape).execute_strategy(recorder)
    assert_runs(model, *np.ndindex(4, 9), (3, 3))
    assert len(recorder.descriptors) == 1


def test_an_input_may_have_an_expression_whose_name_nothing_gives():
    (half,) = nw.TensorInfo(("half",)).shape
    assert_runs(nw.compile(dense_layer(2 * half), ["CpuAcc"]), (4,), (10,))


@pytest.mark.parametrize("names", [("§0", None), ("a" * 300, "b" * 300)], ids=["like_ours", "long"])
def test_any_name_will_do(names):
    recorder = Recorder()
    assert_runs(dense_layer(*names).execute_strategy(recorder), (2, 3), (5, 1))
    assert len(recorder.descriptors) == 1


@pytest.mark.slow_except_every(12)
@pytest.mark.parametrize("case", [case for case in layer_cases() if case.symbolic], ids=lambda case: case.name)
def test_a_layer_takes_and_refuses_the_sizes_that_its_rule_does(case):
    """Each axis of the first input is in turn 0, 1 and one longer, beside the same network compiled for that shape."""
    network, first = case.network(symbolic=True), case.feeds["x0"]
    shapes = [
        (*first.shape[:n], size, *first.shape[n + 1 :]) for n, old in enumerate(first.shape) for size in (0, 1, old + 1)
    ]
    with guard_pages():
        model = network.execute_strategy(nw.Executor())
        for shape in dict.fromkeys([first.shape, *shapes]):
            feeds = {**case.feeds, "x0": np.resize(first, shape)}
            model.reset_state()
            try:
                concrete = specialized(network, {f"d{axis}": size for axis, size in enumerate(shape)}, {})
                wanted = concrete.execute_strategy(nw.Executor(["CpuRef"])).run(feeds)
            except nw.NetwrightError:
                with pytest.raises(nw.NetwrightError):
                    model.run(feeds)
                continue
            for name, result in model.run(feeds).items():
                assert (result.shape, result.dtype) == (wanted[name].shape, wanted[name].dtype), shape
                if "random" not in case.name:  # a generator goes on from run to run
                    np.testing.assert_allclose(
                        result.astype(float), wanted[name].astype(float), 1e-3, 1e-3, err_msg=str(shape)
                    )


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_a_bad_shape_names_its_layer_before_anything_runs(backend):
    network, x = start("n", "m")
    network.add_output("y", L.add(L.exp(x), np.ones(3, np.float32), name="late"))
    model, seen = nw.compile(network, [backend]), []
    with pytest.raises(nw.InvalidArgumentError, match=r"cannot take the shapes 'x' \[2, 4\].*'late'.*broadcast"):
        model.run({"x": np.zeros((2, 4))}, debug=lambda name, _: seen.append(name))
    assert not seen
    assert model.run({"x": np.zeros((2, 1))})["y"].tolist() == [[2, 2, 2]] * 2


def test_a_layer_that_runs_in_parts_keeps_its_own_rule():
    network, x = start(2, 3, "channels")
    network.add_output("y", L.instance_normalization(x, np.ones(4, np.float32), name="norm"))
    for model in (compiled := nw.compile(network, ["CpuAcc"]), pickle.loads(pickle.dumps(compiled))):
        with pytest.raises(nw.InvalidArgumentError, match=r"InstanceNormalization 'norm'.*one value for each channel"):
            model.run({"x": np.ones((2, 3, 1))})  # which its parts would broadcast


def test_a_rule_of_the_users_is_asked_about_each_shape():
    @nw.layer_type()
    class Even(nw.BaseDescriptor):
        def infer(self, input):
            nw.require(not isinstance(input.shape[0], int) or input.shape[0] % 2 == 0, "its length is odd")
            return input

    @cpu_workload(Even)
    class Negate(CpuWorkload):
        def calls(self):
            link = Link(L.ElementwiseUnaryDescriptor(operation="negative"), (0,))
            yield Chain.of((link,), self.output.shape, [self.input(0).shape]), [self.output, self.input(0)]

    network, x = start("n")
    network.add_output("y", L.exp(L.apply(Even(), x + 1, name="even")))
    model = nw.compile(network, ["CpuAcc"])
    for size in (2, 400, 6):
        np.testing.assert_allclose(model.run({"x": np.ones(size)})["y"], np.full(size, np.exp(-2)), rtol=1e-6)
    with pytest.raises(nw.InvalidArgumentError, match=r"'even'.*its length is odd"):
        model.run({"x": np.ones(3)})


def test_a_wrapped_workload_sees_each_shapes_own_arrays():
    class Wrapping(nw.Executor):
        def create_workload(self, factory, layer, data):
            inner, result = super().create_workload(factory, layer, data), data.outputs[0].map()

            class Wrapper(nw.IWorkload):
                def execute(self):
                    inner.execute()
                    seen.append(result.copy())

            return Wrapper()

    seen = []
    assert_runs(dense_layer("n").execute_strategy(Wrapping(["CpuAcc"])), (2,), (50,), (2,))
    for array, rows in zip(seen, (2, 50, 2), strict=True):
        np.testing.assert_allclose(array, expected(values(rows, 4)), atol=1e-5, strict=True)


def selecting():
    """The rows whose first element is positive go through the dense layer, and then those with a large result."""
    network, x = start("n", 4)

    def rows_where(mask, rows, name):
        return L.gather(rows, L.squeeze(L.nonzero(mask, name=name), 0))

    y = L.relu(L.fully_connected(rows_where(L.gather(x, np.int64(0), 1) > 0, x, "first"), WEIGHTS, name="product"))
    network.add_output("y", L.tanh(rows_where(L.reduce_sum(y, 1) > 3, y, "second"), name="tanh"))
    network.add_output("count", L.shape_of(y))
    return network


def assert_selects(model, x, **options):
    chosen, results = expected(x[x[:, 0] > 0]), model.run({"x": x}, **options)
    np.testing.assert_allclose(results["y"], np.tanh(chosen[chosen.sum(1) > 3]), atol=1e-5, strict=True)
    assert results["count"].tolist() == list(chosen.shape)


def test_layers_after_a_size_that_depends_on_data_stay_on_cpuacc():
    recorder = Recorder(["CpuAcc", "CpuRef"])
    with guard_pages():
        model = selecting().execute_strategy(recorder)
        placement, refusals = dict(model.placement), dict(model.refusals)
        assert (placement["product"], placement["tanh"], placement["first"]) == ("CpuAcc", "CpuAcc", "CpuRef")
        for seed, rows in enumerate((9, 9, 0, 200, 1, 9, 9)):
            assert_selects(model, values(rows, 4, seed=seed))
    assert (model.placement, model.refusals) == (placement, refusals)
    assert [each.type_name for each in recorder.descriptors].count("Fused") == 1


def test_pausing_plans_are_debugged_profiled_and_pickled():
    model, x, seen = nw.compile(selecting()), values(30, 4), {}
    assert_selects(model, x, debug=seen.__setitem__)
    assert seen["first"].tolist() == [np.flatnonzero(x[:, 0] > 0).tolist()] and "tanh" in seen
    assert not any("sized" in name for name in (*seen, *model.placement))
    assert {"first", "product", "tanh"} <= {
        name for row in nw.profile(model, {"x": x}, runs=1).rows for name in row.layers
    }
    copy = pickle.loads(pickle.dumps(model))
    assert copy.placement == model.placement
    assert_selects(copy, values(11, 4))


def test_a_size_from_data_that_does_not_fit_names_its_layer():
    network, x = start(5)
    network.add_output("y", L.add(L.cast(L.nonzero(x), "float32"), np.ones(3, np.float32), name="three"))
    model = nw.compile(network)
    with pytest.raises(nw.ExecutionError, match=r"'three'.*broadcast"):
        model.run({"x": [1, 1, 0, 0, 0]})
    assert model.run({"x": [1, 0, 1, 0, 1]})["y"].tolist() == [[1, 3, 5]]


def test_threads_share_a_model_over_many_shapes():
    model = nw.compile(selecting())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: assert_selects(model, values(n * 37 % 101, 4, seed=n)), range(120)))


def test_a_body_is_compiled_once_for_all_shapes():
    network, x = start("n", 4)
    branches = (lambda x: L.relu(L.fully_connected(x, WEIGHTS))), (lambda x: L.fully_connected(x, WEIGHTS) * 0)
    network.add_output("y", L.if_else(L.reduce_sum(x * x) > 0, *branches, [x])[0])
    recorder = Recorder(["CpuAcc", "CpuRef"])
    assert_runs(network.execute_strategy(recorder), (2,), (90,), (3,), (900,))
    assert [each.type_name for each in recorder.descriptors].count("Fused") == 1


def test_a_body_may_use_a_size_of_the_network_around_it():
    def branch(one):
        return L.broadcast_to(one, ("n",))

    def build(x):
        (repeated,) = L.if_else(L.reduce_sum(x) > 0, branch, lambda one: -branch(one), [L.reduce_sum(x)])
        return repeated + x

    check_sizes(build, ("n",), n=9, backends=["CpuRef"])


def test_a_seeded_generator_goes_on_from_shape_to_shape():
    network, x = start("n")
    network.add_output("y", L.random_like(x, "uniform", seed=3))
    model = nw.compile(network)
    draws = np.concatenate([model.run({"x": np.zeros(size)})["y"] for size in (2, 3, 2, 4)])
    assert len(set(draws)) == 11


def test_layers_that_only_feed_a_shape_do_not_run():
    def build(x):
        return L.reshape(x, L.shape_of(L.transpose(L.exp(x), (1, 0)))) + 1

    assert check_sizes(build, ("a", "b"), a=5, b=5) == ["Reshape", "ElementwiseBinary"]


def test_one_arena_serves_all_shapes_and_can_be_given_back():
    network, x = start("n", 256)
    network.add_output("y", L.reduce_sum(L.softmax(L.softmax(L.softmax(x)))))
    model, inputs = nw.compile(network), np.ones((2000, 256), np.float32)
    model.run({"x": inputs[:1]})
    tracemalloc.start()
    try:
        for rows in (*range(2000, 1960, -1), 5):
            assert model.run({"x": inputs[:rows]})["y"] == pytest.approx(rows)
        held, peak = tracemalloc.get_traced_memory()
        model.release_memory()
        released, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 2 * inputs.nbytes <= held <= peak < 2.7 * inputs.nbytes  # two tensors are needed at a time
    assert released < inputs.nbytes / 10
    assert model.run({"x": inputs[:7]})["y"] == pytest.approx(7)


def test_few_large_plans_are_kept_for_a_backend_that_plans_each_shape(monkeypatch):
    class Lowering(RefWorkloadFactory):
        def lower(self, network, layers):
            lowered.append(layers[0].output.info.static_shape)

    class Compiler(nw.Executor):
        def create_factory(self, backend, options):
            return Lowering(options)

    monkeypatch.setattr("netwright.strategies.execution.model._MOST_IDLE_BYTES", 10_000)
    lowered, model = [], dense_layer("n").execute_strategy(Compiler(["CpuRef"]))
    assert_runs(model, (1,), (2,), (1,), (900,), (901,), (900,))
    assert [rows for rows, _ in lowered] == [1, 2, 900, 901, 900]


def test_memory_that_cannot_be_had_is_an_error_that_leaves_the_model_usable():
    network, x = start("n")
    network.add_output("y", L.reduce_sum(L.expand_dims(x, 1) * L.expand_dims(x, 0) + L.reshape(x, (-1, 1, 1))))
    model = nw.compile(network)
    with pytest.raises(nw.ExecutionError, match="cannot be had; use smaller inputs"):
        model.run({"x": np.broadcast_to(np.float32(1), 2**22)})
    assert model.run({"x": np.ones(2)})["y"] == 16
