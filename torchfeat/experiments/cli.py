"""The command line: a thin shell that composes a config, runs its task, and words a mistake in one line."""

import argparse
import functools
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from hydra.errors import HydraException, InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchfeat.core.checks import NotFittedError, check_choice
from torchfeat.core.ranks import ALONE
from torchfeat.data.folders import summarize
from torchfeat.data.splits import NoValidationError
from torchfeat.experiments import configs, console, launch, sweeps
from torchfeat.experiments.detectors import detect, train_detector
from torchfeat.experiments.extraction import extract
from torchfeat.experiments.inspection import inspect
from torchfeat.experiments.outputs import Output
from torchfeat.experiments.predict import predict
from torchfeat.experiments.retrieval import search
from torchfeat.experiments.train import train

log = logging.getLogger("torchfeat")

_SHARED = (train, predict, train_detector, detect, inspect)
"""The tasks whose images are shared among the ranks. Rank 0 runs any other alone."""

TASKS = {task.__name__: task for task in (*_SHARED, extract, search)}

_MISTAKES = (
    *(ValueError, TypeError, OSError, NotFittedError),
    *(HydraException, OmegaConfBaseException, MemoryError, torch.OutOfMemoryError),
)

_EXAMPLES = """examples:
  torchfeat                                    train and test on sample photographs
  torchfeat data.root=~/scenes output=runs/a   a folder with a subfolder for each class
  torchfeat experiment=scene15_pyramid data.root=~/scene15
  torchfeat -m data.root=~/scenes encoder=hard,soft codebook.n_clusters=200,400
  torchfeat task=predict model=runs/a/model.safetensors data.root=~/new
  torchfeat pipeline=detector data.root=~/streets data.boxes=~/streets/cars.json output=runs/cars
  torchfeat task=detect model=runs/cars/model.safetensors data.root=~/new
  torchfeat task=inspect data.root=~/mvtec/bottle output=runs/bottle
  torchfeat task=extract model=runs/a/model.safetensors data.root=~/new output=runs/features
  torchfeat task=search model=runs/a data.root=~/photos query=~/bridge.jpg
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program, and return its exit status."""
    parser = argparse.ArgumentParser(
        "torchfeat",
        description="Train, test and apply classical image recognisers and detectors.",
        epilog=f"{_EXAMPLES}\n{configs.overview()}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="a setting or a choice, in Hydra's syntax")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-cd", "--config-dir", type=Path, metavar="DIR", help="a folder with more configs")
    parser.add_argument("-c", "--cfg", nargs="?", const="job", choices=["job"], help="print all settings, and stop")
    options = parser.parse_intermixed_args(arguments)
    try:
        with console.logging_to_terminal(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # What matters about a file is reported with its name.
            overrides = configs.overrides(options.overrides, options.config_dir, sweep=options.multirun)
            if options.cfg:
                print(OmegaConf.to_yaml(configs.compose(overrides)), end="")
            elif launch.is_launched():
                with launch.joined(configs.choose_device(configs.setting(overrides, "device"))) as scratch:
                    _start(overrides, options.multirun, scratch)
            else:
                _start(overrides, options.multirun)
    except KeyboardInterrupt:
        return 130
    except _MISTAKES as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"torchfeat: error: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0


def run(config: DictConfig, folder: str | Path | None) -> dict[str, Any]:
    """Run the task that a config names, write its results to `folder` or a new one, and return its metrics."""
    task = TASKS[check_choice("task", config.task, TASKS)]
    ranks = launch.ranks() if task in _SHARED else ALONE
    if launch.ranks().rank != ranks.rank:
        return {}
    with launch.shared_by(ranks), Output(folder) as output:
        metrics = task(config, output)
        log.info("Results are in %s", output.folder)
    return metrics


def _start(overrides: list[str], is_sweep: bool, folder: Path | None = None) -> None:
    if is_sweep:
        _sweep(overrides, folder or configs.setting(overrides, "output"))
    else:
        config = configs.compose(overrides)
        run(config, folder or config.output)


def _sweep(overrides: list[str], folder: str | Path | None) -> None:
    """Run all combinations, and compare those that succeed before reporting any that did not."""
    with Output(folder) as output:
        output.reserve([sweeps.TABLE, "multirun.yaml"])
        output.begin()
        runs = configs.sweep(overrides, functools.partial(_sweep_job, output.folder), output.folder)
        sweeps.compare(runs, output)
        if failures := [
            f"run {number}: {result}" for number, (_, result) in enumerate(runs) if isinstance(result, str)
        ]:
            raise ValueError(summarize(failures))


def _sweep_job(folder: Path, config: DictConfig) -> dict[str, Any] | str:
    """Return a run's metrics, or the mistake that ended it."""
    folder = folder / str(configs.job_number())
    try:
        if config.split.validation is None:
            with suppress(NoValidationError):  # It comes before any work.
                return run(OmegaConf.merge(config, {"split": {"validation": 0.2}}), folder)  # type: ignore[arg-type]
        return run(config, folder)
    except _MISTAKES as error:
        if launch.ranks().size > 1:  # The other ranks may not have met it, and could not follow to the next run.
            raise
        return _one_line(error)


def _one_line(error: BaseException) -> str:
    if isinstance(error, InstantiationException) and error.__cause__:
        return f"{str(error).rpartition('full_key: ')[2].splitlines()[0]}: {_one_line(error.__cause__)}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = str(error).partition("Config search path:")[0].partition("See https://hydra.cc")[0]
    return " ".join(text.partition("    full_key:")[0].split()) or type(error).__name__
