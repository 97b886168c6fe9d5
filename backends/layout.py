"""Taking a backend's layers to channels-last, by the general rules, and keeping track of the user's tensors."""

from collections.abc import Callable, Sequence

from netwright import layers as L
from netwright.backends.naming import CHANNELS_LAST
from netwright.core import Applied, IRule, Layer, Patch, apply_patch
from netwright.core.rewriting import Rewriter
from netwright.layers.transposing import layout_rules, shuffle_in_any_layout

Refusal = Callable[[Layer], str | None]


def use_channels_last(layers: Sequence[Layer], foreign: set[Layer], refusal: Refusal) -> None:
    """Layers change only into ones that the backend runs."""
    rules = layout_rules(L.DataLayout.NHWC, lambda layer: layer not in foreign)
    if any(getattr(layer.descriptor, "layout", None) is L.DataLayout.NCHW for layer in layers):
        rules.append(shuffle_in_any_layout)
    else:
        rules = [each for each in rules if each.name == "cancel_transposes"]

    def apply(patch: Patch, rule: IRule, at: Layer) -> Applied | str:
        if foreign.intersection(patch.replaced):
            return "another backend runs it"
        if rule.name == "raise_nhwc" and len(patch.replaced) > 1:
            return "that saves nothing, and hides a tensor from debugging"
        if rule.name == "spread_nhwc" and all(tensor.info.rank < 4 for tensor in patch.taps):
            return "the transposes of sequences are the model's own"
        if reason := next(filter(None, (refusal(layer) for layer in patch.new_layers if layer.computes)), None):
            return reason
        names = [tensor.name for tensor in patch.replacements]
        applied = apply_patch(patch, rule.name)
        if isinstance(applied, Applied) and rule.name in ("use_nhwc", "spread_nhwc"):
            _name_counterparts(applied, names)
        return applied

    Rewriter(rules, apply).run(layers)


def _name_counterparts(applied: Applied, names: Sequence[str]) -> None:
    """The user's names have gone to the transposes back, which may yet cancel."""
    for layer in applied.added:
        if isinstance(descriptor := layer.descriptor, L.TransposeDescriptor) and layer.output.name in names:
            source, rank = layer.source(), len(descriptor.permutation)
            if source.layer in applied.added and descriptor.permutation == (0, rank - 1, *range(1, rank - 1)):
                source.name = layer.network._editor.tensors.unique(layer.output.name + CHANNELS_LAST)
