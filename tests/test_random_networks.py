"""Whatever is done to a random network, it gives what CpuRef gave for it untouched."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings

import netwright as nw
from netwright import layers as L
from netwright.core.graph.specialization import specialized
from netwright.core.runtime.backend import registered_backends
from netwright.strategies import rules
from netwright.strategies.layout.backend_layout import use_layout
from support.networks import run
from support.opencl import BACKENDS as OPENCL
from support.opencl import Recording
from support.random_networks import MOTIFS, after_a_convolution, networks

pytestmark = pytest.mark.filterwarnings("error:.*applied unchecked")


def share_of_examples(share):
    """The count follows the Hypothesis profile, so that a longer run needs no edit here."""
    return settings(max_examples=int(settings.default.max_examples * share))


def assert_preserved(sample, results):
    for got, wanted in zip(results, run(sample.network, **sample.feeds), strict=True):
        if wanted.dtype.kind == "f":
            # Inputs are of about unit size, so a result that cancels to nothing keeps that much rounding.
            np.testing.assert_allclose(got, wanted, 0, 1e-4 * np.abs(wanted).max(initial=1), strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def optimized(sample, *args, **kwargs):
    """The result, once it is known to be equivalent and final, and the rules that fired."""
    before, first, second = str(sample.network), nw.Report(), nw.Report()
    result = nw.optimize(sample.network, *args, report=first, **kwargs)
    assert str(sample.network) == before
    assert (list(result.input_infos), list(result.output_infos)) == (
        list(sample.network.input_infos),
        list(sample.network.output_infos),
    )
    assert_preserved(sample, run(result, **sample.feeds))
    nw.optimize(result, *args, report=second)
    assert not second.rewrites, f"a second run found more to do: {second}\n{result}"
    return result, first.counts


@pytest.mark.slow
def test_optimizing_preserves_results_and_every_family_of_rules_takes_part():
    fired = Counter()

    @share_of_examples(2)
    @given(networks())
    def check(sample):
        fired.update(optimized(sample)[1])

    check()
    families = [family for family in vars(rules).values() if getattr(family, "RULES", None)]
    assert families
    assert [family.__name__ for family in families if not any(fired[rule.name] for rule in family.RULES)] == []
    assert len(fired) >= len(nw.DEFAULT_RULES) / 2, fired


@share_of_examples(0.3)
@given(networks(most_motifs=3, any_size=True))
def test_verifying_raises_no_false_alarm_and_changes_nothing(sample):
    expected = str(nw.optimize(sample.network))
    assert str(nw.optimize(sample.network, verify=True)) == expected
    assert str(nw.optimize(sample.network, verify=True, inputs=sample.feeds)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@share_of_examples(0.3)
@given(sample=networks())
def test_changing_the_layout_preserves_results(sample, layout):
    result, _ = optimized(sample, rules.to_layout(layout))
    convolutions = [each.descriptor for each in result.layers if isinstance(each.descriptor, L.ConvolutionDescriptor)]
    assert {each.layout for each in convolutions} <= {L.DataLayout(layout)}


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (0, 1, 1, 1), (1, 1, 1, 2), (2, 1, 3, 1)])
def test_the_layout_pass_of_the_backends_takes_every_motif_at_sizes_of_0_and_1(sizes):
    """Compiling is too slow for the tests below to meet each of these."""
    named = dict(zip(("batch", "height", "width", "depth"), sizes, strict=True))
    for seed, motif in enumerate(dict.fromkeys(MOTIFS)):
        sample = after_a_convolution(motif, sizes, seed)
        network = specialized(sample.network, named, {})
        use_layout(nw.DataLayout.NHWC, network.layers, lambda _: None)
        assert_preserved(sample, run(network, **sample.feeds))


@pytest.mark.slow
@share_of_examples(0.3)
@given(sample=networks())
def test_saving_and_loading_preserves_results(sample, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "random.nw"
    for network in (sample.network, nw.optimize(sample.network)):
        nw.save(network, path)
        loaded = nw.load(path)
        assert str(loaded) == str(network)
        assert_preserved(sample, run(loaded, **sample.feeds))


@pytest.mark.slow
@pytest.mark.parametrize("backend", sorted(set(registered_backends()) - {"CpuRef", *OPENCL}))
@pytest.mark.parametrize("optimize", [False, True])
@share_of_examples(0.15)
@given(sample=networks())
def test_each_backend_preserves_results(sample, backend, optimize):
    model = nw.compile(sample.network, [backend, "CpuRef"], threads=1, optimize=optimize)
    assert_preserved(sample, model.run(sample.feeds).values())
    if sample.network.input_infos["x0"].shape[0] == "batch":
        empty = sample.with_batch(0)
        assert_preserved(empty, model.run(empty.feeds).values())


class Refusing(Recording):
    """Leaves one type of layer to CpuRef, so that tensors go to the host and back."""

    def __init__(self, backend, gpu_like, refused):
        super().__init__([backend, "CpuRef"], gpu_like)
        self.refused = refused

    def create_factory(self, backend, options):
        factory = super().create_factory(backend, options)
        if backend != "CpuRef":
            refusal = factory.refusal
            factory.refusal = lambda layer: "it is refused" if layer.type_name == self.refused else refusal(layer)
        return factory


# Each network takes seconds to compile, so the settings are paired instead of crossed.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "gpu_like", "optimize", "refused"),
    [
        ("GpuAcc", False, False, "ElementwiseBinary"),
        ("GpuAcc", True, True, None),
        ("GpuFsa", False, True, None),
        ("GpuFsa", True, False, "Activation"),
    ],
)
@share_of_examples(0.07)
@given(sample=networks(most_motifs=5))
def test_each_opencl_backend_preserves_results(sample, backend, gpu_like, optimize, refused):
    network = nw.optimize(sample.network) if optimize else sample.network
    model = network.execute_strategy(Refusing(backend, gpu_like, refused))
    assert_preserved(sample, model.run(sample.feeds).values())
