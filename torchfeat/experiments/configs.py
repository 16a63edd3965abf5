"""Composing configs and sweeping over them with Hydra, and saying which name was meant when that fails."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import ConfigCompositionException, MissingConfigException
from omegaconf import DictConfig, OmegaConf

from torchfeat.experiments import catalog
from torchfeat.experiments.command import Command, quoted

log = logging.getLogger("torchfeat")

_CLOSED = ("data", "split", "finetune", "detection", "inspection", "extraction", "search")
"""The sections in which a key that the program does not know can only be a slip."""


def own_folder(folder: Path) -> Path:
    """Check the user's folder of configs and modules, and say which built-in configs it replaces."""
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no config folder {folder}")
    if (folder / "config.yaml").exists():
        raise ValueError(f"{folder / 'config.yaml'} would hide all the program's settings; move it into experiment/")
    for file in sorted(folder.glob("*/*.yaml")):
        if (catalog.BUILT_IN / file.relative_to(folder)).exists():
            log.info("%s replaces the built-in %s=%s", file, file.parent.name, file.stem)
    return folder


def compose(command: Command) -> DictConfig:
    """Return the config of a run, or of the first run of a sweep."""
    with _hydra(command) as (program, overrides):
        if command.is_sweep:
            overrides = [_first_of(each, program.config_loader) for each in overrides]
        config = hydra.compose("config", overrides)
    _check_names(config)
    return config


def sweep(command: Command, job: Callable[[DictConfig], Any], folder: Path) -> list[tuple[dict[str, str], Any]]:
    """Run `job` on each combination through Hydra's launcher. Return the settings that vary, and each result."""
    with _hydra(command) as (program, overrides):
        batches = program.multirun("config", job, [*overrides, f"hydra.sweep.dir={quoted(str(folder))}"], False)
    runs = [run for batch in batches for run in batch]
    settings = [dict(each.partition("=")[::2] for each in run.overrides) for run in runs]
    varying = [key for key in settings[0] if len({each[key] for each in settings}) > 1]
    return [({key: each[key] for key in varying}, run.return_value) for each, run in zip(settings, runs, strict=True)]


def running_job(command: Command) -> tuple[int, Command]:
    """Return the number of the sweep's job that is running, and the command of that job alone."""
    job = HydraConfig.get()
    return job.job.num, replace(command, arguments=tuple(job.overrides.task), is_sweep=False)


@contextmanager
def _hydra(command: Command) -> Iterator[tuple[Any, list[str]]]:
    """Start Hydra, with the user's folder ahead of the built-in one. Yield it, and the overrides."""
    overrides = command.overrides()
    _check_headers(command)
    try:
        with hydra.initialize_config_dir(str(catalog.BUILT_IN), version_base="1.3"):
            program: Any = GlobalHydra.instance().hydra
            if command.folder:
                (path := program.config_loader.get_search_path()).prepend("user", f"file://{command.folder}")
                program.config_loader.repository.initialize_sources(path)
            yield program, overrides
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise ValueError(f"a config in {command.folder} is not YAML in UTF-8: {error}") from error
    except RecursionError:
        raise ValueError(f"a config in {command.folder} is among its own defaults; give it a new name") from None
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise
        raise ValueError(_unknown_choice(group, name, error.options)) from error
    except ConfigCompositionException as error:
        if not (match := re.match(r"Could not override '([^']+)'", str(error))):
            raise
        raise ValueError(_unknown_key(match[1], command)) from error


def _check_headers(command: Command) -> None:
    """Refuse an experiment of the user's whose settings Hydra would file under its name, where nothing reads them."""
    for group, _, names in (each.lstrip("+").partition("=") for each in command.arguments):
        for name in names.split(",") if group == "experiment" and command.folder else ():
            file = Path(str(command.folder), group, f"{name}.yaml")
            if file.is_file() and not re.match(r"\s*#\s*@package\b", file.read_text("utf-8-sig", "replace")):
                raise ValueError(f"{file} must begin with the line '# @package _global_'")


def _first_of(override: str, loader: ConfigLoader) -> str:
    """Return an override with the first of its values, once all are known to exist."""
    (parsed,) = OverridesParser.create(loader).parse_overrides([override])
    if not parsed.is_sweep_override():
        return override
    key, values = parsed.get_key_element(), list(parsed.sweep_string_iterator())
    if not values:
        raise ValueError(f"{override} has no values to sweep over")
    choices = [*catalog.TASKS] if key == "task" else loader.get_group_options(key)
    for value in values:
        if choices and value not in (*choices, "null"):
            raise ValueError(_unknown_choice(key, value, choices))
    return f"{key}={values[0]}"


def _unknown_choice(group: str, name: str, choices: Collection[str]) -> str:
    return f"there is no {group}={name}; {catalog.hint(name, choices, 'the choices are ' + ', '.join(choices))}"


def _unknown_key(key: str, command: Command) -> str:
    groups = catalog.groups(command.folder)
    if key in groups:
        return f"this pipeline has no slot {key}; choose another pipeline, or see its slots with --cfg"
    chosen = [each for each in command.arguments if each.partition("=")[0] in ("task", *groups)]
    config: Any = OmegaConf.to_container(compose(replace(command, arguments=tuple(chosen))))
    parent, _, name = key.rpartition(".")
    if isinstance(stage := dict(_nodes(config)).get(parent), dict) and "_target_" in stage:
        from torchfeat.experiments.models import arguments_of  # It imports torch, which other mistakes need not await.

        with command.modules_importable():
            others = [f"{parent}.{each}" for each in arguments_of(stage["_target_"]) or () if each not in stage]
        if key in others:
            return f"{name} is not among the settings of {parent}, but its stage takes it; write +{key}"
    else:
        others = []
    names = [*groups, *(each for each, _ in _nodes(config) if "._" not in each), *(f"+{each}" for each in others)]
    return f"there is no setting {key}; {catalog.hint(key, dict.fromkeys(names), '--cfg lists all that there are')}"


def _nodes(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value and each section under its dotted key."""
    for key, value in config.items():
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping):
            yield from _nodes(value, f"{prefix}{key}.")


def _check_names(config: DictConfig) -> None:
    """Find the slips that Hydra lets pass: in the task, after a `+`, and in the user's own files."""
    known = yaml.safe_load((catalog.BUILT_IN / "config.yaml").read_text("utf-8"))
    for section in _CLOSED:
        if not isinstance(config[section], DictConfig):
            raise ValueError(f"{section} is a section, so it cannot be {config[section]!r}; --cfg lists its settings")
        for key in config[section].keys() - known[section].keys():
            remedy = catalog.hint(f"{section}.{key}", dict(_nodes(known)), "--cfg lists all that there are")
            raise ValueError(f"there is no setting {section}.{key}; {remedy}")
    if config.task not in [*catalog.TASKS]:
        raise ValueError(_unknown_choice("task", str(config.task), catalog.TASKS))
