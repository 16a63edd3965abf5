"""Checks of arguments and inputs. Each error says what was expected, what came, and what to do."""

import difflib
import math
import re
from collections.abc import Callable, Collection, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class NotFittedError(RuntimeError):
    """A stage was used before `fit` or `load_state_dict` gave it a state."""


def check_int(name: str, value: object, low: int = 1, high: int = 2**31 - 1) -> int:
    """Return `value` as an int, if it is a whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, got {value!r}")
    return int(value)


def check_ints(name: str, values: object, low: int = 1, high: int = 2**31 - 1) -> tuple[int, ...]:
    """Return `values` as a tuple, if it is a non-empty sequence of whole numbers in [low, high]."""
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ValueError(f"{name} must be a non-empty list of whole numbers, got {values!r}")
    return tuple(check_int(f"each of {name}", value, low, high) for value in values)


def check_list(name: str, values: object, check: Callable[..., T], **limits: Any) -> tuple[T, ...]:
    """Return one value, or a non-empty sequence of them, as a tuple of values that pass `check`."""
    if isinstance(values, str) or not isinstance(values, Sequence):
        return (check(name, values, **limits),)
    if not values:
        raise ValueError(f"{name} must be one value or a list of them, got an empty list")
    return tuple(check(f"each of {name}", value, **limits) for value in values)


def check_pair(name: str, value: object, high: int, low: int = 1) -> tuple[int, int]:
    """Return (rows, columns) from such a pair, or from one number that stands for both."""
    pair = check_ints(name, value if isinstance(value, Sequence) else (value, value), low, high)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one number or a pair (rows, columns), got {value!r}")
    return pair[0], pair[1]


def check_float(name: str, value: object, *, low: float | None = None, high: float = math.inf) -> float:
    """Return `value` as a float, if it is finite and in [low, high]. Without `low` it must be above 0."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (-math.inf < number < math.inf and number <= high and (number > 0 if low is None else number >= low)):
        bounds = " above 0" if low is None else f" of {low} or more" if low > -math.inf else ""
        raise ValueError(
            f"{name} must be a number{bounds}{f' and at most {high}' if high < math.inf else ''}, got {value!r}"
        )
    return number


def check_bool(name: str, value: object) -> bool:
    """Return `value`, if it is a bool. A string such as "no" would otherwise count as true."""
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, got {value!r}")
    return value


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        meant = "".join(f"; did you mean {each!r}?" for each in difflib.get_close_matches(str(value), choices, 1))
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}{meant}")
    return value


def check_text(name: str, value: object) -> str:
    """Return `value`, if it is a string."""
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a name, got {value!r}")
    return value


def check_pattern(name: str, value: str) -> re.Pattern[str]:
    """Return `value` compiled, if it is a regular expression."""
    try:
        return re.compile(value)
    except (re.error, TypeError) as error:
        raise ValueError(f"{name} must be a regular expression, got {value!r}: {error}") from None


def check_seed(seed: object) -> int:
    """Return `seed`, if every random generator accepts it."""
    return check_int("seed", seed, 0, 2**63 - 1)


def check_tensor(owner: object, x: object) -> None:
    """Require a torch tensor."""
    if not isinstance(x, Tensor):
        remedies = {"ndarray": "torch.as_tensor", "list": "torch.stack, or one call for each size"}
        remedy = remedies.get(type(x).__name__, "torch.as_tensor, or torchfeat.data.read_image for a file")
        raise TypeError(f"{name_of(owner)} expects a torch.Tensor, got {type(x).__name__}; use {remedy}")


def check_pixel_type(x: Tensor) -> None:
    """Require a type whose range is known."""
    if not x.is_floating_point() and x.dtype not in (torch.uint8, torch.uint16):
        raise TypeError(
            f"expected floating point, uint8 or uint16 values, got {x.dtype}, whose range is unknown; "
            "convert with .float(), and scale pixels to [0, 1]"
        )


def check_images(owner: object, images: Tensor, least: int | tuple[int, int] = 1) -> None:
    """Require a batch `(B, C, H, W)` of at least `least` pixels a side, or (rows, columns)."""
    check_tensor(owner, images)
    if images.ndim != 4:
        raise ValueError(
            f"{name_of(owner)} expects images (B, C, H, W), got shape {tuple(images.shape)}; "
            "add the missing axes, as in image[None]"
        )
    check_pixel_type(images)
    height, width = (least, least) if isinstance(least, int) else least
    if images.shape[2] < height or images.shape[3] < width:
        channels_last = images.shape[3] in (1, 3, 4) and images.shape[1] > 4
        remedy = "if the channels are last, use permute(0, 3, 1, 2)" if channels_last else "enlarge them with Resize"
        raise ValueError(
            f"{name_of(owner)} needs images of at least {height} x {width} pixels, got {images.shape[2]} x "
            f"{images.shape[3]} (axes are B, C, H, W); {remedy}"
        )


def check_features(owner: object, x: Tensor, dimension: int | None = None) -> None:
    """Require features on axis 1, and `dimension` of them if that is given."""
    check_tensor(owner, x)
    if x.ndim < 2 or x.shape[1] == 0:
        raise ValueError(
            f"{name_of(owner)} expects features on axis 1, as in (B, D), (B, D, N) or (B, D, H, W), "
            f"got shape {tuple(x.shape)}; add the missing axis"
        )
    if dimension is not None and x.shape[1] != dimension:
        raise ValueError(
            f"{name_of(owner)} expects {dimension} features on axis 1, as in its training data, got shape "
            f"{tuple(x.shape)}; prepare all inputs alike (Resize gives images one size)"
        )


def check_vectors(owner: object, x: Tensor, dimension: int | None = None) -> None:
    """Require one vector a sample, `(B, D)`."""
    check_features(owner, x, dimension if isinstance(x, Tensor) and x.ndim == 2 else None)
    if x.ndim != 2:
        raise ValueError(
            f"{name_of(owner)} expects vectors (B, D), got shape {tuple(x.shape)}; put Flatten or BagOfWords before it"
        )


def name_of(owner: object) -> str:
    """Return what an error calls a stage, or a function that gives its own name."""
    return owner if isinstance(owner, str) else type(owner).__name__
