"""Score many batches on a Dask cluster. The model is pickled once, and each worker compiles it once.

    pip install "dask[distributed]"
    python examples/batch_scoring.py MODEL INPUTS.npy SCORES.npy [--batch 256] [--workers 2 | --scheduler ADDRESS]

The model has one input and one output, both with a free first dimension. Each row of INPUTS.npy is one item.
"""

import argparse
import sys
from contextlib import ExitStack

import numpy as np
from dask.distributed import Client, LocalCluster, WorkerPlugin, get_worker

import netwright as nw


class Scorer(WorkerPlugin):
    """Dask gives a plug-in to each worker, and to those that join later. A task's arguments travel with every task."""

    name = "scorer"

    def __init__(self, model):
        self.model = model


def score_batch(batch):
    model = get_worker().plugins["scorer"].model
    (scores,) = model.run({model.input_names[0]: batch}).values()
    return scores


def score(client, model, items, batch_size):
    """The model's results for the rows of `items`, in their order."""
    client.register_plugin(Scorer(model))
    batches = [items[start : start + batch_size] for start in range(0, len(items) or 1, batch_size)]
    return np.concatenate(client.gather(client.map(score_batch, batches, pure=False)))


def local_cluster(workers):
    """Processes that only this machine can reach."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # a free port for its health checks, not 8787
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "inputs", "scores"):
        parser.add_argument(name)
    parser.add_argument("--batch", type=int, default=256, help="the items in one task")
    parser.add_argument("--workers", type=int, default=2, help="the processes to start on this machine")
    parser.add_argument("--scheduler", help="the address of a running cluster, to use instead")
    options = parser.parse_args()

    # One thread each, since Dask already runs a task on every core.
    model = nw.compile(nw.load(options.model), threads=1)
    nw.require(len(model.input_names) == len(model.output_names) == 1, "the model must have one input and one output")
    items = np.load(options.inputs, mmap_mode="r")
    with ExitStack() as stack:
        cluster = options.scheduler or stack.enter_context(local_cluster(options.workers))
        scores = score(stack.enter_context(Client(cluster)), model, np.asarray(items), options.batch)
    np.save(options.scores, scores)
    print(f"Scored {len(scores):,} items")


if __name__ == "__main__":  # each worker process imports this file too
    try:
        main()
    except (nw.NetwrightError, OSError) as error:
        sys.exit(f"error: {error}")
