"""Layers as simpler layers, for any format that lacks them. Each module registers its own."""
