"""Rewrite rules of your own: a right one is applied, and a wrong one is caught.

python examples/custom_pass.py
"""

import numpy as np

import netwright as nw
from netwright import layers as L

fuse_swish = nw.Rule("fuse_swish", pattern=lambda x: x * L.sigmoid(x), replacement=lambda x: L.swish(x))

# This holds only where `scale` is not negative.
swap_relu_and_scale = nw.Rule(
    "swap_relu_and_scale",
    pattern=lambda x, scale: L.relu(x * scale),
    replacement=lambda x, scale: L.relu(x) * scale,
)

if __name__ == "__main__":
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((5,)))
    network.add_output("y", x * L.sigmoid(x))
    optimized = nw.optimize(network, rules=[fuse_swish], verify=True)

    values = np.linspace(-2, 2, 5, dtype=np.float32)
    for title, each in (("Before", network), ("After", optimized)):
        print(f"{title}:\n{each}")
        print("y =", *nw.compile(each, optimize=False).run({"x": values})["y"].round(4))

    network.add_output("z", L.relu(x * -2))
    try:
        nw.optimize(network, rules=[fuse_swish, swap_relu_and_scale], verify=True)
    except nw.VerificationError as error:
        print(f"Refused: {error}\ninputs: {error.inputs}")
