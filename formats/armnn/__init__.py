"""Arm NN's own file format."""
