"""Compiles kernels. A device keeps those in use and the latest, and pyopencl or the driver keeps them on disk."""

import hashlib
import threading
import weakref
from collections.abc import Iterable

import pyopencl as cl

from netwright.backends.opencl.errors import asking

_MOST_PROGRAMS = 32  # beyond those that models use
_OPTIONS = ["-cl-std=CL1.2", "-w"]


class Source:
    """A kernel's text, and a name that follows from it, so that equal kernels are compiled once."""

    def __init__(self, role: str, parameters: str, body: str, group: tuple[int, ...]) -> None:
        self.name = f"{role}_{hashlib.sha256(repr((parameters, body, group)).encode()).hexdigest()[:16]}"
        sizes = ", ".join(map(str, (*group, 1, 1)[:3]))
        head = f"__kernel __attribute__((reqd_work_group_size({sizes})))\nvoid {self.name}({parameters})"
        self.text = f"{head}\n{{\n{body}\n}}\n"
        self.program: cl.Program | None = None
        """Held, so that it stays known for as long as a launch has this source."""


class Programs:
    """The programs that one device has built, found by the names of their kernels."""

    def __init__(self, context: cl.Context, device_name: str, rounds_correctly: bool) -> None:
        self._context, self._device_name = context, device_name
        self._options = _OPTIONS + ["-cl-fp32-correctly-rounded-divide-sqrt"] * rounds_correctly
        self._programs: weakref.WeakValueDictionary[str, cl.Program] = weakref.WeakValueDictionary()
        self._latest: list[cl.Program] = []
        self._lock = threading.Lock()

    def kernels(self, sources: Iterable[Source]) -> list[cl.Kernel]:
        """Make a new kernel object for each source.

        The unknown ones become one program, as each build has a fixed cost.
        """
        sources = list(sources)
        with self._lock, asking(self._device_name, "compile the kernels"):
            programs = {each.name: known for each in sources if (known := self._programs.get(each.name)) is not None}
            if missing := {source.name: source.text for source in sources if source.name not in programs}:
                programs.update(dict.fromkeys(missing, self._built("\n".join(missing.values()))))
            self._programs.update(programs)
            for source in sources:
                source.program = programs[source.name]
            newest_first = {id(each): each for each in (*programs.values(), *self._latest)}
            self._latest = list(newest_first.values())[:_MOST_PROGRAMS]
            return [cl.Kernel(programs[source.name], source.name) for source in sources]

    def _built(self, text: str) -> cl.Program:
        program = cl.Program(self._context, text)
        program.build(self._options)
        return program
