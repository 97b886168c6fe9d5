"""Spares PoCL most of its time for a small program, which goes into parsing 14,000 declarations of built-in functions.

The header is turned off by its include guard, and each program starts with those of the header's declarations that
it mentions. Other drivers, and the processes that tests start, compile as usual.
"""

import functools
import importlib.util
import re
from collections import defaultdict
from pathlib import Path

_GUARD = "_OPENCL_H_"


def declare_only_what_is_used(patch):
    """Changes pyopencl through the `MonkeyPatch`, for the PoCL of the `test` extra and that of Debian 12."""
    try:
        import pyopencl as cl
    except ImportError:
        return
    create, build = cl.Program.__init__, cl.Program.build

    def create_with_declarations(program, *arguments):
        match arguments:
            case [context, str(source)] if header := _header_of(context.devices[0].platform.version):
                create(program, context, _declarations_for(source, header) + source)
                program.options_for_declarations = [f"-D{_GUARD}"]
            case _:
                create(program, *arguments)

    def build_without_header(program, options=(), *others, **keywords):
        return build(program, [*options, *vars(program).get("options_for_declarations", ())], *others, **keywords)

    patch.setattr(cl.Program, "__init__", create_with_declarations)
    patch.setattr(cl.Program, "build", build_without_header)


def _header_of(version):
    """The path of a platform's header, or None if it is not one of the two that this module is known to suit."""
    if "PoCL 3.1+debian" in version:
        return Path("/usr/share/pocl/include/opencl-c.h")
    if "PoCL 3.0" in version and (wheel := importlib.util.find_spec("pocl_binary_distribution")):
        return Path(wheel.origin).parent / ".libs/share/pocl/include/opencl-c.h"
    return None


def _declarations_for(source, header):
    lines, positions = _parsed(header)
    wanted = sorted(index for name in {"#", *re.findall(r"\w+", source)} for index in positions.get(name, ()))
    return "\n".join([*(lines[index] for index in wanted), "#pragma OPENCL EXTENSION all : disable", "#line 1\n"])


@functools.cache
def _parsed(header):
    """Its directives and declarations, and where they are by the name that each declares. Directives go by `#`."""
    text = header.read_text(encoding="utf-8").replace("\\\n", "")
    text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", text).replace(f"#ifndef {_GUARD}", "#if 1")
    lines = [line for line in re.findall(r"#.*|[^#;\s][^#;]*;", text) if not line.startswith("#include")]
    positions = defaultdict(list)
    for index, line in enumerate(lines):
        function = not line.startswith(("#", "typedef")) and re.search(r"\b(?!__attribute__)(\w+)\s*\(", line)
        positions[function[1] if function else "#"].append(index)
    return lines, positions
