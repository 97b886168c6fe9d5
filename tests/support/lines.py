"""Networks with many outputs, for the OpenCL kernels that reduce along lines."""

import numpy as np

import netwright as nw
from netwright import layers as L
from support.opencl import check_on_device


class Variants:
    """One network for many cases, since each compiled model has a fixed cost."""

    def __init__(self):
        self.network, self.feeds, self.count = nw.INetwork("variants"), {}, 0
        self.rng = np.random.default_rng(0)

    def given(self, array, dtype=np.float32):
        name, array = f"in{len(self.feeds)}", np.asarray(array, dtype)
        self.feeds[name] = array
        return self.network.add_input(name, nw.TensorInfo(array.shape, nw.DataType.of(array.dtype)))

    def random(self, *shape, dtype=np.float32):
        return self.given(self.rng.normal(size=shape), dtype)

    def window(self, *shape, dtype=np.float32):
        """An input with gaps between its rows."""
        whole = L.negative(self.random(*shape[:-1], shape[-1] + 3, dtype=dtype))
        return L.split(whole, [3, shape[-1]], -1)[1]

    def special(self, length):
        """Rows with ties, NaN, infinities, zeros, and values whose squares vanish."""
        rows = self.rng.integers(-2, 3, (8, length)).astype(np.float32)
        rows[1, [2, -1]], rows[2, -2], rows[3, 0] = np.nan, np.inf, -np.inf
        rows[4], rows[5], rows[6, :2] = -np.inf, 0, (np.inf, -np.inf)
        rows[7] *= 1e-30
        return rows

    def add(self, *results):
        for result in results:
            self.network.add_output(f"out{self.count}", result)
            self.count += 1

    def check(self, backend="GpuAcc", gpu_like=False, tolerance=1e-5):
        """The roles of the kernels."""
        return check_on_device(self.network, self.feeds, backend, gpu_like, tolerance).kernels
