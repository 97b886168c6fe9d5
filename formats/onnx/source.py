"""What all the graphs of one file share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from netwright.core import FileError, NetwrightError, UnsupportedError, ValidationError
from netwright.formats.onnx.tensors import TensorReader

# What NumPy, onnx and our own checks raise when a file's numbers make no sense.
_SYMPTOMS = (
    NetwrightError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    OSError,
    MemoryError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)


class Source:
    def __init__(self, path: Path, model: onnx.ModelProto) -> None:
        self.path = path
        self.tensors = TensorReader(path)
        self.functions = {(domain_of(each.domain), each.name, each.overload): each for each in model.functions}

    def invalid(self, part: str, cause: object) -> FileError:
        return FileError(f"{self.path}: {part}: {cause}; repair the file, or export the model again")

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        """Report whatever goes wrong inside as a fault in this part of the file."""
        try:
            yield
        except (FileError, UnsupportedError):
            raise
        except ValidationError as error:
            raise self.invalid(part, "; ".join(fault.cause for fault in error.faults)) from error
        except _SYMPTOMS as error:
            raise self.invalid(part, error) from error


def domain_of(name: str) -> str:
    """The standard domain has two spellings; ours is the empty one."""
    return "" if name == "ai.onnx" else name


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}
