from netwright.core import IRule

__all__: list[str] = []

RULES: tuple[IRule, ...] = ()
