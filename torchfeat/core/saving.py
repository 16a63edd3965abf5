"""Model files: safetensors, with the format version and the stages' arguments as JSON in the metadata.

Loading builds only subclasses of `Stage` that the process has already defined. It imports and unpickles nothing.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from torchfeat.core.files import write_atomically
from torchfeat.core.stage import REGISTRY, Stage, restoring

FORMAT = 1


def save(model: nn.Module, path: str | os.PathLike[str], notes: Mapping[str, Any] | None = None) -> None:
    """Write a stage or a pipeline, fitted or not, to one file. An earlier file is replaced only by a whole one.

    Args:
        model: It must consist of stages.
        path: By convention it ends in `.safetensors`. Missing folders are made.
        notes: JSON values to keep beside the model, such as class names. They default to the `notes` of a model that
            was loaded.
    """
    metadata = {
        "torchfeat_format": str(FORMAT),
        "config": json.dumps(describe(model)),
        "notes": json.dumps(getattr(model, "notes", {}) if notes is None else notes),
    }
    # Copies, since safetensors refuses tensors that share memory.
    state = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in model.state_dict().items()}
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, safetensors.torch.save(state, metadata))


def load(path: str | os.PathLike[str], device: torch.device | str = "cpu") -> Any:
    """Read a model that `save` wrote onto `device`. Its notes are in the attribute `notes`."""
    source = Path(path).expanduser()
    if not source.is_file():
        remedy = "; name the file in that folder, such as model.safetensors" if source.is_dir() else ""
        raise FileNotFoundError(f"there is no model file at {source}{remedy}")
    try:
        with safetensors.safe_open(source, "pt") as file:
            metadata = file.metadata() or {}
            state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{source} is truncated or not a safetensors file ({error})") from error
    version = metadata.get("torchfeat_format")
    if version is None:
        raise ValueError(f"{source} was not written by torchfeat.save; read it with safetensors itself")
    if version != str(FORMAT):
        raise ValueError(f"{source} has format {version}, newer than this torchfeat's {FORMAT}; upgrade torchfeat")
    token = restoring.set(True)
    try:
        model = _build(json.loads(metadata["config"]), state)
        model.load_state_dict(state)
        model.notes = json.loads(metadata["notes"])
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{source} cannot be loaded: {error}") from error
    finally:
        restoring.reset(token)
    return model.to(device)


def describe(model: object, prefix: str = "") -> dict[str, Any]:
    """Return the JSON config of a model, or raise an error that names the part that cannot be saved."""
    if not isinstance(model, Stage):
        raise TypeError(
            f"{prefix.rstrip('.') or 'the model'} is a {type(model).__name__}, and only torchfeat stages can be saved; "
            "subclass torchfeat.Stage, or keep model.state_dict() instead"
        )
    arguments = {}
    for name, value in model.arguments().items():
        if isinstance(value, nn.Module):
            arguments[name] = describe(value, f"{prefix}{name}.")
        elif isinstance(value, Tensor) and name in model.state_dict():
            arguments[name] = {"tensor": prefix + name}
        else:
            try:
                arguments[name] = {"value": json.loads(json.dumps(value))}
            except TypeError:
                raise TypeError(
                    f"argument {prefix}{name} must be a JSON value, a stage or a buffer, got {type(value).__name__}"
                ) from None
    return {"stage": model.registered_name(), "arguments": arguments}


def _build(config: dict[str, Any], state: dict[str, Tensor]) -> Any:
    if "value" in config:
        return config["value"]
    if "tensor" in config:
        return state[config["tensor"]]
    if config["stage"] not in REGISTRY:
        raise ValueError(f"it names the unknown stage {config['stage']!r}; import the module that defines it first")
    return REGISTRY[config["stage"]](**{name: _build(value, state) for name, value in config["arguments"].items()})
