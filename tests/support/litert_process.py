"""LiteRT in a process of its own, since a kernel aborts on what it does not take."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def run_file(path, feeds, kernels="AUTO"):
    """The outputs for these inputs. `kernels` names an `OpResolverType`; the default uses XNNPACK."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType[kernels], num_threads=1)
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    for index, array in zip(inputs, feeds, strict=True):
        interpreter.resize_tensor_input(index, array.shape, strict=True)
    interpreter.allocate_tensors()
    for index, array in zip(inputs, feeds, strict=True):
        if array.size:
            interpreter.set_tensor(index, array)
    interpreter.invoke()
    # LiteRT hands out no tensor that has no memory.
    return [
        interpreter.get_tensor(detail["index"]) if detail["shape"].all() else np.empty(detail["shape"], detail["dtype"])
        for detail in interpreter.get_output_details()
    ]


class LiteRtProcess:
    def __init__(self):
        self._pool = None

    def run(self, *arguments):
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pool.submit(run_file, *arguments).result()
        except BrokenProcessPool:
            self.close()
            raise RuntimeError("LiteRT crashed") from None

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None
