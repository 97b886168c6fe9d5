"""Holds what several backends share: formulas, fusion, the cache of constants, and sizes worked out before a run."""
