import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_importing_loads_no_reader_plotter_or_compiler():
    heavy = {
        "PIL",
        "hydra",
        "rich",
        "skimage",
        "matplotlib",
        "torchvision",
        "kornia",
        "numba",
        "torch._dynamo",
        "sympy",
    }
    code = f"import sys; from torchfeat import *; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT) == "[]\n"


@pytest.mark.slow
def test_a_wheel_runs_from_any_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "runs", "*.egg-info"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source], check=True
    )
    for package, folder in (("torchfeat", "torchfeat"), ("conf", "torchfeat/conf")):
        files = [
            file.relative_to(ROOT / package)
            for file in (ROOT / package).rglob("*.*")
            if "__pycache__" not in file.parts
        ]
        assert [file for file in files if not (site / folder / file).exists()] == []
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output([site / "bin/torchfeat"], cwd=tmp_path, env=environment, text=True)
    assert "Accuracy" in output
