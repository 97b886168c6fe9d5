"""Implements `inspect` and `validate`, which only read model files."""

import warnings
from typing import Annotated

import typer

import netwright as nw
from netwright.cli import options
from netwright.cli.frame import command
from netwright.cli.models import fix_sizes, load_model
from netwright.cli.reports.models import CostTables, Inspection, Validation
from netwright.core import Fault
from netwright.core.graph.specialization import specialized
from netwright.strategies.execution.arguments import bound_sizes
from netwright.strategies.profiling.cost import Cost
from netwright.strategies.profiling.sizes import timing_shapes
from netwright.strategies.sample_inputs import with_first_sizes
from netwright.strategies.summary import Summary


def inspect(
    context: typer.Context,
    model: options.Model,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer too.")] = False,
    costs: Annotated[bool, typer.Option("--costs", help="Show the cost of each layer and each scope too.")] = False,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show the costs of the N with the most arithmetic.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Show the costs of only N levels of scopes.")
    ] = None,
    dim: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SIZE", help="Give a named size a number. Repeatable.")
    ] = None,
    shape: options.Shapes = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Show a model's inputs, outputs, layers, arithmetic, parameters and memory."""
    with command(context, plugins, in_json) as publish:
        network = load_model(model, signature, shape)
        fix_sizes(network, dim, shape)
        try:
            cost = nw.cost(network)
        except nw.NetwrightError as error:
            cost = None
            warnings.warn(f"the costs cannot be counted: {error}", stacklevel=1)
        tables = _tables(network, cost, top, depth) if cost and (costs or top or depth is not None) else None
        publish(Inspection.of(network, cost=cost, cost_tables=tables, with_layers=layers))


def _tables(network: nw.INetwork, cost: Cost, top: int | None, depth: int | None) -> CostTables:
    shapes = timing_shapes(network, {}, {})
    chosen = shapes.chosen if shapes.open and shapes.chosen else {}
    if chosen:
        sizes = with_first_sizes(network, bound_sizes({name: network.input_infos[name] for name in chosen}, chosen))
        cost = nw.cost(specialized(network, sizes, chosen))
    return CostTables(chosen_shapes=chosen, cost=cost, top=top, depth=depth)


def validate(
    context: typer.Context,
    model: options.Model,
    shape: options.Shapes = None,
    signature: options.Signature = None,
    in_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Check a model's structure, types and checksums."""
    with command(context, plugins, in_json) as publish:
        try:
            network = load_model(model, signature, shape)
            fix_sizes(network, None, shape)
            nw.validate(network)
            summary = Summary(network)
            summary.read_weights()
        except nw.NetwrightError as error:
            publish(Validation(model=model, is_valid=False, faults=_faults(error)))
            raise
        publish(Validation(model=model, is_valid=True, stand_ins=summary.stand_ins))


def _faults(error: BaseException | None) -> tuple[Fault, ...]:
    """Find the faults behind an error, which a reader may have wrapped in one that names the file."""
    if error is None:
        return ()
    return error.faults if isinstance(error, nw.ValidationError) else _faults(error.__cause__)
