"""From an ONNX file to its first result, in fresh processes: time and peak memory beside ONNX Runtime's."""

import argparse
import os
import resource
import tempfile
from pathlib import Path

from measuring import finish, in_fresh_process, timed

MOST_COLD_SECONDS = 5
MOST_WARM_RATIO = 2
MOST_MEMORY_RATIO = 1.5


def write_resnet(path):
    import onnx
    from resnet import as_onnx, resnet50

    onnx.save(as_onnx(resnet50()), path)


def write_inputs(path, inputs):
    import numpy as np

    import netwright as nw
    from netwright.strategies.sample_inputs import seeded_inputs

    np.savez(inputs, **seeded_inputs(nw.load(path), 0))


def netwright():
    import netwright as nw

    return lambda path, feeds: list(nw.compile(nw.load(path), threads=1).run(feeds).values())


def onnxruntime():
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return lambda path, feeds: ort.InferenceSession(path, options).run(None, feeds)


def first_result(runtime, path, inputs):
    """Seconds, peak memory in the system's unit, and the sum of the outputs' magnitudes."""
    import numpy as np

    seconds, results = timed(runtime(), path, dict(np.load(inputs)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak, sum(float(np.abs(result).sum()) for result in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="an ONNX file; by default a ResNet-50 with seeded weights")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    runs = {"onnxruntime": [], "cold": [], "warm": []}
    with tempfile.TemporaryDirectory() as folder:
        path, inputs = arguments.model or str(Path(folder, "resnet50.onnx")), Path(folder, "inputs.npz")
        if not arguments.model:
            in_fresh_process(write_resnet, path)
        in_fresh_process(write_inputs, path, inputs)
        for repeat in range(arguments.repeats):
            os.environ["NETWRIGHT_CACHE_DIR"] = str(Path(folder, f"cache{repeat}"))
            for name, runtime in zip(runs, (onnxruntime, netwright, netwright), strict=True):
                runs[name].append(in_fresh_process(first_result, runtime, path, inputs))

    misses = []
    their_seconds, their_peak, their_total = min(runs.pop("onnxruntime"))
    print(f"ONNX Runtime takes {their_seconds:.2f} s\n{'start':6}{'seconds':>9}{'time ratio':>12}{'memory ratio':>14}")
    for name, most_seconds in (("cold", MOST_COLD_SECONDS), ("warm", MOST_WARM_RATIO * their_seconds)):
        seconds, peak, total = min(runs[name])
        print(f"{name:6}{seconds:9.2f}{seconds / their_seconds:12.2f}{peak / their_peak:14.2f}")
        if seconds > most_seconds:
            misses.append(f"a {name} start takes {seconds:.2f} s, over {most_seconds:.2f}")
        if peak > MOST_MEMORY_RATIO * their_peak:
            misses.append(f"a {name} start takes {peak / their_peak:.2f} times the memory, over {MOST_MEMORY_RATIO}")
        if not abs(total - their_total) <= 0.01 * their_total:
            misses.append(f"the outputs of a {name} start differ from ONNX Runtime's")
    finish(misses)


if __name__ == "__main__":
    main()
