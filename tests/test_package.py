import subprocess
import sys

import pytest


def test_importing_the_package_loads_no_heavy_library():
    script = "import sys, netwright; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not {"llvmlite", "onnx", "cattrs", "safetensors", "ml_dtypes", "typer", "rich"} & set(loaded)
    assert not {"sdk", "layers", "strategies", "backends", "formats", "cli"} & set(loaded)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "assert 'netwright.layers' not in sys.modules and 'netwright.strategies' not in sys.modules",
        "assert 'Convolution2d' in nw.layer_types()",
        "assert (nw.INetwork().add_input('x', nw.TensorInfo((2,))) + 1).layer.type_name == 'ElementwiseBinary'",
        "from netwright import *; assert compile is nw.compile and layers.relu and INetwork and Executor",
        "assert {'load', 'INetwork', 'layers'} <= set(dir(nw)) and not hasattr(nw, 'lode')",
        "assert nw.strategies.rules.to_layout and nw.formats.OnnxWriter and nw.testing.check_rule",
    ],
)
def test_what_loads_on_first_use_is_there_whatever_comes_first(script):
    subprocess.run([sys.executable, "-c", f"import sys, netwright as nw; {script}"], check=True)
