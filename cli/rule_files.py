"""Loads users' files of rules, and reports errors in them."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from netwright.core import FileError, InvalidArgumentError, IRule, NetwrightError, VerificationError
from netwright.core.errors import not_found
from netwright.plugins import load_file
from netwright.strategies import rules as stock


def rules_in(path: Path) -> list[IRule]:
    """Return the file's `RULES`, or else the rules at its top level, bar the stock ones that it imports."""
    names = vars(load_file(path))
    if "RULES" in names:
        listed = names["RULES"]
        if not (isinstance(listed, list | tuple) and all(isinstance(each, IRule) for each in listed)):
            raise FileError(f"{path}: RULES must be a list of rules, made with nw.Rule or @nw.rule, not {listed!r:.80}")
        return list(listed)
    ours = _stock_rules()
    if rules := [value for value in names.values() if isinstance(value, IRule) and value not in ours]:
        return rules
    raise FileError(f"{path}: defines no rule; assign an nw.Rule to a name at its top level, or list them in RULES")


def named_rule(name: str, chosen: Iterable[IRule]) -> IRule:
    """Find a rule by name, among the `chosen` ones first and then among the stock ones."""
    rules = {rule.name: rule for rule in reversed([*chosen, *_stock_rules()])}
    if name not in rules:
        raise not_found("rule", name, rules)
    return rules[name]


@contextmanager
def locating_errors(files: Iterable[Path]) -> Iterator[None]:
    """Turn an exception from the code in `files` into one message, with the last of its lines that ran."""
    try:
        yield
    except (FileError, VerificationError):
        raise
    except (Exception, SystemExit) as error:
        given = {str(file.resolve()): file for file in files}
        for cause in _innermost_first(error):
            for frame, line in reversed(list(traceback.walk_tb(cause.__traceback__))):
                if file := given.get(frame.f_code.co_filename):
                    what = str(error) if isinstance(error, NetwrightError) else f"{type(error).__name__}: {error}"
                    notes = "".join(f", {note}" for note in getattr(error, "__notes__", ()))
                    raise InvalidArgumentError(f"line {line} of {file}: {what}{notes}") from error
        raise


def _innermost_first(error: BaseException) -> list[BaseException]:
    return [*(_innermost_first(error.__cause__) if error.__cause__ else ()), error]


def _stock_rules() -> list[IRule]:
    return [*stock.DEFAULT_RULES, *(value for value in vars(stock).values() if isinstance(value, IRule))]
