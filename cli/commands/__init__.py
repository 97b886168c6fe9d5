"""The subcommands of `netwright`."""
