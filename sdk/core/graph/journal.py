"""Undoes a group of edits, at a cost that follows the edits and not the size of the network."""

from collections.abc import Callable


class Journal:
    """An undo log. `with journal:` opens a transaction, which is undone if an exception leaves it. They nest."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._marks: list[int] = []
        self.revision = 0
        """Rises with every edit."""

    @property
    def is_open(self) -> bool:
        """Whether a transaction is in progress."""
        return bool(self._marks)

    def record(self, undo: Callable[[], object]) -> None:
        """Note an edit, with the call that undoes it."""
        self.revision += 1
        if self._marks:
            self._undo.append(undo)

    def __enter__(self) -> None:
        self._marks.append(len(self._undo))

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        mark = self._marks.pop()
        if error_type:
            self._roll_back(mark)
        if not self._marks:
            self._undo.clear()

    def _roll_back(self, mark: int) -> None:
        marks, self._marks = self._marks, []  # undoing goes through the same operations, which must not record again
        try:
            while len(self._undo) > mark:
                self._undo.pop()()
        finally:
            self._marks = marks
