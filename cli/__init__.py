"""The `netwright` command."""
