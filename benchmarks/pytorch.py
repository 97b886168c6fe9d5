"""GpuAcc and GpuFsa beside PyTorch's eager mode, on torchvision's models with seeded weights.

Each run goes from an array on the host to an array on the host. PyTorch has cuDNN choose its fastest kernels, and is
timed in true float32 and with TF32, which it allows in convolutions by default. Errors are against its float64.
"""

import argparse
import copy
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
from measuring import finish
from peers import turn

import netwright as nw
from netwright.cli.printing import section

BACKENDS = ["GpuAcc", "GpuFsa"]
BASELINE = "PyTorch, float32"
TOLERANCE = 1e-4  # of the result's norm; TF32 is not held to it


def seeded(name):
    """With the statistics of a batch, or the activations would vanish or grow with depth."""
    torch.manual_seed(0)
    module = torchvision.models.get_model(name)
    for each in module.modules():
        if isinstance(each, torch.nn.BatchNorm2d):
            each.momentum = 1.0
    module(torch.randn(4, 3, 224, 224))
    return module.eval()


def exported(module, images):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "model.onnx"
        torch.onnx.export(module, (torch.from_numpy(images),), path, input_names=["images"], dynamo=False)
        return nw.load(path)


def eager(module, images, device, dtype=torch.float32, tf32=False):
    module = copy.deepcopy(module).to(device, dtype)

    def run():
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        return module(torch.from_numpy(images).to(device, dtype)).cpu().numpy()

    return run


def ours(network, images, backend, device):
    model = nw.compile(network, [backend], device=device)
    return lambda: next(iter(model.run({"images": images}).values()))


def misses_of(name, batch, options):
    module, images = seeded(name), np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    network, title = exported(module, images), f"{name}, batch {batch}"
    runs = {backend: ours(network, images, backend, options.device) for backend in BACKENDS}
    runs[BASELINE] = eager(module, images, options.torch_device)
    runs["PyTorch, TF32"] = eager(module, images, options.torch_device, tf32=True)
    expected, errors, firsts = eager(module, images, options.torch_device, torch.float64)(), {}, {}
    for label, run in runs.items():
        start = time.perf_counter()
        errors[label] = np.linalg.norm(run() - expected) / np.linalg.norm(expected)
        firsts[label] = time.perf_counter() - start
    turns = np.transpose([list(map(turn, runs.values())) for _ in range(options.rounds)])
    rows = [["runtime", "ms", "least", "most", f"/ {BASELINE}", "error", "first run"]]
    for label, seconds in zip(runs, turns, strict=True):
        ratio = np.median(seconds / turns[len(BACKENDS)])
        times = [f"{each(seconds) * 1e3:.2f}" for each in (np.median, min, max)]
        rows.append([label, *times, f"{ratio:.2f}", f"{errors[label]:.0e}", f"{firsts[label]:.1f} s"])
        if label in BACKENDS and not errors[label] <= TOLERANCE:
            yield f"{title} has an error of {errors[label]:.0e} on {label}"
        if label == "GpuFsa" and ratio > options.at_most:
            yield f"{title} takes {ratio:.2f} of PyTorch's time on {label}"
    section(title, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["resnet18", "resnet50", "mobilenet_v2"], help="torchvision's names"
    )
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--device", help="a number from `netwright backends`, or a part of a name")
    parser.add_argument("--torch-device", default="cuda", help="the same device, as PyTorch names it")
    parser.add_argument("--rounds", type=int, default=9, help="the turns that each runtime gets")
    parser.add_argument("--at-most", type=float, default=1.0, help="the target for GpuFsa / PyTorch in float32")
    options = parser.parse_args()
    if min(options.rounds, *options.batches) < 1:
        parser.error("--rounds and --batches are at least 1")
    torch.backends.cudnn.benchmark = True
    try:
        from netwright.backends.opencl import ClWorkloadFactory

        print(f"{ClWorkloadFactory(nw.BackendOptions(device=options.device)).device}, PyTorch {torch.__version__}")
        with torch.no_grad():
            cases = [(name, batch) for name in options.models for batch in options.batches]
            finish([miss for case in cases for miss in misses_of(*case, options)])
    except nw.NetwrightError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
