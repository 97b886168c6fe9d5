"""A strategy is a visitor. This one counts each layer's multiply-accumulates, as `nw.cost` does more fully.

python examples/custom_strategy.py [MODEL]
"""

import sys

import numpy as np

import netwright as nw
from netwright import layers as L


class MultiplyAccumulates(nw.Visitor):
    def start_strategy(self, network):
        self.counts = {}

    @nw.visit(nw.Family.CONVOLUTION, nw.Family.MATRIX)
    def product(self, layer):
        # Each descriptor knows its arithmetic, given the types of its inputs. Sizes may be symbolic.
        infos = (None if source is None else source.info for source in layer.sources)
        self.counts[layer.name] = layer.descriptor.multiply_adds(*infos)

    def finish_strategy(self):
        return self.counts


def small_network():
    network = nw.INetwork()
    image = network.add_input("image", nw.TensorInfo(("batch", 32, 32, 3)))
    x = L.relu(L.convolution2d(image, np.ones((8, 3, 3, 3)), strides=2, padding="same", name="conv"))
    x = L.depthwise_convolution2d(x, np.ones((1, 3, 3, 8)), padding="same", name="depthwise")
    network.add_output("scores", L.fully_connected(L.global_average_pooling2d(x), np.ones((10, 8)), name="classes"))
    return network


if __name__ == "__main__":
    network = nw.load(sys.argv[1]) if len(sys.argv) > 1 else small_network()
    counts = network.execute_strategy(MultiplyAccumulates())
    for name, count in counts.items():
        print(f"{name}: {count}")
    print(f"total: {sum(counts.values())}")
