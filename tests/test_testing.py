import subprocess
import sys

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.runtime import backend
from netwright.testing import Case, check_backend, check_declines, check_rule
from support.networks import normal, start, types

SWISH = nw.Rule("swish", lambda x: x * L.sigmoid(x), lambda x: L.swish(x))
DROP_RELU = nw.Rule("drop_relu", lambda x: L.relu(x), lambda x: x)


def gated(x):
    return x * L.sigmoid(x)


def test_a_right_rule_gives_its_result_for_a_function_or_a_network():
    result = check_rule(SWISH, lambda a, b: (gated(a), gated(b)), ("batch", 3), nw.TensorInfo((2,), "float16"))
    assert types(result) == ["Activation", "Activation"]
    assert [str(info) for info in result.output_infos.values()] == ["float32[batch, 3]", "float16[2]"]
    network, x = start(3)
    network.add_output("y", gated(x))
    assert types(check_rule(SWISH, network)) == ["Activation"]


def test_a_wrong_rule_fails_with_its_reproducer():
    with pytest.raises(AssertionError, match="'drop_relu' changes the result") as caught:
        check_rule(DROP_RELU, L.relu, (4, 4))
    assert caught.value.__cause__.inputs["x0"].min() < 0


def test_given_inputs_take_the_place_of_generated_ones():
    assert types(check_rule(DROP_RELU, L.relu, (2,), inputs={"x0": np.ones(2)})) == []


@pytest.mark.parametrize(
    ("build", "reason"), [(lambda x: x * L.tanh(x), "function=tanh, not sigmoid"), (L.relu, "ElementwiseBinary")]
)
def test_a_rule_that_does_not_fire_fails_with_its_reason(build, reason):
    with pytest.raises(AssertionError, match=f"(?s)did not fire.*{reason}"):
        check_rule(SWISH, build, (3,))


@pytest.mark.filterwarnings("error")
def test_a_rewrite_that_cannot_be_run_fails():
    @nw.rule(L.StandInDescriptor)
    def drop(layer):
        return nw.Patch(layer).replace(layer.output, layer.source())

    with pytest.raises(AssertionError, match=r"(?s)could not be checked.*acme\.Odd"):
        check_rule(drop, lambda x: L.stand_in([x], operator="acme.Odd", outputs=[x.info]), (3,))


def test_declining():
    check_declines(SWISH, lambda x: (gate := L.sigmoid(x), x * gate), (3,), because="also read by")
    with pytest.raises(AssertionError, match="should decline, but fired at sigmoid"):
        check_declines(SWISH, gated, (3,))
    with pytest.raises(AssertionError, match=r"(?s)not because 'also read by'.*tanh"):
        check_declines(SWISH, lambda x: x * L.tanh(x), (3,), because="also read by")


@pytest.mark.parametrize("check", [check_rule, check_declines])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([SWISH], gated, (3,)), "one rule"),
        ((SWISH, gated), "give a shape"),
        ((SWISH, gated, 2, 3), "give a shape"),
        ((SWISH, "model.nw"), "expected a network"),
        ((SWISH, start(3)[0]), "no outputs"),
        ((SWISH, start(3)[0], (3,)), "only with a function"),
    ],
)
def test_misuse_is_an_error_and_not_a_verdict(check, arguments, cause):
    with pytest.raises(nw.InvalidArgumentError, match=cause):
        check(*arguments)


@pytest.fixture
def only_relu(monkeypatch):
    """A backend that takes every Activation for a ReLU."""

    class Factory(nw.IWorkloadFactory):
        backend_id, workloads = nw.BackendId("OnlyRelu"), nw.WorkloadRegistry()

    @Factory.workloads.register(L.ActivationDescriptor)
    class Relu(nw.BaseWorkload):
        def execute(self):
            np.maximum(self.data.inputs[0].map(), 0, out=self.data.outputs[0].map())

    monkeypatch.setitem(backend._backends, Factory.backend_id, Factory)
    return Factory.backend_id


def test_a_backend_is_right_or_declines_or_is_wrong(only_relu):
    right, declined, wrong = (Case(f.__name__, [normal(2, 3)], f) for f in (L.relu, L.exp, L.tanh))
    assert check_backend(only_relu, right) is None
    assert "no workload for ElementwiseUnary" in check_backend(only_relu, declined)
    with pytest.raises(AssertionError, match="OnlyRelu, alone, differs from CpuRef on the case 'tanh'"):
        check_backend(only_relu, wrong)


def test_a_wrong_layer_in_a_declined_case_is_found(only_relu):
    with pytest.raises(AssertionError, match="with fallback, differs"):
        check_backend(only_relu, Case("mixed", [normal(2, 3)], lambda x: L.exp(L.tanh(x))))


@pytest.mark.slow
def test_no_test_framework_is_imported():
    code = "import sys, netwright.testing as t; t.layer_cases(); print({'pytest', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
