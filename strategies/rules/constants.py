"""Computing ahead of time what does not depend on the inputs."""

from netwright.backends.reference.evaluation import can_evaluate, evaluate, known_value
from netwright.core import ConstTensor, Layer, NetwrightError, Patch, Proposal, rule
from netwright.core.patch import is_stateful

__all__ = ["fold_constants"]

# Folding may enlarge the data by this factor (int8 weights to float32), or up to this size.
_GROWTH_FACTOR = 4
_ALWAYS_FOLDED_BYTES = 1 << 20


@rule()
def fold_constants(layer: Layer) -> Proposal:
    """A layer whose results are known becomes constants."""
    if not layer.computes or not layer.outputs or is_stateful(layer):
        return "it has no results that could be constant"
    results = [tensor for slot in layer.outputs if (tensor := known_value(slot)) is not None]
    if len(results) < len(layer.outputs):
        computed = _computed(layer)
        if isinstance(computed, str):
            return computed
        results = computed
    patch = Patch(layer)
    for slot, result in zip(layer.outputs, results, strict=True):
        patch.replace(slot, result)
    return patch


def _computed(layer: Layer) -> list[ConstTensor] | str:
    sources = layer.sources
    if any(source and source.const_tensor is None for source in sources):
        return "an input is not constant"
    if not can_evaluate(layer):
        return "CpuRef cannot run it ahead of time"
    limit = max(_ALWAYS_FOLDED_BYTES, _GROWTH_FACTOR * sum(source.info.nbytes for source in sources if source))
    if sum(slot.info.nbytes for slot in layer.outputs if slot.info.is_static) > limit:
        return "its results are much larger than its inputs"
    try:
        return evaluate(layer, [source and source.const_tensor for source in sources])
    except NetwrightError as error:
        return f"it fails: {error}"  # in a branch that is never taken, that is no fault


RULES = (fold_constants,)
