"""From a config to its model: built from the pipeline's settings, or loaded from a file."""

import copy
import importlib
import inspect
import pkgutil
from typing import Any, TypeVar

import hydra
from omegaconf import DictConfig, OmegaConf

from torchfeat import Histogram, NearestNeighbors, Stage, load
from torchfeat.core.saving import describe
from torchfeat.core.stage import REGISTRY
from torchfeat.experiments import catalog, timing
from torchfeat.experiments.outputs import MODEL, expanded

S = TypeVar("S", bound=Stage)


def build_model(config: DictConfig, seed: int, kind: type[S]) -> S:
    """Build the config's pipeline with another seed, and check that it can be saved."""
    seeded = copy.deepcopy(config)
    seeded.seed = seed
    settings = OmegaConf.to_container(seeded.pipeline, resolve=True, throw_on_missing=True)
    _check_arguments(settings)
    model = hydra.utils.instantiate({"pipeline": settings}, _convert_="all")["pipeline"]
    if not isinstance(model, kind):
        raise TypeError(f"task={config.task} needs a pipeline that is a {kind.__name__}, got a {type(model).__name__}")
    describe(model)
    _check_ground_distance(model)
    return timing.watched(model)


def load_model(config: DictConfig, kind: type[Stage]) -> Any:
    """Load the fitted model that a config names, by its file or its run's folder."""
    if config.model is None or (config.data.root is None and config.task != "apply"):
        raise ValueError(
            f"task={config.task} needs model=, a saved model, and data.root=, an image or a folder of them"
        )
    for name in [config.imports] if isinstance(config.imports, str) else config.imports or ():
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise ValueError(f"cannot import {name}: {error}; --config-dir names the folder of your modules") from error
    path = expanded(config.model)
    try:
        model = load(path / MODEL if path.is_dir() else path).eval()
    except ValueError as error:
        if "unknown stage" not in str(error):
            raise
        raise ValueError(f"{error}, as in --config-dir FOLDER imports=MODULE") from error
    if not isinstance(model, kind):
        raise TypeError(
            f"task={config.task} needs a {kind.__name__}, but the model is a {type(model).__name__}; "
            "task=predict runs recognisers, and task=detect detectors"
        )
    model.check_fitted(deep=True)
    return timing.watched(model)


def arguments_of(target: str) -> list[str] | None:
    """Return the names of the arguments that a `_target_` takes, or None if it takes any."""
    try:
        function = pkgutil.resolve_name(target)
    except (AttributeError, ImportError) as error:
        remedy = "--config-dir names the folder of your modules"
        if target.startswith("torchfeat."):
            remedy = catalog.hint(target, [f"torchfeat.{name}" for name in REGISTRY if "." not in name], remedy)
        raise ValueError(f"cannot find the stage {target}: {error}; {remedy}") from error
    if inspect.ismethod(function) and function.__name__ == "preset":
        return ["name", *inspect.signature(function.__self__).parameters]  # type: ignore[arg-type]
    parameters = inspect.signature(function).parameters
    return None if any(each.kind == each.VAR_KEYWORD for each in parameters.values()) else list(parameters)


def _check_arguments(settings: object) -> None:
    if not isinstance(settings, dict):
        return
    if "_target_" in settings and (known := arguments_of(settings["_target_"])) is not None:
        for name in (name for name in map(str, settings) if name not in known and not name.startswith("_")):
            remedy = catalog.hint(name, known, f"it takes {', '.join(known) or 'none'}")
            raise ValueError(f"{settings['_target_']} has no argument {name}; {remedy}")
    for each in settings.values():
        _check_arguments(each)


def _check_ground_distance(model: Stage) -> None:
    """Refuse to move earth along the flattened bins of a joint histogram, which means nothing."""
    parts = list(model.modules())
    is_joint = any(isinstance(each, Histogram) and each.group != 1 for each in parts)
    if is_joint and any(isinstance(it, NearestNeighbors) and it.measure == "emd" and it.ground is None for it in parts):
        raise ValueError(
            "measure=emd takes the bins for a line, but those of a joint histogram are not; "
            "use features=channel_histograms, or give classifier.ground"
        )
