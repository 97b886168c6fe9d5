"""Makes a network of a PyTorch module, through PyTorch's ONNX exporter."""

import importlib
import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from netwright.core import INetwork, UnsupportedError, require
from netwright.formats.common.memory import ParsedModel
from netwright.formats.common.names import unique_names
from netwright.formats.loading import read_file


def read_module(module: Any, example_inputs: Any, dynamic_shapes: Any) -> INetwork:
    """Export a module in memory, and read the result."""
    torch = _import_torch()
    require(isinstance(module, torch.nn.Module), f"`from_torch` takes a torch.nn.Module, not {type(module).__name__}")
    name = type(module).__name__
    try:
        with _quietly(), _in_eval_mode(module):
            program = _export(torch, module, example_inputs, dynamic_shapes)
    except Exception as error:
        cause = error.__cause__ or error
        raise UnsupportedError(
            f"PyTorch cannot export {name}; check that it runs on the example inputs, that each dynamic size is at "
            f"least 2 in them, and that no `if` or loop depends on a tensor's values. {type(cause).__name__}: "
            f"{cause!s:.1000}"
        ) from error
    if changed := sorted(program.exported_program.graph_signature.buffers_to_mutate.values()):
        raise UnsupportedError(
            f"{name} changes its buffers {changed} as it runs, which the exporter drops; make them arguments and "
            "results of `forward`, and then use `nw.io_to_state`"
        )
    network = read_file(ParsedModel(program.model_proto, f"<{name}>", keeps_weights=True), None, {}, None, None)
    network.name = name
    _name_outputs(network, program.exported_program.call_spec.out_spec)
    return network


def _import_torch() -> Any:
    try:
        importlib.import_module("onnxscript")
        return importlib.import_module("torch")
    except ImportError as error:
        raise UnsupportedError(
            f"`from_torch` needs torch and onnxscript ({error}); run `pip install torch onnxscript`"
        ) from error


def _export(torch: Any, module: Any, examples: Any, dynamic_shapes: Any) -> Any:
    """Call the exporter. It pairs inputs and their dynamic sizes by position, so both are put in `forward`'s order."""
    signature, kwargs = inspect.signature(module.forward), {}
    args = examples if isinstance(examples, tuple) else (examples,)
    if isinstance(examples, Mapping):
        args, kwargs = (), {name: examples[name] for name in (*signature.parameters, *examples) if name in examples}
    arguments = {**signature.bind_partial(*args).arguments, **kwargs}
    if isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = {**dict.fromkeys(arguments), **dynamic_shapes}
    # The exporter's optimizer would merge weights into nameless ones. Ours does the same work later.
    program = torch.onnx.export(
        module, args, kwargs=kwargs, dynamic_shapes=dynamic_shapes, dynamo=True, optimize=False, verbose=False
    )
    # It passes over the names of all sizes if one argument is not a tensor.
    stated, inputs = list(_axes_of_tensors(torch, arguments, dynamic_shapes)), program.model.graph.inputs
    names: dict[str, str] = {}
    for value, axes in zip(inputs, stated, strict=True) if len(inputs) == len(stated) else ():
        for axis, size in _items(axes):
            if isinstance(name := getattr(size, "__name__", size), str) and not isinstance(value.shape[axis], int):
                names.setdefault(str(value.shape[axis]), name)
    program.rename_axes(names)
    return program


def _axes_of_tensors(torch: Any, value: Any, shapes: Any) -> Iterator[Any]:
    """Yield what `shapes`, which is nested like `value`, says of each tensor in it."""
    if isinstance(value, torch.Tensor):
        yield shapes
    for position, (key, item) in enumerate(_items(value)):
        inner = dict(_items(shapes)).get(key if isinstance(shapes, Mapping) else position)
        yield from _axes_of_tensors(torch, item, inner)


def _name_outputs(network: INetwork, structure: Any) -> None:
    """Name the outputs by their places in the module's result, unless that holds more than tensors."""

    def names(value: Any, path: str) -> Iterator[str]:
        if not isinstance(value, Mapping | tuple | list):
            yield path or "output"
        for key, item in _items(value):
            yield from names(item, key if isinstance(key, str) and not path else f"{path or 'output'}.{key}")

    wanted = unique_names(names(structure.unflatten([0] * structure.num_leaves), ""))
    if len(wanted) == len(outputs := list(network.outputs)):
        for index, layer in enumerate(outputs):
            layer.name = f"#{index}"  # so that no old name is in the way
        for layer, name in zip(outputs, wanted, strict=True):
            layer.name = name


def _items(value: Any) -> list[tuple[Any, Any]]:
    """List the keys and the items of a dict, a tuple or a list. Anything else has none."""
    if isinstance(value, Mapping):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, tuple | list) else []


@contextmanager
def _in_eval_mode(module: Any) -> Iterator[None]:
    """Switch to `eval` mode meanwhile. Each submodule gets its own mode back, since they may differ."""
    modes = [(each, each.training) for _, each in module.named_modules(remove_duplicate=False)]
    try:
        module.eval()
        yield
    finally:
        for each, was_training in modes:
            if each.training != was_training:
                each.train(was_training)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, which logs and warns of its own affairs even when all goes well."""
    disabled, ignored = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(ignored), redirect_stderr(ignored):
            yield
    finally:
        logging.disable(disabled)
