"""Counts what a network costs, and measures where the time and the memory of a run go."""
