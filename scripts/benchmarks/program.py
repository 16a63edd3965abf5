"""Whole processes, from files to accuracy."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import vlfeat
from benchmarks.harness import Row, data_set, require


class _Run(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def scene15(device: torch.device) -> Iterator[Row]:
    vlfeat.library()
    root = data_set("scene15")
    with tempfile.TemporaryDirectory() as output:
        ours = ["torchfeat", "experiment=scene15_pyramid", f"output={output}", f"device={device}"]
        _run(*ours, f"data.root={root}")  # Fills the compiler's cache.
        rounds = [(_run(*ours, f"data.root={root}"), _run("benchmarks.scene15_peers", str(root))) for _ in range(3)]
        accuracy = json.loads(Path(output, "metrics.json").read_text())["accuracy"]
        larger = _run(*ours, f"data.root={_with_more_tests(root, Path(output, 'larger'), 10)}")
    mine, theirs = (statistics.median_low(runs) for runs in zip(*rounds, strict=True))
    require(accuracy > float(theirs.output) - 0.005, "the peers' accuracy")
    remark = (
        f"accuracy {accuracy:.1%} against {float(theirs.output):.1%}; {mine.gigabytes:.2f} GB against "
        f"{theirs.gigabytes:.2f}, and {larger.gigabytes:.2f} with ten times the test images"
    )
    yield Row("Scene-15, whole process", mine.seconds, "VLFeat, faiss, scikit-learn", theirs.seconds, remark)


def _run(module: str, *arguments: str) -> _Run:
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # Through `time`, since a child of this process would report this one's memory as its own peak.
    command = ["/usr/bin/time", "--format=%M", sys.executable, "-m", module, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return _Run(time.perf_counter() - start, int(result.stderr.split()[-1]) * 1024 / 1e9, result.stdout)


def _with_more_tests(root: Path, copy: Path, times: int) -> Path:
    copy.mkdir()
    (copy / "train").symlink_to(root / "train")
    for folder in (root / "test").iterdir():
        (copy / "test" / folder.name).mkdir(parents=True)
        for number in range(times):
            (copy / "test" / folder.name / str(number)).symlink_to(folder)
    return copy
