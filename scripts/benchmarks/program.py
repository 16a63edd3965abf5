"""Whole processes: what a user waits for."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import vlfeat
from benchmarks.harness import Row, data_set, require
from torchfeat.data.samples import sample_file

_NEED_ANNOTATIONS = ("detector", "eigenspace_detector", "parametric_eigenspace", "pose_regression")
"""The sample photographs have no boxes or poses to train these on."""


class _Run(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def scene15(device: torch.device) -> Iterator[Row]:
    vlfeat.library()
    root = data_set("scene15")
    with tempfile.TemporaryDirectory() as output:
        ours = ["-m", "torchfeat", "experiment=scene15_pyramid", f"output={output}", f"device={device}"]
        _run(*ours, f"data.root={root}")  # Fills the compiler's cache.
        rounds = [
            (_run(*ours, f"data.root={root}"), _run("-m", "benchmarks.scene15_peers", str(root))) for _ in range(3)
        ]
        accuracy = json.loads(Path(output, "metrics.json").read_text())["accuracy"]
        larger = _run(*ours, f"data.root={_with_more_tests(root, Path(output, 'larger'), 10)}")
    mine, theirs = (statistics.median_low(runs) for runs in zip(*rounds, strict=True))
    require(accuracy > float(theirs.output) - 0.005, "the peers' accuracy")
    remark = (
        f"accuracy {accuracy:.1%} against {float(theirs.output):.1%}; {mine.gigabytes:.2f} GB against "
        f"{theirs.gigabytes:.2f}, and {larger.gigabytes:.2f} with ten times the test images"
    )
    yield Row("Scene-15, whole process", mine.seconds, "VLFeat, faiss, scikit-learn", theirs.seconds, remark)


def waits(device: torch.device) -> Iterator[Row]:
    def median(*arguments: str, **variables: str) -> float:
        return statistics.median(_run(*arguments, **variables).seconds for _ in range(5))

    alone = median("-c", "import torch")
    yield Row("Importing every stage", median("-c", "from torchfeat import *"), "import torch", alone)
    yield Row("torchfeat --help", median("-m", "torchfeat", "--help"))
    with tempfile.TemporaryDirectory() as folder:
        demo, photograph = ["-m", "torchfeat", f"device={device}"], sample_file("astronaut.png")
        predict = [*demo, "task=predict", f"model={folder}/demo", f"data.root={photograph}", f"output={folder}/one"]
        yield Row("The demo", median(*demo, f"output={folder}/demo"))
        yield Row(
            "The demo, all compiled, from a warm cache", median(*demo, f"output={folder}/demo", TORCHFEAT_FUSION="on")
        )
        yield Row("Predicting one image", median(*predict))
        scenes = [*demo, "experiment=scene15_pyramid", f"data.root={data_set('scene15')}", f"output={folder}/scenes"]
        bare = _run(*scenes, CXX="no-such-compiler", TORCHFEAT_CACHE=f"{folder}/cache")
        yield Row("Scene-15 without a C++ compiler", bare.seconds)


def pipelines(device: torch.device) -> Iterator[Row]:
    for config in sorted(resources.files("torchfeat.conf").joinpath("pipeline").iterdir(), key=str):
        with tempfile.TemporaryDirectory() as output:
            name = config.name.removesuffix(".yaml")
            task = ["task=apply"] * (name in _NEED_ANNOTATIONS)
            run = _run("-m", "torchfeat", *task, f"pipeline={name}", f"output={output}", f"device={device}")
        yield Row(" ".join([*task, f"pipeline={name}"]), run.seconds, remark=f"{run.gigabytes:.2f} GB")


def _run(*arguments: str, **variables: str) -> _Run:
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    # Through `time`, since a child of this process would report this one's memory as its own peak.
    command = ["/usr/bin/time", "--format=%M", sys.executable, *arguments]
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
