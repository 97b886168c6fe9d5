"""The parts of the .armnn writer."""
