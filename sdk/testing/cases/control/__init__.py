"""The cases for branches, loops and state."""
