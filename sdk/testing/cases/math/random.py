"""Defines the cases for random values, which are checked by their moments."""

from collections.abc import Iterator

from netwright.core import OutputSlot
from netwright.layers import random_like, reduce_mean
from netwright.testing.cases.case import Case, normal
from netwright.testing.cases.definitions import gives


def _moments(noise: OutputSlot) -> tuple[OutputSlot, OutputSlot]:
    return reduce_mean(noise + 1), reduce_mean(noise * noise)


def cases() -> Iterator[Case]:
    like = [normal(200, 200)]
    yield Case("random_normal", like, lambda x: _moments(random_like(x, seed=1)), gives(1, 1), tolerance=0.03)
    yield Case(
        "random_uniform",
        like,
        lambda x: _moments(random_like(x, "uniform", data_type="float64", seed=2)),
        gives(1.5, 1 / 3),
        tolerance=0.03,
    )
