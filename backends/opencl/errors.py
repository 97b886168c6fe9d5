"""Turns the driver's errors into Netwright's, with a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from netwright.core import ExecutionError

SHORTAGE_REMEDY = "use smaller inputs, or choose another device or backend"
_SHORTAGES = "MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE"


def driver_error(device_name: str, action: str, error: cl.Error) -> ExecutionError:
    """Make the error for an `action` that the device could not do. A compiler's log comes last, since it is long."""
    cause, _, log = str(error).partition("\n")
    is_short = any(code in cause for code in _SHORTAGES)
    remedy = SHORTAGE_REMEDY if is_short else "update its driver, or choose another device or backend"
    return ExecutionError(f"{device_name} cannot {action} ({cause}); {remedy}\n{log}".rstrip())


@contextmanager
def asking(device_name: str, action: str) -> Iterator[None]:
    """Report a driver's error in the body of a `with` as the device's failure to do `action`."""
    try:
        yield
    except cl.Error as error:
        raise driver_error(device_name, action, error) from error
