"""Load seeded mutations of generated files, each under 2 GB of address space and 10 s.

    python benchmarks/fuzzing.py [--count 20000] [--seed 0] [--folder DIR] [.nw .onnx .tflite .armnn]

A file must give a valid network, or a NetwrightError that names it. It needs Linux, and the `dev` extra.
"""

import argparse
import collections
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

from measuring import finish

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import fuzzing

MEMORY, SECONDS = 2 * 10**9, 10


def load_each(pipe, seeds, path, seed, numbers):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for number in numbers:
        path.unlink(missing_ok=True)  # an earlier network may still map it
        path.write_bytes(fuzzing.mutation(seeds, path.suffix, seed, number))
        start = time.process_time()
        pipe.send((fuzzing.verdict(path), time.process_time() - start))


def verdicts(seeds, path, seed, count):
    """One process loads the files in turn, and another takes over if it hangs or dies."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < count:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=load_each, args=(sender, seeds, path, seed, range(done, count)), daemon=True)
        worker.start()
        sender.close()
        while done < count:
            done += 1
            if not receiver.poll(SECONDS):
                yield f"it took over {SECONDS} s", SECONDS
                break
            try:
                yield receiver.recv()
            except EOFError:
                worker.join()
                yield f"the process ended with status {worker.exitcode}", 0
                break
        worker.kill()
        worker.join()


def fuzz(folder, suffix, seed, count):
    """The failures. Their files are kept, in `folder / "failed"`."""
    if not any(folder.glob(f"*{suffix}")):
        fuzzing.write_seeds(folder, suffix)
    seeds, path = fuzzing.seeds_in(folder, suffix), folder / f"mutated{suffix}"
    counts, failures, slowest = collections.Counter(), [], 0
    for number, (verdict, seconds) in enumerate(verdicts(seeds, path, seed, count)):
        counts[verdict] += 1
        slowest = max(slowest, seconds)
        if verdict not in ("loaded", "refused"):
            (kept := folder / "failed" / f"{seed}_{number}{suffix}").parent.mkdir(exist_ok=True)
            kept.write_bytes(fuzzing.mutation(seeds, suffix, seed, number))
            failures.append(kept.name)
            print(f"  {kept.name}: {verdict}", flush=True)
    path.unlink(missing_ok=True)
    print(
        f"{suffix:8}{count} mutations of {len(set(seeds))} files: {counts['loaded']} loaded, {counts['refused']} "
        f"refused, {len(failures)} failed; the slowest took {slowest:.2f} CPU seconds",
        flush=True,
    )
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suffixes", nargs="*", default=fuzzing.SUFFIXES)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="keep the generated files and those that fail here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        finish([name for suffix in options.suffixes for name in fuzz(folder, suffix, options.seed, options.count)])


if __name__ == "__main__":
    main()
