"""Opens an `.armnn` file and reads it as a network."""

from netwright.core import FileError, INetwork, NetwrightError
from netwright.core.files import ModelFile, reading
from netwright.formats.armnn.reading.branching import Branching
from netwright.formats.armnn.reading.decoding import MALFORMED, Record, decode
from netwright.formats.armnn.reading.graph import GraphReader
from netwright.formats.armnn.reading.source import Source
from netwright.formats.common.errors import reading_part
from netwright.formats.common.input_shapes import Shapes


def read_armnn(path: ModelFile, shapes: Shapes) -> INetwork:
    """Read the network in a file, with the file's names and binding ids, and its inputs and outputs in id order.

    A variant that layers cannot express becomes a StandIn.
    """
    root = _parse(path)
    with reading_part(path, "the graph"):
        source = Source(path, root)
        return GraphReader(source, Branching(source), INetwork()).read_network(shapes)


def _parse(path: ModelFile) -> Record:
    with reading(path):
        data = path.read_bytes()
    try:
        return decode(data)
    except NetwrightError as error:
        raise FileError(f"{path}: {error}, so it is newer, damaged or not an Arm NN model; check the file") from error
    except MALFORMED as error:
        cause = "is cut short, damaged or not an Arm NN model"
        raise FileError(f"{path}: {cause}; download or serialize it again") from error
