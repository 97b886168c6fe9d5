"""Holds the decompositions that only the TFLite writer uses. Every module here is found and imported."""
