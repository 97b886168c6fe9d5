"""Draws networks as DOT, SVG or an HTML page.

`picture` decides what is shown and `colors` how it is coloured. `levels` sorts the arrows into scopes. `dot`, `svg` and
`page` write that out.
"""
