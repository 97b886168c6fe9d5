"""Holds the subcommands of `netwright`. Each is a function, whose docstring is its help."""
