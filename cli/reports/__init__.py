"""Holds what the subcommands report. A report's fields are the keys of `--json`, and its text is made from them."""
