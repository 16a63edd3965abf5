"""Running the task that a config names: once, or for each combination of a sweep."""

import functools
import importlib
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from torchfeat._runtime.policy import job
from torchfeat.core.checks import check_choice
from torchfeat.core.ranks import ALONE
from torchfeat.data.folders import summarize
from torchfeat.data.splits import NoValidationError
from torchfeat.experiments import configs, launch, mistakes, sweeps, timing
from torchfeat.experiments.catalog import TASKS
from torchfeat.experiments.command import Command
from torchfeat.experiments.outputs import Output

log = logging.getLogger("torchfeat")

_VALIDATION_SHARE = 0.2


def start(command: Command, config: DictConfig) -> None:
    """Do what a command asks, given its config or that of its first combination."""
    with launch.joined(config.device) as scratch:
        folder = scratch or config.output
        if command.is_sweep:
            _sweep(command, folder)
        else:
            run(command, config, folder)


def run(command: Command, config: DictConfig, folder: str | Path | None) -> dict[str, Any]:
    """Run a config's task, write its results and their report to `folder` or a new one, and return its metrics."""
    task = TASKS[check_choice("task", config.task, TASKS)]
    ranks = launch.ranks() if task.is_shared else ALONE
    if launch.ranks().rank != ranks.rank:
        return {}
    function = getattr(importlib.import_module(f"{__package__}.{task.module}"), config.task)
    clock = timing.Clock()
    with (
        command.modules_importable(),
        launch.shared_by(ranks),
        Output(folder, f"torchfeat {config.task}", command.line(ranks.size), clock) as output,
        timing.clocked(clock),
        job(),
    ):
        output.report.metrics = function(config, output)
    return output.report.metrics


def _sweep(command: Command, folder: str | Path | None) -> None:
    """Run all combinations, and compare those that succeed before reporting any that did not."""
    with Output(folder, "torchfeat sweep", command.line(launch.ranks().size)) as output:
        output.reserve(sweeps.RESULTS)
        output.begin()
        runs = configs.sweep(command, functools.partial(_job, command, output.folder), output.folder)
        sweeps.compare(runs, output)
        if failures := [f"run {number}: {each}" for number, (_, each) in enumerate(runs) if isinstance(each, str)]:
            raise ValueError(summarize(failures))


def _job(sweep: Command, folder: Path, config: DictConfig) -> dict[str, Any] | str:
    """Return a run's metrics, or the mistake that ended it."""
    number, command = configs.running_job(sweep)
    log.info("Run %d: %s", number, " ".join(each for each in command.arguments if each not in sweep.overrides()))
    try:
        if config.split.validation is None:
            validated: Any = OmegaConf.merge(config, {"split": {"validation": _VALIDATION_SHARE}})
            arguments = (*command.arguments, f"split.validation={_VALIDATION_SHARE}")
            with suppress(NoValidationError):  # It comes before any work.
                return run(replace(command, arguments=arguments), validated, folder / str(number))
        return run(command, config, folder / str(number))
    except Exception as error:
        # The other ranks may not have met it, and could not follow to the next run.
        if not mistakes.is_mistake(error) or launch.ranks().size > 1:
            raise
        return mistakes.one_line(error)
