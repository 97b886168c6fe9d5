"""Draw the README's picture: a residual block, before and after `optimize`.

python docs/generate_picture.py [docs/images/optimized.svg]
"""

import sys
from pathlib import Path

import numpy as np

import netwright as nw
from netwright import layers as L

network = nw.INetwork("A residual block, before and after nw.optimize")
image = network.add_input("image", nw.TensorInfo(("batch", 32, 32, 16)))
x = L.convolution2d(image, np.ones((16, 3, 3, 16)), padding="same", name="conv")
x = L.batch_normalization(x, *np.ones((4, 16)), name="norm")
network.add_output("features", L.relu(L.add(x, image, name="skip"), name="relu"))

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent / "images" / "optimized.svg"
nw.draw(nw.optimize(network), path, before=network)
