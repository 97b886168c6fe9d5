"""The lowest version of each operator that has the types and options in use."""

from netwright.formats.tflite.writing.graph import Operator


def version_of(operator: Operator) -> int:
    return 2 if operator.name == "BROADCAST_TO" else 1
