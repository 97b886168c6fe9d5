"""Declares Random, which draws noise for generative models."""

from enum import auto

from netwright.core import BaseDescriptor, Choice, DataType, Operand, OutputSlot, TensorInfo, Trait, layer_type, require
from netwright.layers.builders import apply, builder

__all__ = ["Distribution", "RandomDescriptor", "random_like"]


class Distribution(Choice):
    """What a Random layer draws from."""

    NORMAL = auto()
    """Mean 0 and deviation 1."""
    UNIFORM = auto()
    """From 0 up to 1."""


@layer_type("Random")
class RandomDescriptor(BaseDescriptor):
    """New values in every run, in the shape of the input. A `seed` repeats them from one `compile` to the next."""

    traits = Trait.STATEFUL

    distribution: Distribution
    data_type: DataType = DataType.FLOAT32
    seed: int | None = None
    """None draws other values after each `compile`."""

    def infer(self, input: TensorInfo) -> TensorInfo:
        require(self.data_type.is_float, f"random values are floating-point, not {self.data_type}; cast them after")
        require(self.seed is None or self.seed >= 0, "the seed must not be negative")
        return TensorInfo(input.shape, self.data_type)


@builder
def random_like(
    input: Operand,
    distribution: Distribution | str = Distribution.NORMAL,
    *,
    data_type: DataType | str = DataType.FLOAT32,
    seed: int | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Draw new random values in every run, in the shape of a tensor.

    Args:
        input: The tensor whose shape is taken. Its values are not read.
        distribution: "normal", with mean 0 and deviation 1, or "uniform", from 0 up to 1.
        data_type: A floating-point type.
        seed: A number from 0 up, with which each compiled model draws the same series. By default each differs.
    """
    descriptor = RandomDescriptor(distribution=Distribution(distribution), data_type=DataType.of(data_type), seed=seed)
    return apply(descriptor, input, name=name)
