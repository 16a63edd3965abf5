"""`torchfeat --compile`: fill the cache with all the code that a command uses, without keeping its results."""

import io
import tempfile
from contextlib import redirect_stdout

from omegaconf import DictConfig

from torchfeat._runtime import builds, cache, policy, report
from torchfeat.experiments import runs
from torchfeat.experiments.command import Command


def precompile(command: Command, config: DictConfig) -> None:
    """Rehearse a command, which starts a build for each operation that it calls, until none is missing."""
    if command.is_sweep:
        raise ValueError("--compile takes one pipeline; run it for each choice of the sweep, without --multirun")
    while not report.reported:
        with tempfile.TemporaryDirectory() as output, redirect_stdout(io.StringIO()), policy.rehearsing():
            runs.run(command, config.copy(), output)
        if not builds.finish():
            break
    if report.reported:
        raise OSError(f"the cache was not filled: {min(report.reported)}")
    print(f"The compiled code of this pipeline is in {cache.root()}")
