"""Turns the optimizer's check of each rewrite into assertions."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netwright import api
from netwright.core import DimLike, INetwork, IRule, TensorInfo, VerificationError, explain, require
from netwright.core.errors import bulleted
from netwright.core.graph.traversal import with_bodies
from netwright.strategies import Report

Subject = INetwork | Callable[..., Any]
InputType = TensorInfo | Sequence[DimLike]


def check_rule(rule: IRule, subject: Subject, *types: InputType, inputs: Mapping[str, Any] | None = None) -> INetwork:
    """Assert that a rule fires, and that each of its rewrites was run and kept the results. Returns the new network.

    Args:
        rule: The rule to check.
        subject: A network, or a function that builds one. It is given the inputs x0, x1 and so on, and returns the
            outputs y0, y1 and so on.
        types: For each parameter of that function, a `TensorInfo`, or a shape for float32.
        inputs: The arrays to check on, in place of generated values.

    Example:
        >>> rule = nw.Rule("double", lambda x: x + x, lambda x: x * 2)
        >>> _ = nw.testing.check_rule(rule, lambda x: x + x, (2, 3))
    """
    network, report = _network(rule, subject, types), Report()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*applied unchecked")
            result = api.optimize(network, [rule], verify=True, inputs=inputs, report=report)
    except VerificationError as error:
        raise AssertionError(str(error)) from error
    if not report.rewrites:
        raise AssertionError(bulleted(f"the rule {rule.name!r} did not fire:", _reasons(rule, network)))
    if report.unchecked:
        causes = (f"at {', '.join(each.layers)}: {each.unchecked}" for each in report.unchecked)
        heading = f"the rule {rule.name!r} could not be checked; pass `inputs` on which CpuRef runs these layers:"
        raise AssertionError(bulleted(heading, causes))
    return result


def check_declines(rule: IRule, subject: Subject, *types: InputType, because: str = "") -> None:
    """Assert that a rule fires nowhere.

    Args:
        rule: The rule to check.
        subject: As for `check_rule`.
        types: Likewise.
        because: Text that one of the rule's reasons must contain.
    """
    network, report = _network(rule, subject, types), Report()
    api.optimize(network, [rule], report=report)
    if report.rewrites:
        raise AssertionError(
            f"the rule {rule.name!r} should decline, but fired at {', '.join(report.rewrites[0].layers)}"
        )
    if because and not any(because in reason for reason in _reasons(rule, network)):
        heading = f"the rule {rule.name!r} declined, but not because {because!r}:"
        raise AssertionError(bulleted(heading, _reasons(rule, network)))


def _network(rule: IRule, subject: Subject, types: Sequence[InputType]) -> INetwork:
    require(isinstance(rule, IRule), f"the first argument must be one rule, not {rule!r:.80}")
    if isinstance(subject, INetwork):
        require(not types, "a network has its inputs already; give types only with a function")
        require(subject.outputs, "the network has no outputs, so no rule would see its layers; call `add_output`")
        return subject
    require(callable(subject), f"expected a network, or a function that builds one, not {subject!r:.80}")
    require(
        types and all(isinstance(each, TensorInfo | tuple | list) for each in types),
        "after the function, give a shape such as (2, 3) or a TensorInfo for each of its parameters",
    )
    network = INetwork()
    infos = [each if isinstance(each, TensorInfo) else TensorInfo(each) for each in types]
    results = subject(*(network.add_input(f"x{index}", info) for index, info in enumerate(infos)))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        network.add_output(f"y{index}", result)
    return network


def _reasons(rule: IRule, network: INetwork) -> list[str]:
    reasons = [
        explain(rule, layer) for layer in with_bodies(network.layers) if isinstance(layer.descriptor, rule.roots)
    ]
    return reasons or [explain(rule, network.outputs[0].source().layer)]
