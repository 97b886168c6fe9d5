"""examples/batch_scoring.py, on a cluster of processes that listens on 127.0.0.1 alone."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from dask.distributed import Client

import netwright as nw
from netwright import layers as L
from support.networks import normal, start

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ITEMS, WEIGHTS = normal(103, 8), normal(4, 8)


@pytest.fixture
def network():
    network, x = start("batch", 8)
    network.add_output("y", L.tanh(L.fully_connected(x, WEIGHTS)))
    return network


@pytest.mark.slow
def test_each_worker_compiles_once(network, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import batch_scoring

    log = tmp_path / "compiled"

    class Logging(nw.Executor):
        def start_strategy(self, network):
            with log.open("a") as file:
                print(psutil.Process().pid, file=file)
            super().start_strategy(network)

    model = network.execute_strategy(Logging(threads=1))
    with batch_scoring.local_cluster(2) as cluster, Client(cluster) as client:
        scores = batch_scoring.score(client, model, ITEMS, 10)
        workers = list(client.run(lambda: psutil.Process().pid).values())
        sockets = [each for pid in [None, *workers] for each in psutil.Process(pid).net_connections()]
    np.testing.assert_allclose(scores, np.tanh(ITEMS @ WEIGHTS.T), atol=1e-5)
    assert [log.read_text().split().count(str(pid)) for pid in workers] == [1, 1]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.slow
def test_the_script(network, tmp_path):
    nw.save(network, tmp_path / "model.nw")
    np.save(tmp_path / "items.npy", ITEMS)
    arguments = ["model.nw", "items.npy", "scores.npy", "--batch", "50", "--workers", "1"]
    result = subprocess.run(
        [sys.executable, EXAMPLES / "batch_scoring.py", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "Scored 103 items\n", result.stderr
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), np.tanh(ITEMS @ WEIGHTS.T), atol=1e-5)
