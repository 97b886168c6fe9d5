"""Exports a network as an object file and a C header, for a program without Python."""

from netwright.strategies.export.exporter import Export, Exporter

__all__ = ["Export", "Exporter"]
