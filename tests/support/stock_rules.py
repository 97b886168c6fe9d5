"""Trying the rules of one module on a small network."""

import numpy as np

import netwright as nw
from netwright.testing import assert_same_results
from support.networks import normal, run, start


def rewritten(module, build, shape=(2, 3), *, size=4, values=None, **info):
    """The computing layers that the module's rules leave, once both networks are shown to agree."""
    network, x = start(*shape, **info)
    results = build(x)
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        network.add_output(f"y{index}", result)
    result = nw.optimize(network, module.RULES, verify=True)
    if values is None:
        values = normal(*(dim if isinstance(dim, int) else size for dim in shape)) * 3
    feed = np.asarray(values).astype(x.info.data_type.numpy)
    assert_same_results(run(result, x=feed), run(network, x=feed))
    return [layer for layer in result.layers if layer.computes]


def names(*args, **options):
    return " ".join(layer.descriptor.default_name() for layer in rewritten(*args, **options))
