"""What all the graphs of one file share."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import onnx

from netwright.formats.converting import blaming
from netwright.formats.onnx.tensors import TensorReader

_SYMPTOMS = (OSError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


class Source:
    def __init__(self, path: Path, model: onnx.ModelProto) -> None:
        self.path = path
        self.tensors = TensorReader(path)
        self.functions = {(domain_of(each.domain), each.name, each.overload): each for each in model.functions}

    def blaming(self, part: str) -> AbstractContextManager[None]:
        return blaming(self.path, part, *_SYMPTOMS)


def domain_of(name: str) -> str:
    """The standard domain has two spellings; ours is the empty one."""
    return "" if name == "ai.onnx" else name


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}
