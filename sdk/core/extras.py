"""Words the remedy for a missing optional dependency."""


def how_to_install(extra: str) -> str:
    """The remedy for a missing extra. Netwright is not on PyPI, so the command names its folder."""
    return f'install the `{extra}` extra with `pip install ".[{extra}]"` in your clone of Netwright'
