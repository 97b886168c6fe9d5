"""Checks a backend against CpuRef's results."""

from netwright import api
from netwright.core import Array, BackendId, INetwork, UnsupportedError, require
from netwright.testing.cases import Case
from netwright.testing.results import assert_same_results


def check_backend(backend: str, case: Case) -> str | None:
    """Assert that a backend gives CpuRef's results on a case with no fallback, or else return why it declines.

    Either way the case is also run as users would run it: optimized, with symbolic sizes and CpuRef as the fallback.

    Args:
        backend: A registered backend's id.
        case: One of `layer_cases()`, or your own.
    """
    require(isinstance(case, Case), f"`check_backend` takes a Case, such as one of `layer_cases()`, not {case!r:.80}")
    network = case.network()
    expected = list(api.compile(network, [BackendId.CpuRef], optimize=False).run(case.feeds).values())
    try:
        _compare(case, network, [backend], expected, optimize=False)
        refusal = None
    except UnsupportedError as error:
        refusal = str(error)
    _compare(
        case,
        case.network(symbolic=True) if case.symbolic else network,
        [backend, BackendId.CpuRef],
        expected,
        optimize=True,
    )
    return refusal


def _compare(case: Case, network: INetwork, backends: list[str], expected: list[Array], optimize: bool) -> None:
    results = list(api.compile(network, backends, optimize=optimize).run(case.feeds).values())
    try:
        if (types := [each.dtype.name for each in results]) != (wanted := [each.dtype.name for each in expected]):
            raise AssertionError(f"the results have the types {types}, but {wanted} were expected")
        assert_same_results(results, expected, case.tolerance)
    except AssertionError as error:
        how = "optimized and with fallback" if optimize else "alone"
        raise AssertionError(
            f"{backends[0]}, {how}, differs from CpuRef on the case {case.name!r}: {error}\n{network}"
        ) from None
