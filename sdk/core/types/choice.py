"""Enumerations that users may spell as strings."""

from enum import EnumType, StrEnum
from typing import Any, Self

from netwright.core.errors import InvalidArgumentError


class _ChoiceType(EnumType):
    def __call__(cls, value: Any, *args: Any, **kwargs: Any) -> Any:
        # Enum would compare an array with each member, and NumPy would raise its own error.
        return super().__call__(value if isinstance(value, str | None) else repr(value), *args, **kwargs)


class Choice(StrEnum, metaclass=_ChoiceType):
    """The base of a closed set of options. Calling it with a string ignores case, and a failure lists the options.

    Example:
        >>> nw.DataLayout("nchw") is nw.DataLayout.NCHW
        True
    """

    @classmethod
    def _missing_(cls, value: object) -> Self:
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        raise InvalidArgumentError(f"{value!r} is not a {cls.__name__}; choose from {', '.join(cls)}")
