"""Holds what all the graphs of one ONNX file share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager

import onnx

from netwright.core import Array
from netwright.core.files import ModelFile
from netwright.core.limits import reserve
from netwright.formats.common.errors import reading_part
from netwright.formats.common.limits import check_calls
from netwright.formats.common.memory import ParsedModel
from netwright.formats.onnx.metadata import text_of
from netwright.formats.onnx.reading.ordering import subgraphs
from netwright.formats.onnx.tensors import TensorReader

_SYMPTOMS = (OSError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
_FunctionKey = tuple[str, str, str]


class Source:
    """The file that is being read: its path, its functions and a reader of its tensors."""

    def __init__(self, path: ModelFile, model: onnx.ModelProto, payloads: Mapping[bytes, Array]) -> None:
        self.path = path
        self.keeps_weights = isinstance(path, ParsedModel) and path.keeps_weights
        self.tensors = TensorReader(path, payloads)
        self.functions = {(domain_of(each.domain), each.name, each.overload): each for each in model.functions}
        self._called: set[_FunctionKey] = set()

    def check_calls(self, graph: onnx.GraphProto) -> None:
        """Refuse functions that recur, nest too deeply or multiply into too many nodes."""

        def parts_of(key: _FunctionKey | None) -> tuple[int, list[_FunctionKey | None]]:
            keys = list(map(_key_of, _with_inner_nodes(self.functions[key].node if key else graph.node)))
            return len(keys), [each for each in keys if each in self.functions]

        check_calls(None, parts_of, lambda key: f"the function {key and key[1]!r}")

    def count_call(self, node: onnx.NodeProto) -> None:
        """Count a call against the limits. Each after the first copies the function, with any constants in it."""
        if (key := _key_of(node)) in self._called:
            reserve(self.functions[key].ByteSize(), "a copy of a function for each call")
        self._called.add(key)

    def reading(self, part: str) -> AbstractContextManager[None]:
        """Return `reading_part` for a part of this file."""
        return reading_part(self.path, part, *_SYMPTOMS)


def _key_of(node: onnx.NodeProto) -> _FunctionKey:
    return domain_of(node.domain), node.op_type, node.overload


def _with_inner_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _with_inner_nodes(graph.node)


def domain_of(name: str) -> str:
    """Normalize the name of a domain. The standard domain has two spellings; ours is the empty one."""
    return "" if name == "ai.onnx" else text_of(name)


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Map each imported domain to the version of its opset."""
    return {domain_of(entry.domain): entry.version for entry in imports}
