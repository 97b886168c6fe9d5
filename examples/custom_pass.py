"""A rewrite rule of your own: `x * sigmoid(x)` becomes one Swish activation.

python examples/custom_pass.py
"""

import numpy as np

import netwright as nw
from netwright import layers as L


@nw.rule(L.ElementwiseBinaryDescriptor)
def fuse_swish(layer):
    """A rule returns a patch, or its reason to decline. It never edits the network."""
    if layer.descriptor.operation is not L.BinaryOperation.MULTIPLY or not layer.output.info.data_type.is_float:
        return "it is not a product of floats"
    for x, gate in (layer.sources, layer.sources[::-1]):
        if gate.layer.descriptor == L.ActivationDescriptor(function="sigmoid") and gate.layer.source() is x:
            # The patch applies only if both layers can go, so a sigmoid that others read is left alone.
            patch = nw.Patch(gate.layer, layer)
            return patch.replace(layer.output, L.swish(patch.tap(x)))
    return "neither factor is the sigmoid of the other"


if __name__ == "__main__":
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((5,)))
    network.add_output("y", x * L.sigmoid(x))
    optimized = nw.optimize(network, rules=[*nw.DEFAULT_RULES, fuse_swish])

    values = np.linspace(-2, 2, 5, dtype=np.float32)
    for title, each in (("Before", network), ("After", optimized)):
        print(f"{title}:\n{each}")
        print("y =", *nw.compile(each, optimize=False).run({"x": values})["y"].round(4))
