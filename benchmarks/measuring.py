"""The clock and the verdict that the benchmarks share."""

import gc
import multiprocessing
import sys
import time


def timed(function, *args, **kwargs):
    """The CPU seconds of one call, and its result. The garbage collector stays on, as it is for users."""
    gc.collect()
    start = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - start, result


def fastest(repeats, function, *args, **kwargs):
    """The least CPU seconds of several calls, since disturbances only ever add time."""
    return min(timed(function, *args, **kwargs)[0] for _ in range(repeats))


def in_fresh_process(function, *arguments):
    """Call a function in a new process. Its peak memory starts at this one's, which should import nothing large."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def finish(misses):
    if misses:
        sys.exit("\n".join(f"missed: {miss}" for miss in misses))
    print("every target is met")
