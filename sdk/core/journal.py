"""Undoing a group of edits at a cost that follows the edits, not the size of the network."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Journal:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._depth = 0
        self.revision = 0
        """Rises with every edit."""

    def record(self, undo: Callable[[], object]) -> None:
        self.revision += 1
        if self._depth:
            self._undo.append(undo)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo what is recorded inside if an exception leaves it. Transactions nest."""
        mark, depth = len(self._undo), self._depth
        self._depth += 1
        try:
            yield
        except BaseException:
            self._depth = 0  # undoing goes through the same operations, which must not record again
            while len(self._undo) > mark:
                self._undo.pop()()
            raise
        finally:
            self._depth = depth
            if not depth:
                self._undo.clear()
