from netwright.core import IRule

RULES: tuple[IRule, ...] = ()
