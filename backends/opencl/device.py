"""Finding and choosing an OpenCL device."""

import threading

import attrs
import pyopencl as cl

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
    """The local memory of a group. It is 0 where that is ordinary memory, so that staging in it gains nothing."""

    @staticmethod
    def of(device: cl.Device) -> "Tuning":
        is_cpu, is_dedicated = device.type & cl.device_type.CPU, device.local_mem_type == cl.device_local_mem_type.LOCAL
        return Tuning(
            lanes=max(4, device.preferred_vector_width_float) if is_cpu else 4,
            group_size=min(256, device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size if is_dedicated and not is_cpu else 0,
        )


class Device:
    """One context and one in-order queue, which every model on the device shares."""

    def __init__(self, device: cl.Device) -> None:
        self.name = name_of(device)
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.programs = Programs(self.context, self.name)
        self.tuning = Tuning.of(device)
        self.alignment: int = device.mem_base_addr_align // 8  # reported in bits
        self.shares_host_memory = bool(device.host_unified_memory)
        self.largest_buffer: int = device.max_mem_alloc_size

    def wait(self) -> None:
        self.queue.finish()


def name_of(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def usable_devices() -> list[cl.Device]:
    """GPUs first, and otherwise in the drivers' order."""
    remedy = "install your GPU's OpenCL driver, or `pyopencl[pocl]` to run on the CPU"
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise BackendUnavailableError(f"no OpenCL driver answers ({error}); {remedy}") from error
    # The version reads "OpenCL C 1.2 ...".
    usable = [each for each in found if each.available and each.compiler_available]
    usable = [each for each in usable if not each.opencl_c_version.startswith(("OpenCL C 1.0", "OpenCL C 1.1"))]
    if not usable:
        raise BackendUnavailableError(f"no device compiles OpenCL C 1.2; {remedy}")
    return sorted(usable, key=lambda device: not device.type & cl.device_type.GPU)


def chosen_device(choice: int | str | None) -> Device:
    """By number, by a part of its name, or else the first."""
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
                    f"{name_of(matches[0])} cannot start ({error}); choose another"
                ) from error
        return _devices[matches[0]]
