import inspect
import re
from pathlib import Path

import netwright as nw
from netwright.strategies import rules


def test_the_tutorial_lists_every_stock_rule_with_the_default_ones_first_and_in_order():
    page = (Path(__file__).parents[2] / "docs" / "passes.md").read_text(encoding="utf-8")
    tables = page.partition("## Stock rules")[2].split("|---|---|")[1:]
    default, others = (re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE) for table in tables)
    public = {name for name, value in vars(rules).items() if isinstance(value, nw.IRule) or inspect.isfunction(value)}
    assert default == list(dict.fromkeys(rule.name for rule in nw.DEFAULT_RULES))
    assert sorted(others) == sorted(public - set(default))
