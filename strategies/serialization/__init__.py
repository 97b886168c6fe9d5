"""The `.nw` file format, which docs/formats.md specifies."""
