"""Matrix products."""

from netwright.core import (
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    dims,
    layer_type,
)
from netwright.layers.building import apply, builder
from netwright.layers.checks import require_numeric, require_rank
from netwright.layers.results import RequantizingDescriptor

__all__ = ["FullyConnectedDescriptor", "fully_connected"]


@layer_type("FullyConnected")
class FullyConnectedDescriptor(RequantizingDescriptor):
    """`input @ weights.T + bias` over the last axis. Weights are [out features, in features]."""

    def infer(self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        require_numeric("input", input)
        require_rank("weights", weights, 2, "[out features, in features]")
        if not input.rank or dims.differ(input.shape[-1], weights.shape[1]):
            raise InvalidArgumentError(
                f"the weights {weights} take {weights.shape[1]} features, which must be the last axis of the "
                f"input {input}; weights are [out features, in features], and an image needs `flatten` first",
            )
        return self.weighted_result((*input.shape[:-1], weights.shape[0]), input, weights, bias, channel_axis=0)


@builder
def fully_connected(
    input: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """[..., I] to [..., O], with weights [O, I] and bias [O]."""
    return apply(FullyConnectedDescriptor(requantize=requantize), input, weights, bias, name=name)
