"""A model whose results show how many runs have ended. As a program, it runs on through ten SIGINTs."""

import signal
import sys

import numpy as np

import netwright as nw
from netwright import layers as L
from support.networks import normal, start
from support.skipping import skip_unless_in_ci

BACKENDS = ["CpuRef", "CpuAcc", "GpuAcc", "GpuFsa"]


def compiled_for(backend, network):
    if backend.startswith("Gpu"):
        try:
            nw.Executor().create_factory(backend, nw.BackendOptions())
        except nw.BackendUnavailableError as error:
            skip_unless_in_ci(error)
    model = nw.compile(network, [backend, "CpuRef"], threads=2)
    assert backend in model.placement.values()
    return model


class Counter:
    def __init__(self, backend):
        self.rows = 32 if backend == "CpuAcc" else 2  # work for two of its threads, but not for two of BLAS's
        network, x = start("rows", 128)
        self.weights, self.runs = normal(128, 128), 0
        index = network.add_input("index", nw.TensorInfo((1,), "int32"))
        count = L.read_state(network.add_constant(np.zeros(1, np.float32)), "count")
        L.write_state(count, count + 1)
        y = L.relu(L.fully_connected(x, self.weights)) + count
        network.add_output("y", y)
        network.add_output("row", L.gather(y, index))
        network.add_output("constant", network.add_constant(np.ones(2, np.float32)))
        self.model = compiled_for(backend, network)

    def inputs(self):
        x = nw.aligned_empty((self.rows, 128), np.float32)
        x[...] = normal(self.rows, 128)
        return {"x": x, "index": np.int32([1])}

    def check(self, strided=False, note=""):
        """One more run, against arithmetic."""
        inputs = self.inputs()
        if strided:
            inputs["x"] = inputs["x"][::-1]
        want = np.maximum(np.einsum("ri,oi->ro", inputs["x"], self.weights), 0) + self.runs
        results = self.model.run(inputs)
        self.runs += 1
        np.testing.assert_allclose(results["y"], want, rtol=1e-5, atol=1e-3, err_msg=note)
        np.testing.assert_allclose(results["row"], want[1:2], rtol=1e-5, atol=1e-3, err_msg=note)


def run_until_interrupted(counter, inputs):
    try:
        print("running", flush=True)
        while True:
            counter.model.run(inputs)
            counter.runs += 1
    except KeyboardInterrupt:
        counter.check()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits "ignore"
    signal.alarm(300)  # in case the test has gone
    tested = Counter(sys.argv[1])
    tested.check()
    for _ in range(10):
        run_until_interrupted(tested, tested.inputs())
    print("whole")
