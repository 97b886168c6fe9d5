import operator
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from netwright import core, layers
from netwright.core.graph.descriptor import layer_types
from netwright.formats.armnn.schema import LAYER_KINDS

DOCS = Path(__file__).parent.parent / "docs"
MAPPING = tomllib.loads((DOCS / "armnn_layers.toml").read_text(encoding="utf-8"))
INTERNAL = {"MemCopy", "MemImport", "Map", "Unmap", "PreCompiled", "Fused", "Debug"}


def test_the_mapping_has_each_of_the_78_types():
    superseded = {"Abs", "Rsqrt", "Equal", "Greater", "ResizeBilinear", "Merger"}
    never_saved = {"BroadcastTo", "FakeQuantization", "ConvertFp16ToFp32", "ConvertFp32ToFp16"}
    assert len(MAPPING) == 78
    assert set(MAPPING) == set(LAYER_KINDS) - superseded | never_saved | INTERNAL


@pytest.mark.parametrize("name", sorted(MAPPING.keys() - INTERNAL))
def test_a_counterpart_exists(name):
    entry = MAPPING[name]
    assert entry["layer"] in layer_types()
    assert entry["builders"]
    for builder in entry["builders"]:
        assert callable(operator.attrgetter(builder)(core if "." in builder else layers))


@pytest.mark.parametrize("name", sorted(INTERNAL))
def test_what_replaces_an_internal_type_exists(name):
    (location,) = MAPPING[name]["uses"]
    assert callable(pkgutil.resolve_name(location))
    assert f"`{location.partition(':')[2]}`" in MAPPING[name]["note"]


@pytest.mark.slow
def test_the_page_is_up_to_date(tmp_path):
    # In a process of its own, since the script must see the cases being made for the first time.
    subprocess.run([sys.executable, DOCS / "generate_layers.py", tmp_path / "layers.md"], check=True)
    is_current = (tmp_path / "layers.md").read_text(encoding="utf-8") == (DOCS / "layers.md").read_text(
        encoding="utf-8"
    )
    assert is_current, "docs/layers.md is stale; run `python docs/generate_layers.py`"
