"""Enumerations that users may spell as strings."""

from enum import StrEnum
from typing import Self

from netwright.core.errors import InvalidArgumentError


class Choice(StrEnum):
    """A closed set of options. `Method("nearest")` ignores case, and lists the options when it fails."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        raise InvalidArgumentError(f"{value!r} is not a {cls.__name__}; choose from {', '.join(cls)}")
