"""Reads a model's inputs from files and writes its outputs to them: NumPy's, images, and numbers in text."""

from netwright.cli.tensor_files.folders import read_samples, sample_files
from netwright.cli.tensor_files.images import is_image
from netwright.cli.tensor_files.inputs import read_inputs
from netwright.cli.tensor_files.outputs import check_holds, write_outputs
from netwright.cli.tensor_files.values import Preparation, real_values

__all__ = [
    "Preparation",
    "check_holds",
    "is_image",
    "read_inputs",
    "read_samples",
    "real_values",
    "sample_files",
    "write_outputs",
]
