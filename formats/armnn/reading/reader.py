"""Reading an .armnn file."""

from pathlib import Path

from netwright.core import FileError, INetwork, NetwrightError
from netwright.core.files import reading
from netwright.formats.armnn.reading.branching import Branching
from netwright.formats.armnn.reading.decoding import MALFORMED, Record, decode
from netwright.formats.armnn.reading.scope import Scope
from netwright.formats.armnn.reading.source import Source, blaming
from netwright.formats.common.input_shapes import Shapes

__all__ = ["read_armnn"]


def read_armnn(path: Path, shapes: Shapes) -> INetwork:
    """The network in an .armnn file, with the file's names and binding ids, and its inputs and outputs in id order.

    A variant that layers cannot express becomes a StandIn.
    """
    root = _parse(path)
    with blaming(path, "the graph"):
        source = Source(path, root)
        return Scope(source, Branching(source), INetwork()).read_network(shapes)


def _parse(path: Path) -> Record:
    with reading(path):
        data = path.read_bytes()
    try:
        return decode(data)
    except NetwrightError as error:
        raise FileError(f"{path}: {error}, so it is newer, damaged or not an Arm NN model; check the file") from error
    except MALFORMED as error:
        cause = "is cut short, damaged or not an Arm NN model"
        raise FileError(f"{path}: {cause}; download or serialize it again") from error
