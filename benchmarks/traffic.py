"""A stream of requests whose shapes differ: time and peak memory, divided by ONNX Runtime's.

    traffic.py minilm.onnx --dim batch_size=1:4 --dim sequence_length=5:96
    traffic.py decoder.onnx --dim new=1 --dim past=32:80 --dim total=past+new

By default, a ResNet-50 with seeded weights on sides of 160 to 320. Each runtime gets one request to warm up. The rest
count, with whatever planning or compiling they cause, and the code cache is off.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

from measuring import finish, in_fresh_process

MOST_TIME_RATIO = 1.0
MOST_MEMORY_RATIO = 1.5
TOLERANCE = 5e-3  # as a share of the first output's largest value


def write_resnet(path):
    import onnx
    from resnet import as_onnx, resnet50

    model = as_onnx(resnet50())
    for axis, name in ((2, "height"), (3, "width")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(model, path)


def write_requests(path, folder, options):
    import numpy as np

    import netwright as nw
    from netwright.strategies.sample_inputs import sample_inputs, sample_shapes

    infos, rng = nw.load(path).input_infos, np.random.default_rng(0)
    for number in range(options.requests + 1):
        sizes = {}
        for name, rule in (each.split("=") for each in options.dim):
            if ":" in rule:
                sizes[name] = int(rng.integers(*map(int, rule.split(":")), endpoint=True))
            else:
                sizes[name] = sum(sizes[term] if term in sizes else int(term) for term in rule.split("+"))
        inputs = sample_inputs(infos, sample_shapes(infos, sizes, {}), number)
        for name, values in (each.split("=") for each in options.value):
            inputs[name][...] = [float(sizes.get(value, value)) for value in values.split(",")]
        np.savez(folder / f"{number:05}.npz", **inputs)


def netwright(path, threads):
    import netwright as nw

    network = nw.load(path)
    model = nw.compile(network, threads=threads)
    network.release_weights()
    return lambda inputs: next(iter(model.run(inputs).values()))


def onnxruntime(path, threads):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads slow our turn
    session = ort.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)[0]


def serve(runtimes, path, folder, threads):
    """Let the runtimes take turns. Returns their mean seconds, whether they agree, and the peak memory in KiB."""
    import numpy as np

    runs, rows, agree = [runtime(path, threads) for runtime in runtimes], [], True
    for file in sorted(folder.glob("*.npz")):
        inputs, row, results = dict(np.load(file)), [], []
        for run in runs:
            start = time.perf_counter()
            results.append(run(inputs))
            row.append(time.perf_counter() - start)
        rows.append(row)
        first, last = results[0], results[-1]
        agree &= first.shape == last.shape and np.allclose(first, last, 0, TOLERANCE * np.abs(last).max(initial=0))
    return np.mean(rows[1:], axis=0).tolist(), bool(agree), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", help="an ONNX file with named sizes")
    parser.add_argument(
        "--dim", action="append", default=[], help="NAME=LOW:HIGH, or a sum of numbers and earlier names"
    )
    parser.add_argument("--value", action="append", default=[], help="INPUT=A,B,...: numbers or names, to fill it with")
    parser.add_argument("--requests", type=int, default=30)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()

    os.environ["NETWRIGHT_CACHE_DIR"] = ""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = options.model or str(folder / "resnet50.onnx")
        if not options.model:
            options.dim = options.dim or ["height=160:320", "width=160:320"]
            in_fresh_process(write_resnet, path)
        in_fresh_process(write_requests, path, folder, options)
        (ours, theirs), agree, _ = in_fresh_process(serve, (netwright, onnxruntime), path, folder, options.threads)
        our_peak, their_peak = (
            in_fresh_process(serve, [runtime], path, folder, options.threads)[2] for runtime in (netwright, onnxruntime)
        )

    print(f"time: {ours / theirs:.2f} of ONNX Runtime's ({ours * 1e3:.3g} ms a request against {theirs * 1e3:.3g})")
    print(f"peak memory: {our_peak / their_peak:.2f} of its ({our_peak >> 10} MiB against {their_peak >> 10})")
    verdicts = {
        f"the time is over {MOST_TIME_RATIO} of ONNX Runtime's": ours > MOST_TIME_RATIO * theirs,
        f"the peak memory is over {MOST_MEMORY_RATIO} of ONNX Runtime's": our_peak > MOST_MEMORY_RATIO * their_peak,
        "the first outputs differ": not agree,
    }
    finish([miss for miss, is_missed in verdicts.items() if is_missed])


if __name__ == "__main__":
    main()
