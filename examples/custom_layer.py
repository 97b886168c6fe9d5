"""A layer type of your own, which validates, saves, loads and runs like a stock one.

    python examples/custom_layer.py [soft_shrink.nw]
    netwright run soft_shrink.nw --plugin examples/custom_layer.py

Without the plug-in, the file still loads and saves, with a StandIn in the layer's place.
"""

import sys

import numpy as np

import netwright as nw
from netwright import layers as L
from netwright.backends.reference import RefWorkload, ref_workload


@nw.layer_type("acme.SoftShrink")
class SoftShrinkDescriptor(nw.BaseDescriptor):
    """Moves each element towards zero by `threshold`, and stops there."""

    threshold: float = 0.5

    def infer(self, input):
        """The output's type. The parameters of this method name the input slots."""
        nw.require(input.data_type.is_float, f"the input must be floating-point, not {input}")
        nw.require(self.threshold >= 0, f"the threshold must not be negative, but is {self.threshold}")
        return input


@L.builder
def soft_shrink(input, threshold=0.5, *, name=None):
    return L.apply(SoftShrinkDescriptor(threshold=threshold), input, name=name)


@ref_workload(SoftShrinkDescriptor)
class RefSoftShrinkWorkload(RefWorkload[SoftShrinkDescriptor]):
    def compute(self, input):
        return input - np.clip(input, -self.parameters.threshold, self.parameters.threshold)


if __name__ == "__main__":  # not when imported as a plug-in
    path = sys.argv[1] if len(sys.argv) > 1 else "soft_shrink.nw"
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("n",)))
    network.add_output("y", soft_shrink(x * 2, threshold=1.5, name="shrink"))
    nw.save(network, path)

    reloaded = nw.load(path)
    print(reloaded)
    print("y =", *nw.compile(reloaded).run({"x": [-2, -0.5, 0, 0.5, 2]})["y"])
