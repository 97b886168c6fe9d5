"""Writes the C header of an exported model."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from netwright.core import TensorInfo

OPENING = "/* Exported by Netwright"
_HEADER = """\
{opening} for {triple} ({cpu}). Link with the object file and libm. */
#ifndef NETWRIGHT_{p}_H
#define NETWRIGHT_{p}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{numbers}

/* A tensor is dense and row-major. A quantized one's integer n stands for (n - zero_point) * scale. */
typedef struct {{
    const char *name; /* in UTF-8 */
    const char *type; /* such as "float32" or "int8" */
    size_t bytes;
    size_t rank;
    const size_t *shape;
    size_t scale_count; /* 0 if it is not quantized, 1, or else one for each index along scale_axis */
    size_t scale_axis;
    const float *scales;
    const int32_t *zero_points;
}} {p}_tensor;

{tables}

/* Runs the network once, on the calling thread. It returns {P}_OK, or an error and then changes no output{or_state}.
 * `workspace` has {P}_WORKSPACE_BYTES, which need no first value and no alignment.
 * Threads may run at once, each with its own. */
int {p}_run(const void *const *inputs, void *const *outputs, void *workspace{state});
{reset}
#ifdef __cplusplus
}}
#endif

#endif
"""
_RESET = """
/* Gives the {P}_STATE_BYTES that runs carry over their first value. Call it before the first run. */
void {p}_reset(void *state);
"""


def symbol_prefix(stem: str) -> str:
    """Make a C identifier of a file's name. One that starts with a digit or an underscore is not the user's to take."""
    spelled = "".join(each if each.isascii() else f"u{ord(each):x}" for each in stem)
    name = re.sub(r"\W+", "_", spelled)
    return name if name[:1].isalpha() else f"model_{name.lstrip('_')}"


def header(
    prefix: str,
    triple: str,
    cpu: str,
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
    numbers: Mapping[str, int],
    has_state: bool,
) -> str:
    """Return the text, which is ASCII. `numbers` become macros, after the counts of the inputs and outputs."""
    names = {"p": prefix, "P": prefix.upper()}
    numbers = {"INPUT_COUNT": len(inputs), "OUTPUT_COUNT": len(outputs), **numbers}
    return _HEADER.format(
        **names,
        opening=OPENING,
        triple=triple,
        cpu=cpu,
        numbers="\n".join(f"#define {prefix.upper()}_{name} {value}" for name, value in numbers.items()),
        tables="\n".join([*_tables(prefix, "input", inputs), "", *_tables(prefix, "output", outputs)]),
        state=", void *state" * has_state,
        or_state=" or state" * has_state,
        reset=_RESET.format(**names) * has_state,
    )


def _tables(prefix: str, role: str, infos: Mapping[str, TensorInfo]) -> Iterator[str]:
    """Yield the lines that describe the inputs or the outputs."""
    rows = []
    for number, (name, info) in enumerate(infos.items()):
        quantization, pointers = info.quantization, []
        scales, zero_points = (quantization.scales, quantization.zero_points) if quantization else ((), ())
        for kind, field, values in (
            ("size_t", "shape", info.static_shape),
            ("float", "scales", [f"{np.format_float_scientific(np.float32(each))}f" for each in scales]),
            ("int32_t", "zero_points", np.broadcast_to(zero_points, len(scales)).tolist()),
        ):
            pointers.append(f"{prefix}_{role}{number}_{field}" if values else "NULL")
            if values:
                yield f"static const {kind} {pointers[-1]}[] = {_braced(values)};"
        axis = (quantization and quantization.axis) or 0
        texts = _string(name), _string(info.data_type.value)
        rows.append(_braced([*texts, info.nbytes, info.rank, pointers[0], len(scales), axis, *pointers[1:]]))
    # C has no empty arrays.
    yield f"static const {prefix}_tensor {prefix}_{role}s[] = {{"
    yield from (f"    {row}," for row in rows or [_braced(["NULL", "NULL", 0, 0, "NULL", 0, 0, "NULL", "NULL"])])
    yield "};"
    yield f"static const size_t {prefix}_{role}_bytes[] = {_braced([each.nbytes for each in infos.values()] or [0])};"


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _string(text: str) -> str:
    """Quote text for C. A question mark could start a trigraph, and an octal escape ends after three digits."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(x) if x in plain else f"\\{x:03o}" for x in text.encode(errors="surrogatepass")) + '"'
