"""Provides what `model.state` returns: a copy that refuses changes, since they would never reach the model."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from netwright.core import Array, InvalidArgumentError


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise InvalidArgumentError(
        "`model.state` is a read-only copy, and cannot change the model. Pass new values to `model.set_state`; "
        "to edit the values for another use, take a `.copy()`"
    )


class StateView(dict[str, Array]):
    """Read-only arrays by variable name. Its copies and pickles are ordinary dicts of ordinary arrays."""

    def __init__(self, values: Mapping[str, Array]) -> None:
        super().__init__({variable: value.view(_ReadOnlyArray) for variable, value in values.items()})
        for value in self.values():
            value.flags.writeable = False

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def copy(self) -> dict[str, Array]:
        return {variable: np.array(value) for variable, value in self.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


class _ReadOnlyArray(np.ndarray[Any, Any]):
    """Adds the remedy to NumPy's refusal of `array[...] = x` and `array += x`."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self.flags.writeable:
            _refuse()
        super().__setitem__(index, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        targets = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(each, _ReadOnlyArray) and not each.flags.writeable for each in targets):
            _refuse()
        options = {name: tuple(map(_plain, each)) if name == "out" else _plain(each) for name, each in options.items()}
        return getattr(ufunc, method)(*map(_plain, inputs), **options)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, _ReadOnlyArray) else value
