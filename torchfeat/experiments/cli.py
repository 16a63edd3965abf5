"""The command line. It imports Hydra only once there is a config to compose, and torch once there is a task to run."""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from torchfeat.experiments import catalog

_EXAMPLES = """examples:
  torchfeat                                    train and test on sample photographs
  torchfeat data.root=~/scenes output=runs/a   a folder with a subfolder for each class
  torchfeat experiment=scene15_pyramid data.root=~/scene15
  torchfeat -m data.root=~/scenes encoder=hard,soft codebook.n_clusters=200,400
  torchfeat task=predict model=runs/a data.root=~/new
  torchfeat pipeline=detector data.root=~/streets data.boxes=~/streets/cars.json output=runs/cars
  torchfeat task=detect model=runs/cars data.root=~/new
  torchfeat task=inspect data.root=~/mvtec/bottle
  torchfeat task=search model=runs/a data.root=~/photos query=~/bridge.jpg
  torchfeat pipeline=circles data.root=~/coins.jpg
  torchfeat --compile pipeline=hog             compile ahead of time, as for a container image"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program, and return its exit status."""
    parser = argparse.ArgumentParser(
        "torchfeat", description="Train, test and apply classical image representations.", add_help=False
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="a setting or a choice, in Hydra's syntax")
    parser.add_argument("-h", "--help", action="store_true", help="print this, and stop")
    parser.add_argument("-c", "--cfg", action="store_true", help="print all settings, and stop")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("--compile", action="store_true", help="only fill the cache of compiled code for this pipeline")
    parser.add_argument("-cd", "--config-dir", type=Path, metavar="DIR", help="a folder of your configs and modules")
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        own = options.config_dir and options.config_dir.expanduser()
        print(parser.format_help(), catalog.overview(own), "", _EXAMPLES, sep="\n")
        return 0

    from torchfeat.experiments import mistakes

    try:
        _start(options, is_whole_process=arguments is None)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not mistakes.is_mistake(error) or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"torchfeat: error: {mistakes.one_line(error)}", file=sys.stderr)
        return 1
    return 0


def _start(options: argparse.Namespace, *, is_whole_process: bool) -> None:
    if is_whole_process:  # Searching torch's own objects for garbage, from its import to the exit, takes a second.
        gc.disable()

    from omegaconf import OmegaConf

    from torchfeat.experiments import configs, console
    from torchfeat.experiments.command import Command

    with console.logging_to_terminal():
        folder = options.config_dir and configs.own_folder(options.config_dir)
        command = Command(tuple(options.overrides), folder, options.multirun)
        config = configs.compose(command)
        if options.cfg:
            print(OmegaConf.to_yaml(config), end="")
            return

        from torchfeat.experiments import precompile, runs

        if is_whole_process:
            gc.freeze()
            gc.enable()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # What matters about a file is reported with its name.
            (precompile.precompile if options.compile else runs.start)(command, config)
