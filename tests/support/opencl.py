"""Running networks on the OpenCL backends, with the device's own tuning or with a GPU's."""

import attrs

import netwright as nw
from netwright.testing import assert_same_results
from support.skipping import skip_unless_in_ci

BACKENDS = ["GpuAcc", "GpuFsa"]
GPU_LIKE = {"lanes": 4, "group_size": 256, "local_bytes": 32768, "is_cpu": False, "stages": True}


class Recording(nw.Executor):
    """Keeps the workloads that it creates. With `gpu_like`, kernels take the shape that they have on a GPU."""

    def __init__(self, backends, gpu_like=False, **options):
        super().__init__(backends, **options)
        self.gpu_like, self.workloads = gpu_like, []

    def create_factory(self, backend, options):
        try:
            factory = super().create_factory(backend, options)
        except nw.BackendUnavailableError as error:
            skip_unless_in_ci(error)
        if self.gpu_like and backend in BACKENDS:
            factory.tuning = attrs.evolve(factory.tuning, **GPU_LIKE)
        return factory

    def create_workload(self, factory, layer, data):
        self.workloads.append(super().create_workload(factory, layer, data))
        return self.workloads[-1]

    @property
    def kernels(self):
        """The role of each OpenCL kernel that a run launches."""
        launches = [launch for each in self.workloads for launch in getattr(each, "launches", ())]
        return [launch.source.name.rpartition("_")[0] for launch in launches if hasattr(launch, "source")]


def check_on_device(network, feeds, backend="GpuAcc", gpu_like=False, tolerance=1e-5):
    """Assert that `backend` alone gives CpuRef's results, twice over, and return its executor."""
    executor = Recording([backend], gpu_like)
    model = network.execute_strategy(executor)
    expected = list(nw.compile(network, ["CpuRef"], optimize=False).run(feeds).values())
    for _ in range(2):
        assert_same_results(list(model.run(feeds).values()), expected, tolerance)
    return executor
