import gc
import subprocess
import sys

import netwright as nw
from support.networks import start

LOADING_IN_A_LOOP = """
import sys, weakref, netwright as nw
dropped = [weakref.ref(nw.load(sys.argv[1])) for _ in range(40)]
print(sum(network() is not None for network in dropped))
"""


def test_the_collectors_settings_are_restored():
    before = gc.get_threshold()
    nw.validate(start(1)[0])
    assert gc.get_threshold() == before


def test_a_loop_that_only_loads_still_frees_what_it_drops(tmp_path):
    network, x = start(1)
    for _ in range(600):
        x = -x
    network.add_output("y", x)
    nw.save(network, tmp_path / "chain.nw")
    command = [sys.executable, "-c", LOADING_IN_A_LOOP, tmp_path / "chain.nw"]
    assert int(subprocess.run(command, check=True, capture_output=True).stdout) < 20
