"""Which of the decompositions the Legalizer takes, and how long it looks."""

from collections import defaultdict

import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.importing import import_package
from netwright.formats import ArmnnWriter, OnnxWriter, TfliteWriter
from netwright.strategies.decompositions.registry import DECOMPOSITIONS, Rewrites
from netwright.strategies.legalizer import Legalizer
from netwright.testing.cases.case import normal

WRITERS = ArmnnWriter, OnnxWriter, TfliteWriter


def legalized(refusal):
    network = nw.INetwork()
    image = network.add_input("x", nw.TensorInfo((1, 9, 9, 4), "float32"))
    result = L.convolution2d(image, normal(4, 3, 3, 2), normal(4), padding=1, dilations=2, groups=2)
    network.add_output("y", result)
    legalizer = Legalizer(refusal, Rewrites("netwright.strategies.decompositions"))
    legalizer.legalize([result.layer])
    return legalizer


def test_only_the_cause_of_a_refusal_is_rewritten():
    legalizer = legalized(lambda layer: "NHWC" if getattr(layer.descriptor, "layout", None) == "NHWC" else None)
    kinds = [type(layer.descriptor) for layer in legalizer.added if layer.computes]
    assert kinds == [L.TransposeDescriptor, L.Convolution2dDescriptor, L.TransposeDescriptor]


def test_a_hopeless_layer_is_not_tried_in_every_order():
    asked = []

    def refusal(layer):
        is_window = isinstance(layer.descriptor, L.WindowDescriptor)
        asked.append(is_window)
        return "no windows" if is_window else None

    assert len(legalized(refusal).faults) == 1
    assert sum(asked) < 500


def test_a_body_that_a_rewrite_makes_is_legalized():
    network = nw.INetwork()
    result = L.rnn(network.add_input("x", nw.TensorInfo((2, 5, 3))), normal(4, 3), normal(4, 4))[0]
    network.add_output("y", result)

    def refusal(layer):
        return "it lacks this" if layer.type_name in ("Rnn", "FullyConnected") else None

    legalizer = Legalizer(refusal, Rewrites("netwright.strategies.decompositions"))
    legalizer.legalize([result.layer])
    (loop,) = (layer for layer in network.layers if layer.bodies)
    kinds = {layer.type_name for layer in loop.bodies["body"].layers}
    assert not legalizer.faults and "BatchMatMul" in kinds and "FullyConnected" not in kinds


@pytest.mark.parametrize("rewrites", [DECOMPOSITIONS, *(each._rewrites for each in WRITERS)], ids=lambda r: r._package)
def test_the_order_of_rewrites_does_not_depend_on_which_module_loads_first(rewrites):
    import_package(rewrites._package)
    for name, kind in nw.layer_types().items():
        modules = defaultdict(set)
        for priority, classes, rewrite in rewrites._registered:
            if issubclass(kind, classes):
                modules[priority].add(rewrite.__module__)
        assert all(len(each) == 1 for each in modules.values()), f"give the rewrites of {name} other priorities"
