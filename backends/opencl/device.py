"""Finds and chooses an OpenCL device, and describes it to the kernels."""

import threading

import attrs
import pyopencl as cl

from netwright.backends.opencl.errors import asking
from netwright.backends.opencl.programs import Programs
from netwright.core import BackendUnavailableError, NotFoundError
from netwright.core.errors import bulleted

_devices: dict[cl.Device, "Device"] = {}
_lock = threading.Lock()


@attrs.frozen(kw_only=True)
class Tuning:
    """What the shape of a kernel depends on. Any tuning gives right results on any device that its sizes fit."""

    lanes: int
    """The floats that one work-item handles at a time."""
    group_size: int
    """The most work-items in a group."""
    local_bytes: int
    """The local memory of a group."""
    is_cpu: bool
    """A CPU runs a group's work-items in turn, so they gain nothing by sharing a job."""
    stages: bool
    """Whether local memory is faster than the cache, so that it pays to copy data there. On Mali it is not."""
    rounds_correctly: bool
    """In division and square roots, which OpenCL otherwise lets be a few steps off."""

    @staticmethod
    def of(device: cl.Device) -> "Tuning":
        """Ask a device for its own tuning."""
        is_cpu = bool(device.type & cl.device_type.CPU)
        return Tuning(
            lanes=max(4, device.preferred_vector_width_float) if is_cpu else 4,
            group_size=min(256, device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size,
            is_cpu=is_cpu,
            stages=not is_cpu and device.local_mem_type == cl.device_local_mem_type.LOCAL,
            rounds_correctly=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        )


class Device:
    """A device's context and in-order queue, which every model on the device shares."""

    def __init__(self, device: cl.Device) -> None:
        self.name = name_of(device)
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.tuning = Tuning.of(device)
        self.programs = Programs(self.context, self.name, self.tuning.rounds_correctly)
        self.alignment: int = device.mem_base_addr_align // 8  # reported in bits
        self.shares_host_memory = bool(device.host_unified_memory)
        self.largest_buffer: int = device.max_mem_alloc_size
        self._device = device

    def largest_group(self, kernel: cl.Kernel) -> int:
        """The most work-items in a group of this kernel. It may be under the device's limit, as with many registers."""
        return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device))

    def wait(self) -> None:
        """Block until the queue is empty."""
        with asking(self.name, "finish the layers in its queue"):
            self.queue.finish()


def name_of(device: cl.Device) -> str:
    """The device's name and its platform's, as users see and choose it."""
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def usable_devices() -> list[cl.Device]:
    """List the devices that compile OpenCL C 1.2: GPUs first, and otherwise in the drivers' order."""
    remedy = "install your GPU's OpenCL driver, or `pyopencl[pocl]` to run on the CPU"
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise BackendUnavailableError(f"no OpenCL driver answers ({error}); {remedy}") from error
    usable: list[cl.Device] = []
    cause = "no device compiles OpenCL C 1.2"
    for platform in platforms:
        try:
            usable += filter(_is_usable, platform.get_devices())
        except cl.Error as error:  # a broken driver must not hide the others
            cause = f"an OpenCL driver cannot list its devices ({error})"
    if outdated := [device for device in usable if _predates_the_processor(device)]:
        usable = [device for device in usable if device not in outdated]
        cause = f"{name_of(outdated[0])} cannot compile, since this PoCL is older than the processor"
        remedy = "install your GPU's OpenCL driver, or your system's PoCL (`pocl-opencl-icd` on Debian)"
    if not usable:
        raise BackendUnavailableError(f"{cause}; {remedy}")
    return sorted(usable, key=lambda device: not device.type & cl.device_type.GPU)


def _is_usable(device: cl.Device) -> bool:
    too_old = "OpenCL C 1.0", "OpenCL C 1.1"
    return bool(device.available and device.compiler_available) and not device.opencl_c_version.startswith(too_old)


def _predates_the_processor(device: cl.Device) -> bool:
    """PoCL's version ends in its target. That is "generic" if its LLVM lacks the processor, which fails on x86."""
    version: str = device.version
    return "PoCL" in version and "x86_64" in version and version.endswith("-generic")


def chosen_device(choice: int | str | None) -> Device:
    """Find a device by its number or a part of its name, or else take the first, and start it at its first use."""
    devices, wanted = usable_devices(), str(0 if choice is None else choice).casefold()
    by_number = [device for number, device in enumerate(devices) if str(number) == wanted]
    by_name = [device for device in devices if isinstance(choice, str) and wanted in name_of(device).casefold()]
    # One digit is a number. More may be a model's name, such as "4090".
    if not (matches := by_number or ([] if len(wanted) < 2 else by_name)):
        listed = [f"{number}: {name_of(device)}" for number, device in enumerate(devices)]
        raise NotFoundError(bulleted(f"there is no device {choice!r}; give a number or a part of a name:", listed))
    with _lock:
        if matches[0] not in _devices:
            try:
                _devices[matches[0]] = Device(matches[0])
            except cl.Error as error:
                raise BackendUnavailableError(
                    f"{name_of(matches[0])} cannot start ({error}); update its driver, or choose another device"
                ) from error
        return _devices[matches[0]]
