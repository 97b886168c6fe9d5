import subprocess
import sys


def test_importing_the_package_loads_no_heavy_library():
    script = "import sys, netwright; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not {"llvmlite", "onnx", "cattrs", "safetensors", "ml_dtypes", "typer", "rich"} & set(loaded)
    assert not {"sdk", "layers", "strategies", "backends", "formats", "cli"} & set(loaded)
