"""Tells why a rule does not fire."""

from netwright.core.errors import require
from netwright.core.graph.editor import editor_of
from netwright.core.graph.layer import Layer
from netwright.core.rewriting.patch import Patch, declined
from netwright.core.rewriting.rewriter import IRule, checked_proposal


def explain(rule: IRule, layer: Layer) -> str:
    """Tell why `rule` does not fire at `layer`, or that it does. Nothing changes."""
    require(isinstance(rule, IRule) and isinstance(layer, Layer), "`explain` takes a rule and a layer")
    if not isinstance(layer.descriptor, rule.roots):
        kinds = " or ".join(dict.fromkeys(getattr(root, "type_name", root.__name__) for root in rule.roots))
        reason: str | None = f"it starts from the last layer that it replaces, which is a {kinds}"
    else:
        proposal = checked_proposal(rule, layer, editor_of(layer.network).journal)
        reason = declined(proposal) if isinstance(proposal, Patch) else proposal or "it declined without a reason"
    return f"{rule.name!r} does not fire at {layer}: {reason}" if reason else f"{rule.name!r} fires at {layer}"
