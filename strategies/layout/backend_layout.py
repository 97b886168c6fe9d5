"""Takes a backend's layers to the layout that it wants, and keeps track of the user's tensors on the way."""

from collections.abc import Callable, Sequence

from netwright import layers as L
from netwright.core import Applied, DataLayout, IRule, Layer, Patch, apply_patch
from netwright.core.graph.editor import editor_of
from netwright.core.rewriting.rewriter import Rewriter
from netwright.core.types.layout import other_layout
from netwright.strategies.layout.propagation import layout_rules, rule_names, shuffle_in_any_layout

CHANNELS_LAST = "@NHWC"
"""After a tensor's name, this names the same values with axis 1 moved to the end."""


def use_layout(layout: DataLayout, layers: Sequence[Layer], refusal: Callable[[Layer], str | None]) -> None:
    """Convert `layers` to `layout` in place, as far as `refusal` accepts the results. Other layers are left alone."""
    foreign = set(layers[0].network.layers).difference(layers)
    rules = layout_rules(layout, lambda layer: layer not in foreign)
    using, raising, sinking = rule_names(layout)
    changing = [layer for layer in layers if getattr(layer.descriptor, "layout", None) is other_layout(layout)]
    least_rank = min(
        [4, *(layer.source().info.rank for layer in changing if isinstance(layer.descriptor, L.WindowDescriptor))]
    )
    if changing:
        rules.append(shuffle_in_any_layout)
    else:
        rules = [each for each in rules if each.name == "cancel_transposes"]

    def apply(patch: Patch, rule: IRule, at: Layer) -> Applied | str:
        if foreign.intersection(patch.replaced):
            return "another backend runs it"
        if rule.name == raising and len(patch.replaced) > 1:
            return "that saves nothing, and hides a tensor from debugging"
        if rule.name == sinking and all(tensor.info.rank < least_rank for tensor in patch.taps):
            return "the transposes of sequences are the model's own"
        if reason := next(filter(None, (refusal(layer) for layer in patch.new_layers if layer.computes)), None):
            return reason
        names = [tensor.name for tensor in patch.replacements]
        applied = apply_patch(patch, rule.name)
        if isinstance(applied, Applied) and rule.name in (using, sinking):
            _name_counterparts(applied, names)
        return applied

    Rewriter(rules, apply).run(layers)


def _name_counterparts(applied: Applied, names: Sequence[str]) -> None:
    """Name the channels-last form of each of the user's tensors. Its name went to a transpose, which may yet cancel."""
    for layer in applied.added:
        if isinstance(descriptor := layer.descriptor, L.TransposeDescriptor) and layer.output.name in names:
            source, rank = layer.source(), len(descriptor.permutation)
            if source.layer in applied.added and descriptor.permutation == (0, rank - 1, *range(1, rank - 1)):
                source.name = editor_of(layer.network).tensors.unique(layer.output.name + CHANNELS_LAST)
