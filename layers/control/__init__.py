"""The layers for branches, loops and state."""
