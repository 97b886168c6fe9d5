"""The time of `import netwright` against that of the libraries it stands on, each in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile

from measuring import finish

BASE = "import numpy, networkx, attrs"
STATEMENTS = [BASE, "import netwright", "from netwright import layers", "from netwright import compile, layers, load"]
ROUNDS, TARGET = 15, 1.5


def seconds(statement: str, environment: dict[str, str]) -> float:
    script = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # With cached bytecode, as after `pip install`. The first round writes it.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        _, *rounds = [{each: seconds(each, environment) for each in STATEMENTS} for _ in range(ROUNDS + 1)]
    ratios = {each: statistics.median(times[each] / times[BASE] for times in rounds) for each in STATEMENTS}
    for statement, ratio in ratios.items():
        print(f"{statement:45} {statistics.median(times[statement] for times in rounds):.3f} s  {ratio:.2f}")
    finish([f"`import netwright` takes over {TARGET} times as long"] * (ratios["import netwright"] > TARGET))


if __name__ == "__main__":
    main()
