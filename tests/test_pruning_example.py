import runpy
from pathlib import Path

import numpy as np

import netwright as nw

EXAMPLE = runpy.run_path(Path(__file__).parent.parent / "examples" / "prune_resnet_block.py")


def test_dead_channels_go_and_the_results_stay(capsys):
    EXAMPLE["main"]()
    residual, inner, before, after, difference = capsys.readouterr().out.splitlines()
    assert residual == "<8 channels made by 'stem', 'conv2' and read by 'conv1', 'head'>"
    assert inner == "<6 channels made by 'conv1' and read by 'conv2'>"
    for line, width in ((before, 8), (after, 5)):
        weights = width * 27 + 2 * 6 * 9 * width + 4 * (2 * width + 6) + 4 * width
        assert line.endswith(f"[batch, 8, 8, {width}], {weights} weights")
    assert float(difference.split()[-1]) < 1e-4


def test_pruning_live_channels_changes_the_results():
    network, pruned = EXAMPLE["resnet_block"](), EXAMPLE["resnet_block"]()
    nw.prune_channels(pruned, "residual", [1, 4, 5, 6, 7])
    images = {"image": np.ones((1, 8, 8, 3))}
    before, after = (nw.compile(each, backends=["CpuRef"]).run(images)["scores"] for each in (network, pruned))
    assert np.abs(before - after).max() > 0.1
