"""Pictures of networks: DOT, SVG and an HTML page."""
