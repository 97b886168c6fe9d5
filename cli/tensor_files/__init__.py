"""A model's inputs and outputs as files: NumPy's, images, and numbers in text."""

from netwright.cli.tensor_files.inputs import read_inputs
from netwright.cli.tensor_files.outputs import check_holds, write_outputs
from netwright.cli.tensor_files.values import Preparation, real_values

__all__ = ["Preparation", "check_holds", "read_inputs", "real_values", "write_outputs"]
