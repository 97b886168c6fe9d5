"""Implements `optimize`, which applies rules to a model."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import arguments, options, tensor_files
from netwright.cli.frame import command
from netwright.cli.models import inputs_for, load_model, preparation
from netwright.cli.reports.models import Optimization, counts_by_type, total
from netwright.cli.rule_files import locating_errors, named_rule, rules_in
from netwright.formats.registry import writer_for
from netwright.strategies import rules as stock
from netwright.strategies.report import Rewrite


def optimize(
    context: typer.Context,
    model: options.Model,
    out: options.Target = None,
    output: options.TargetOption = None,
    rules: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.py", help="Apply the rules that this file defines, or its RULES. Repeatable."),
    ] = None,
    default_rules: Annotated[bool, typer.Option(help="Whether to apply the default rules too.")] = True,
    layout: Annotated[
        str | None, typer.Option(metavar="NHWC|NCHW", help="Convert the layers that have a layout to this one.")
    ] = None,
    float16: Annotated[bool, typer.Option("--float16", help="Compute in float16 instead of float32.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Run each rewrite, and stop at a wrong one.")] = False,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    quantize: options.Quantize = False,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    reproducer: Annotated[
        Path | None,
        typer.Option(metavar="FILE.nw", help="Where --verify saves a wrong rewrite's layers; beside OUT by default."),
    ] = None,
    explain: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="RULE LAYER", help="Say why a rule does not fire at a layer of MODEL. Needs no OUT."),
    ] = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Write a simpler model with the same results."""
    with command(context, plugins, in_json) as publish, locating_errors(rules or ()):
        nw.require(verify or not (inputs or reproducer), "--input and --reproducer are for --verify; add it")
        nw.require(inputs or not (dim or shape), "--dim and --shape size the --input files; add one")
        prepared = preparation(inputs, mean, scale, quantize)
        nw.require(not reproducer or reproducer.suffix.lower() == ".nw", f"{reproducer}: a reproducer is a .nw file")
        own = list(dict.fromkeys(rule for file in rules or () for rule in rules_in(file)))
        # The user's come first, so that they see their patterns before a default rule takes part of one.
        passes = [list(dict.fromkeys([*own, *(nw.DEFAULT_RULES if default_rules else ())]))]
        passes += [stock.to_layout(nw.DataLayout(layout.upper()))] if layout else []
        passes += [stock.to_float16()] if float16 else []
        network = load_model(model, signature, shape)
        explanation = None
        if explain:
            explanation = nw.explain(named_rule(explain[0], itertools.chain(*passes)), network.layer(explain[1]))
            if not (out or output):
                publish(Optimization(explanation=explanation))
                return
        target = arguments.output_path(out, output)
        writer = writer_for(target)
        arrays = inputs_for(network, inputs, prepared, dim, shape) if inputs else None
        try:
            optimized, applied = _optimized(network, passes, verify, arrays)
        except nw.VerificationError as error:
            saved = _save_reproducer(error, reproducer or target.with_name(f"{target.stem}.reproducer.nw"))
            wrong = Rewrite(error.rule, error.layers)
            publish(Optimization(explanation=explanation, wrong_rewrite=wrong, reproducer=saved))
            raise
        types = counts_by_type(network, optimized)
        optimized.execute_strategy(writer)
        report = Optimization(
            written=target,
            explanation=explanation,
            rules=dict(applied.counts.most_common()),
            own_rules=[rule.name for rule in own],
            rewrites=applied.rewrites,
            verified=len(applied.rewrites) - len(applied.unchecked) if verify else None,
            layer_count=total(types),
            layer_types=types,
        )
        publish(report)


def _optimized(
    network: nw.INetwork, passes: Sequence[Sequence[nw.IRule]], verify: bool, inputs: Mapping[str, nw.Array] | None
) -> tuple[nw.INetwork, nw.Report]:
    applied = nw.Report()
    for rules in passes:
        network = nw.optimize(network, rules, verify, inputs=inputs, report=(report := nw.Report()))
        applied.rewrites += report.rewrites
    return network, applied


def _save_reproducer(error: nw.VerificationError, wanted: Path) -> Path | None:
    """Save a wrong rewrite's layers and inputs under the first name that is free for both files, and note where."""
    names = itertools.chain([wanted], (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2)))
    path = next(name for name in names if not any(map(os.path.lexists, (name, name.with_suffix(".npz")))))
    try:
        nw.save(error.reproducer, path)
        tensor_files.write_outputs(path.with_suffix(".npz"), error.inputs)
    except nw.NetwrightError as failure:
        error.add_note(f"The reproducer and its inputs were not both saved: {failure}")
        return None
    error.add_note(f"Saved the reproducer as {path}, and its inputs as {path.with_suffix('.npz')}")
    return path
