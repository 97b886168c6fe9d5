"""Prints pip constraints that hold each requirement in pyproject.toml to the lowest version that it allows."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
for requirement in project["dependencies"] + extras:
    if not (floor := re.match(r"([\w.-]+)>=([\w.]+)", requirement)):
        sys.exit(f"the requirement {requirement!r} has no lowest version; write it as NAME>=VERSION")
    print(f"{floor[1]}=={floor[2]}")
