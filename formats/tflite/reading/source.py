"""Opens a TFLite file, and holds what all its subgraphs share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from netwright.core import ConstTensor, FileError, NetwrightError, UnsupportedError
from netwright.core.files import ModelFile, reading
from netwright.core.types.storage import file_bytes
from netwright.formats.common.errors import SYMPTOMS, reading_part
from netwright.formats.common.limits import check_calls
from netwright.formats.tflite.annotations import LayerMetadata
from netwright.formats.tflite.schema import File, Tensor
from netwright.formats.tflite.signatures import subgraphs_of
from netwright.formats.tflite.tensors import constant_of, info_of, unsupported_feature

_IDENTIFIER = b"TFL3"
_CALLERS = ("CALL_ONCE", "STABLEHLO_COMPOSITE", "IF", "WHILE")


class Source:
    """The file that is being read: its path, its tables and the constants read so far."""

    def __init__(self, path: ModelFile) -> None:
        self.path = path
        remedy = "download or convert it again"
        with reading(path):
            content = file_bytes(path).data
        if content[4:8] != _IDENTIFIER:
            raise FileError(f"{path}: is not a TFLite model, as it lacks the mark TFL3; {remedy}")
        try:
            self.file = File(content)
        except (*SYMPTOMS, AttributeError) as error:
            cause = error if isinstance(error, NetwrightError) else "a table points outside it"
            raise FileError(f"{path}: is cut short or damaged: {cause}; {remedy}") from error
        self.layer_metadata = LayerMetadata(self.file)
        self._unpacked: dict[object, ConstTensor] = {}

    def constant(self, tensor: Tensor) -> ConstTensor:
        """Read a constant.

        Tensors that share a buffer share their memory, even if they have to be unpacked or aligned.
        """
        if tensor.is_external:
            cause = f"the data of the tensor {tensor.name!r} is in an external buffer, which Netwright does not read"
            raise UnsupportedError(f"{self.path}: {cause}; convert the model with its weights inside")
        if unsupported_feature(tensor) or not tensor.data.size:
            return constant_of(tensor)
        key = tensor if tensor.sparsity else (tensor.data.ctypes.data, tensor.data.size, tensor.type, tensor.shape)
        if key not in self._unpacked:
            self._unpacked[key] = constant_of(tensor)
            return self._unpacked[key]
        return ConstTensor(self._unpacked[key].array, info_of(tensor).quantization)

    def check_calls(self, entry_points: Sequence[int]) -> None:
        """Refuse subgraphs whose calls recur, nest too deeply or multiply into too many operators."""

        def parts_of(index: int | None) -> tuple[int, Sequence[int]]:
            if index is None:
                return 0, entry_points
            operators = self.file.subgraph(index).operators
            calls = (each for each in operators if each.name in _CALLERS)
            return len(operators), [called for each in calls for called in subgraphs_of(each)]

        check_calls(entry_points[0] if len(entry_points) == 1 else None, parts_of, "subgraph {}".format)

    def reading(self, part: str) -> AbstractContextManager[None]:
        """Return `reading_part` for a part of this file."""
        return reading_part(self.path, part)
