"""Keeps what a compiled model remembers from one run to the next."""

from collections.abc import Callable

import numpy as np

from netwright.core.errors import require
from netwright.core.locks import Lock
from netwright.core.runtime.binding import PRIVATE
from netwright.core.types.data_type import Array


def is_fresh(variable: str) -> str:
    """Name the size that is 1 in a run in which `variable` starts from its initial value, and otherwise 0."""
    return f"{PRIVATE}fresh {variable}"


class State:
    """Arrays by variable name. A run reads the values that it began with, and its writes hold only if it ends."""

    def __init__(self) -> None:
        self._values: dict[str, Array] = {}
        self._written: dict[str, Array] = {}
        self._lock = Lock()

    @property
    def variables(self) -> list[str]:
        """The names of the variables that have a value."""
        return list(self._values)

    def read(self, variable: str) -> Array | None:
        """The value that `variable` had when the run began. None until a run has written it, and after a reset."""
        return self._values.get(variable)

    def write(self, variable: str, value: Array) -> None:
        """Copy `value` as what `variable` is in the next run."""
        self.keep(variable, np.array(value))

    def keep(self, variable: str, value: Array) -> None:
        """Like `write`, without a copy. The caller leaves the array alone for as long as `read` may return it."""
        require(variable not in self._written, f"the variable {variable!r} is written twice in one run; write it once")
        self._written[variable] = value

    def advance(self, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """Call `run`, and keep its writes if it returns. Runs take turns, since each begins where the last ended.

        It is no context manager, because Ctrl-C can strike inside one, and would leave the lock held.
        """
        self._require_no_run()
        after = None
        try:
            with self._lock:
                before, self._written = self._values, {}
                results = run()
                self._values = after = before | self._written
            return results
        except BaseException:
            if after is not None:  # Ctrl-C came as the lock was released
                with self._lock:
                    if self._values is after:
                        self._values = before
            raise

    def snapshot(self) -> dict[str, Array]:
        """Copy the variables that runs have written."""
        with self._lock:
            return {variable: value.copy() for variable, value in self._values.items()}

    def update(self, values: dict[str, Array]) -> None:
        """Make the next run start from these values, which nothing else may hold. Other variables stay as they are."""
        self._require_no_run()
        with self._lock:
            self._values = self._values | values

    def reset(self) -> None:
        """Forget every variable, so that each starts from its initial value."""
        self._require_no_run()
        with self._lock:
            self._values = {}

    def _require_no_run(self) -> None:
        require(
            not self._lock.is_held_by_this_thread(),
            "a model with state cannot be run, set or reset from inside one of its own runs; wait until `run` returns",
        )
