"""Draws networks as DOT, SVG or an HTML page.

`picture` decides what is shown and `colors` how it is coloured. `dot`, `svg` and `page` write that out.
"""
