"""Runs a written file in its format's own runtime, at that runtime's default settings."""

import importlib
import importlib.metadata
import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import attrs

from netwright.core import Array, UnsupportedError

Arrays = Mapping[str, Array]
Runs = Sequence[Sequence[Array]]
"""The outputs of successive runs."""
Run = Callable[[Arrays], Sequence[Array]]
"""From inputs by name, in the file's order, to the outputs in order."""


def repeated(run: Run, inputs: Arrays, state: Arrays, count: int) -> Runs:
    """Run `count` times, and return the outputs of each run.

    `state` starts the last inputs, which the last outputs then feed.
    """
    runs = []
    for _ in range(count):
        results = run({**inputs, **state})
        own = len(results) - len(state)
        state = dict(zip(state, results[own:], strict=True))
        runs.append(results[:own])
    return runs


@attrs.frozen
class Runtime:
    """Another project's runtime: its name, its package on PyPI, and a function that opens a file in it."""

    name: str
    package: str
    open: Callable[[Path], Run]

    def version(self) -> str | None:
        """Return the installed version, or None if it is not installed."""
        try:
            return importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:
            return None

    def results(self, path: Path, inputs: Arrays, state: Arrays, count: int) -> Runs:
        """Run a file as `repeated` does.

        That happens in a process of its own, since a runtime may abort on a file that it does not like.
        """
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                return pool.submit(self._run_here, path, inputs, state, count).result()
            except BrokenProcessPool:
                raise UnsupportedError(f"{self.name} crashes on it") from None

    def _run_here(self, path: Path, inputs: Arrays, state: Arrays, count: int) -> Runs:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # both log to it, and say the same in their exceptions
        try:
            return repeated(self.open(path), inputs, state, count)
        except Exception as error:  # ONNX Runtime's have no common base
            raise UnsupportedError(f"{self.name} cannot run it: {str(error).strip()}") from None


def _open_onnx(path: Path) -> Run:
    session = importlib.import_module("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(inputs))


def _open_tflite(path: Path) -> Run:
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(str(path))

    def run(inputs: Arrays) -> list[Array]:
        pairs = list(zip(interpreter.get_input_details(), inputs.values(), strict=True))
        for details, array in pairs:
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for details, array in pairs:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

    return run


RUNTIMES = {
    ".onnx": Runtime("ONNX Runtime", "onnxruntime", _open_onnx),
    ".tflite": Runtime("LiteRT", "ai-edge-litert", _open_tflite),
}
