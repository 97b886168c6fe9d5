import sys

import pytest
from hypothesis import HealthCheck, settings

import netwright as nw

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def our_code_never_tests_a_slot():
    """`if slot:` raises only for boolean tensors, so a test on floats would let it through."""
    usual = nw.OutputSlot.__bool__

    def strict(slot):
        assert not sys._getframe(1).f_globals["__name__"].startswith("netwright."), "compare the slot with None"
        return usual(slot)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nw.OutputSlot, "__bool__", strict)
        yield
