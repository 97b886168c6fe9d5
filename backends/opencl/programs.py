"""Compiled kernels. A device keeps the latest, and pyopencl or the driver keeps them on disk."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Iterable

import pyopencl as cl

from netwright.core import ExecutionError

_MOST_KERNELS = 4096
_OPTIONS = ["-cl-std=CL1.2", "-w"]


class Source:
    """A kernel, named after its text, so that equal kernels are compiled once."""

    def __init__(self, role: str, parameters: str, body: str, group: tuple[int, ...]) -> None:
        self.name = f"{role}_{hashlib.sha256(repr((parameters, body, group)).encode()).hexdigest()[:16]}"
        sizes = ", ".join(map(str, (*group, 1, 1)[:3]))
        head = f"__kernel __attribute__((reqd_work_group_size({sizes})))\nvoid {self.name}({parameters})"
        self.text = f"{head}\n{{\n{body}\n}}\n"


class Programs:
    def __init__(self, context: cl.Context, device_name: str) -> None:
        self._context, self._device_name = context, device_name
        self._programs: OrderedDict[str, cl.Program] = OrderedDict()
        self._lock = threading.Lock()

    def kernels(self, sources: Iterable[Source]) -> list[cl.Kernel]:
        """A new kernel object for each. Those not yet known become one program, since each build has a fixed cost."""
        sources = list(sources)
        with self._lock:
            if missing := {source.name: source.text for source in sources if source.name not in self._programs}:
                self._programs.update(dict.fromkeys(missing, self._built("\n".join(missing.values()))))
            kernels = [cl.Kernel(self._programs[source.name], source.name) for source in sources]
            for source in sources:
                self._programs.move_to_end(source.name)
            while len(self._programs) > _MOST_KERNELS:
                self._programs.popitem(last=False)
            return kernels

    def _built(self, text: str) -> cl.Program:
        try:
            program = cl.Program(self._context, text)
            program.build(_OPTIONS)
            return program
        except cl.Error as error:
            raise ExecutionError(
                f"{self._device_name} cannot compile the kernels; choose another device or backend: {error}"
            ) from error
