"""All that the program knows about Hydra: overrides, composing, sweeping and building."""

import copy
import os
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import hydra
import torch
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException
from omegaconf import DictConfig, OmegaConf

from torchfeat.core.saving import describe
from torchfeat.core.stage import Stage
from torchfeat.experiments import launch

S = TypeVar("S", bound=Stage)

_PACKAGE = "torchfeat.conf"

_VERBATIM = {
    "data.root",
    "data.boxes",
    "data.test_boxes",
    "data.test_root",
    "data.pattern",
    "data.labels",
    "data.exclude",
    "data.category",
    "output",
    "model",
    "query",
    "split.groups",
}
"""Settings that are taken as typed. Hydra's grammar would reject or change many ordinary paths."""

_PIPELINE_OF = {"task=train_detector": "detector", "task=inspect": "inspect"}
"""The tasks that cannot use the default pipeline, and the one that each gets unless the user chooses."""


def overrides(arguments: Sequence[str], folder: Path | None = None, *, sweep: bool = False) -> list[str]:
    """Turn what the user typed, and their own folder of configs, into Hydra's overrides."""
    is_chosen = any(each.lstrip("+").startswith(("pipeline=", "experiment=")) for each in arguments)
    result = [f"pipeline={name}" for task, name in _PIPELINE_OF.items() if task in arguments and not is_chosen]
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals and not key.startswith("~"):
            raise ValueError(f"expected key=value, got {argument!r}; quote a path that has spaces, after data.root=")
        if key.lstrip("+") in _VERBATIM and value != "null":
            if not value:
                raise ValueError(f"{key} is empty; give it a value, or leave it out")
            is_list = sweep and key in ("data.root", "data.category", "model") and not Path(value).expanduser().exists()
            argument = f"{key}={','.join(map(_quoted, value.split(',') if is_list else [value]))}"
        try:
            OverridesParser.create().parse_overrides([argument])
        except OverrideParseException as error:
            raise ValueError(f"cannot parse {argument!r}: {str(error).splitlines()[0]}") from error
        result.append(argument)
    return result if folder is None else [*result, f"hydra.searchpath=[{_quoted(f'file://{_own_configs(folder)}')}]"]


def compose(overrides: Sequence[str] = ()) -> DictConfig:
    """Return the config of one run."""
    with hydra.initialize_config_module(_PACKAGE, version_base="1.3"):
        try:
            return hydra.compose("config", list(overrides))
        except yaml.YAMLError as error:
            raise ValueError(f"a config is not valid YAML: {error}") from error


def setting(overrides: Sequence[str], name: str) -> Any:
    """Return a top-level setting that all runs of a sweep share, such as `output`."""
    return compose([each for each in overrides if each.lstrip("+").startswith(f"{name}=")])[name]


def sweep(overrides: Sequence[str], job: Callable[[DictConfig], Any], folder: Path) -> list[tuple[dict[str, str], Any]]:
    """Run `job` on each combination through Hydra's launcher. Return the settings that vary, and each result."""
    with hydra.initialize_config_module(_PACKAGE, version_base="1.3"):
        program = GlobalHydra.instance().hydra
        assert program
        batches = program.multirun("config", job, [*overrides, f"hydra.sweep.dir={_quoted(str(folder))}"], False)
    runs = [run for batch in batches for run in batch]
    settings = [dict(each.partition("=")[::2] for each in run.overrides) for run in runs]
    varying = [key for key in settings[0] if len({each[key] for each in settings}) > 1]
    return [({key: each[key] for key in varying}, run.return_value) for each, run in zip(settings, runs, strict=True)]


def job_number() -> int:
    """Return the number of the sweep's job that is running."""
    return HydraConfig.get().job.num


def build_model(config: DictConfig, seed: int, kind: type[S]) -> S:
    """Build the config's pipeline with another seed, and check that it can be saved."""
    seeded = copy.deepcopy(config)
    seeded.seed = seed
    settings = OmegaConf.to_container(seeded.pipeline, resolve=True, throw_on_missing=True)
    model = hydra.utils.instantiate({"pipeline": settings}, _convert_="all")["pipeline"]
    if not isinstance(model, kind):
        raise TypeError(f"task={config.task} needs a pipeline that is a {kind.__name__}, got a {type(model).__name__}")
    describe(model)
    return model


def choose_device(name: object) -> torch.device:
    """Return the device that a setting names. `"auto"` is the GPU if there is one, and under torchrun the rank's."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and launch.is_launched():
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    present = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present:
        raise ValueError(f"device must be auto or one that this machine has ({', '.join(present)}), got {name!r}")
    return torch.device(str(name))


def overview() -> str:
    """List the built-in choices of each config group."""
    groups = sorted((group for group in resources.files(_PACKAGE).iterdir() if group.is_dir()), key=lambda g: g.name)
    choices = {
        group.name: sorted(file.name[:-5] for file in group.iterdir() if file.name.endswith(".yaml"))
        for group in groups
    }
    return "choices:\n" + "\n".join(f"  {name + '=':<12} {', '.join(each)}" for name, each in choices.items() if each)


def _quoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text  # Already in Hydra's quotes.
    if "${" in text and Path(text).expanduser().exists():
        text = text.replace("${", r"\${")
    return QuotedString(text, Quote.single).with_quotes()


def _own_configs(folder: Path) -> Path:
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no config folder {folder}")
    for file in [*folder.glob("*.yaml"), *folder.glob("*/*.yaml")]:
        if resources.files(_PACKAGE).joinpath(file.relative_to(folder).as_posix()).is_file():
            raise ValueError(f"{file} has the name of a built-in config, which would hide it; rename it")
    return folder
