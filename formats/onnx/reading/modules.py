"""Finds the module that a node comes from, as a scope."""

import re

from onnx import NodeProto

from netwright.formats.onnx.metadata import text_of

_NAME_SCOPES = re.compile(r"\[(?:'[^'\\]*', )*?(?:'([^'\\]*)', )?'[^'\\]*'\]")
"""Matches "['', 'layer1', 'layer1.0', 'relu']": the path of each module around the node, and then its own name."""
_NAMESPACE = re.compile(r"(?:: [^/]*/)(?:([^/:]*): [^/]*/)*[^/]*")
"""Matches ": Net/layer1: Sequential/layer1.0: Block/relu: aten.relu", which has the same with each one's class."""


def stated_scope(proto: NodeProto) -> str | None:
    """Return the scope that a node's metadata gives: our writer's, or that of PyTorch's dynamo exporter."""
    entries = {entry.key: text_of(entry.value) for entry in proto.metadata_props}
    if "scope" in entries:
        return entries["scope"]
    for key, pattern in (("pkg.torch.onnx.name_scopes", _NAME_SCOPES), ("namespace", _NAMESPACE)):
        if match := pattern.fullmatch(entries.get(key, "")):
            return (match[1] or "").replace(".", "/")
    return None
