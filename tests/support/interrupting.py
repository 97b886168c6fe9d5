"""Striking at each step of some work, at the points where CPython delivers a signal."""

import sys


class Strike:
    """Calls `action` at step `number` of a function: as a Python function begins, or a C function returns."""

    def __init__(self, number, action, is_step=lambda frame, event, function: event in ("call", "c_return")):
        self.number, self.action, self.is_step = number, action, is_step
        self.steps, self.place = 0, None

    def during(self, function, *arguments, **options):
        sys.setprofile(self._see)
        try:
            return function(*arguments, **options)
        finally:
            sys.setprofile(None)

    def _see(self, frame, event, function):
        if self.is_step(frame, event, function):
            self.steps += 1
            if self.steps == self.number:
                self.place = f"{event} at {frame.f_code.co_filename}:{frame.f_lineno}"
                self.action()


def press_ctrl_c():
    raise KeyboardInterrupt
