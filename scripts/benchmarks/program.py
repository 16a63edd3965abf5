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

import numpy as np
import torch
from PIL import Image

from benchmarks import first_call, vlfeat
from benchmarks.harness import Row, data_set, duration, require
from torchfeat.data.samples import sample_file

_NEED_ANNOTATIONS = ("detector", "eigenspace_detector", "parametric_eigenspace", "pose_regression")
"""The sample photographs have no boxes or poses to train these on."""


_PEERS = "VLFeat, faiss, scikit-learn"
_PIPELINES = {"hard words": (["experiment=scene15_pyramid"], []), "the default pipeline": ([], ["soft"])}
"""The arguments with which the program, and the peers, do the same work."""
_PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png", "rocket.jpg")


class _Run(NamedTuple):
    seconds: float
    gigabytes: float
    output: str
    log: str


def scene15(device: torch.device) -> Iterator[Row]:
    root = data_set("scene15")
    with tempfile.TemporaryDirectory() as output:
        yield from _against_peers("Scene-15", root, Path(output), device, min_accuracy=0.805)
        larger = _with_more_tests(root, Path(output, "larger"), 10)
        run = _run(*_program(larger, Path(output, "run"), device))
    yield Row("Scene-15 with ten times the test images", run.seconds, remark=f"{run.gigabytes:.2f} GB")


def mixed_sizes(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as output:
        for order, name in (("random", "in random order"), ("ascending", "the smallest first")):
            root = _mixed_folder(Path(output, order), order)
            yield from _against_peers(f"3,000 colour JPEGs of 1,000 sizes, {name}", root, Path(output), device)


def cold(device: torch.device) -> Iterator[Row]:
    root = data_set("scene15")
    for name, (settings, options) in _PIPELINES.items():
        peers = statistics.median_low(_peers(root, *options) for _ in range(3))
        with tempfile.TemporaryDirectory() as folder:
            run = _run(*_program(root, Path(folder, "run"), device), *settings, TORCHFEAT_CACHE=f"{folder}/cache")
        require("Waiting while" in run.log, "a line that says what the run waits for")
        remark = f"{run.seconds / peers.seconds:.2f} times the peers' time"
        yield Row(f"Scene-15 on an empty cache, {name}", run.seconds, _PEERS, peers.seconds, remark)


def first_calls(device: torch.device) -> Iterator[Row]:
    for name in (*first_call.COMPILED, *first_call.WITH_KERNELS):
        _run("-m", "benchmarks.first_call", name, TORCHFEAT_FUSION="on")  # Fills the cache.
        runs = [json.loads(_run("-m", "benchmarks.first_call", name).output) for _ in range(5)]
        require(all(run["agrees"] for run in runs), f"those of {runs[0]['peer']}")
        median = sorted(runs, key=lambda run: run["theirs"] / run["ours"])[2]
        yield Row(median["work"], median["ours"], median["peer"], median["theirs"])


def cold_loop(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        steps = json.loads(_run("-m", "benchmarks.cold_loop", TORCHFEAT_CACHE=folder).output)
    first, tuned = statistics.median(steps[:5]), statistics.median(steps[-20:])
    arrival = sum(steps[: next(index for index, step in enumerate(steps) if step < 1.3 * tuned)])
    remark = f"the longest step took {duration(max(steps))}; the tuned speed came after {duration(arrival)}"
    yield Row("A training step through HOG, on an empty cache", tuned, "its first steps", first, remark)


def _against_peers(work: str, root: Path, output: Path, device: torch.device, min_accuracy: float = 0) -> Iterator[Row]:
    """Race each pipeline as a whole process, on a warm cache."""
    for name, (settings, options) in _PIPELINES.items():
        command = [*_program(root, output / "run", device), *settings]
        _run(*command)  # Fills the cache.
        rounds = [(_run(*command), _peers(root, *options)) for _ in range(3)]
        mine, theirs = (statistics.median_low(rival) for rival in zip(*rounds, strict=True))
        accuracy = json.loads((output / "run" / "metrics.json").read_text())["accuracy"]
        require(accuracy >= max(float(theirs.output) - 0.01, min_accuracy), "the peers' accuracy")
        remark = (
            f"accuracy {accuracy:.1%} against {float(theirs.output):.1%}; "
            f"{mine.gigabytes:.2f} GB against {theirs.gigabytes:.2f}"
        )
        yield Row(f"{work}, {name}", mine.seconds, _PEERS, theirs.seconds, remark)


def _program(root: Path, output: Path, device: torch.device) -> list[str]:
    return ["-m", "torchfeat", f"data.root={root}", f"output={output}", f"device={device}"]


def _peers(root: Path, *options: str) -> _Run:
    vlfeat.library()
    return _run("-m", "benchmarks.scene15_peers", str(root), *options)


def _mixed_folder(root: Path, order: str) -> Path:
    """Write crops of six colour photographs as six classes, with sides from 96 to 720 pixels."""
    random = np.random.default_rng(0)
    sizes = np.column_stack(np.divmod(random.choice(625**2, 1000, replace=False), 625)) + 96
    sizes = random.permutation(np.tile(sizes, (3, 1)))
    sizes = sizes[sizes.prod(1).argsort()] if order == "ascending" else sizes
    pictures = {name: Image.open(sample_file(name)).convert("RGB") for name in _PHOTOGRAPHS}
    for number, (width, height) in enumerate(sizes.tolist()):
        name = _PHOTOGRAPHS[number % len(_PHOTOGRAPHS)]
        picture = pictures[name]
        scale = random.uniform(0.4, 1) * min(picture.width / width, picture.height / height)
        left, top = random.uniform(0, 1, 2) * (picture.width - scale * width, picture.height - scale * height)
        file = root / ("test" if number // len(_PHOTOGRAPHS) % 3 else "train") / Path(name).stem / f"{number:04}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.resize((width, height), box=(left, top, left + scale * width, top + scale * height)).save(
            file, quality=90
        )
    return root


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
    return _Run(time.perf_counter() - start, int(result.stderr.split()[-1]) * 1024 / 1e9, result.stdout, result.stderr)


def _with_more_tests(root: Path, copy: Path, times: int) -> Path:
    copy.mkdir()
    (copy / "train").symlink_to(root / "train")
    for folder in (root / "test").iterdir():
        (copy / "test" / folder.name).mkdir(parents=True)
        for number in range(times):
            (copy / "test" / folder.name / str(number)).symlink_to(folder)
    return copy
