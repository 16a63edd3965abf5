"""The base class of every stage: arguments, fitted state, precision and `fit`."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from torchfeat._runtime.policy import job
from torchfeat.core.checks import NotFittedError, check_bool, check_choice
from torchfeat.core.numerics import no_autocast
from torchfeat.core.ranks import Ranks
from torchfeat.core.shards import shared
from torchfeat.core.streams import Stream, excerpt

S = TypeVar("S", bound="Stage")

REGISTRY: dict[str, type["Stage"]] = {}
"""The classes that a model file may name."""

restoring: ContextVar[bool] = ContextVar("restoring", default=False)
"""Whether stages are being built to take a state that is at hand. Their constructors then fetch and read nothing."""


class Stage(nn.Module):
    """A batched, differentiable step from images towards decisions.

    A subclass stores each constructor argument under its own name, and defines `forward`. If it learns from data, it
    declares its tensors with `register_fitted` and assigns them in `_fit` with `set_fitted`. Its repr, `clone` and
    saving follow from that.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    _keeps_children_precise: ClassVar[bool] = False
    """Whether the modules inside are this stage's own state, which never drops below float32."""
    _anchor: Tensor

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        REGISTRY[cls.registered_name()] = cls

    def __init__(self) -> None:
        super().__init__()
        self._fitted: list[str] = []
        self._kept = False
        # An empty tensor that follows `.to()`, so that a stage with no state knows its device and type too.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @classmethod
    def registered_name(cls) -> str:
        """Return the name under which model files know this class."""
        return cls.__name__ if cls.__module__.startswith("torchfeat.") else f"{cls.__module__}.{cls.__qualname__}"

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Self:
        """Build the variant of a paper or another library, with any of its arguments replaced."""
        if not cls.presets:
            raise ValueError(f"{cls.__name__} has no presets; call {cls.__name__}(...) instead")
        return cls(**{**cls.presets[check_choice("the preset", name, cls.presets)], **overrides})

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        if missing := [name for name in names if not hasattr(self, name)]:
            raise TypeError(f"{type(self).__name__} must store each argument under its own name, but lacks {missing}")
        return {name: getattr(self, name) for name in names}

    def clone(self) -> Self:
        """Return an unfitted stage with the same arguments. Modules that are not stages are shared."""
        arguments = {name: _cloned(value) for name, value in self.arguments().items()}
        return type(self)(**arguments).to(self._anchor)

    def extra_repr(self) -> str:
        shown = {name: value for name, value in self.arguments().items() if not isinstance(value, nn.Module)}
        return ", ".join(
            f"{name}=tensor{tuple(value.shape)}" if isinstance(value, Tensor) else f"{name}={value!r}"
            for name, value in shown.items()
        )

    def result_type(self, x: Tensor) -> torch.dtype:
        """Return the type of features computed from `x`: its own, or for integer pixels the stage's."""
        return x.dtype if x.is_floating_point() else self._anchor.dtype

    def working_type(self, x: Tensor) -> torch.dtype:
        """Return the type in which to compute on `x`, which is never below float32."""
        return torch.promote_types(self.result_type(x), torch.float32)

    # Fitting

    def fit(
        self,
        data: Tensor | Iterable[Any],
        labels: Tensor | None = None,
        *,
        keep: Iterable[str] = (),
        distributed: Any = False,
    ) -> Self:
        """Learn from data, without gradients. If that fails, the earlier state stays.

        Args:
            data: A tensor, or a re-iterable such as a `DataLoader` whose batches are `x` or `(x, y)`. Batches move to
                the stage's GPU. The state of a stage on the CPU goes to where the data is.
            labels: One for each sample of a tensor.
            keep: Names of fitted parts to leave as they are, such as `"reduce"` or `"words.encoder.codebook"`.
            distributed: True, or a process group, makes `data` this rank's shard of the data of one fit. Every rank
                must call `fit`, also with an empty shard, and all end with the same state.
        """
        with job(lambda: self._rehearse(data, labels)), self._fitting(keep, distributed) as ranks:
            if self.learns:
                self._fit(shared(self._stream(data, labels), ranks, data))
        return self

    def _rehearse(self, data: Any, labels: Any) -> None:
        """Fit a clone on a little of the data, and use it."""
        if is_built_in(self) and (few := excerpt(data, labels)):
            clone = self.clone().fit(*few)
            with torch.no_grad():
                clone(next(iter(clone._stream(*few))).x[:2])

    def _fit(self, stream: Stream) -> None:
        """Set the fitted tensors of this stage and of its parts."""
        raise NotImplementedError(f"{type(self).__name__} has state to fit, so it must define _fit")

    def _stream(self, data: Any, labels: Any = None) -> Stream:
        return Stream.of(data, labels, None if self._anchor.is_cpu else self._anchor.device)

    @contextmanager
    def _fitting(self, keep: Iterable[str] = (), distributed: Any = False) -> Iterator[Ranks]:
        """Enter evaluation mode and full precision, and restore the state after an error."""
        ranks, keep = Ranks.of(distributed), [keep] if isinstance(keep, str) else keep
        parts = dict(self.named_modules(remove_duplicate=False))
        kept = [parts[check_choice("each name in keep", name, list(parts)[1:])] for name in keep]
        stages = [part for part in kept if isinstance(part, Stage)]
        for stage in stages:
            stage.check_fitted(deep=True)
        modes = {part: part.training for part in parts.values()}
        owners = [part for part in modes if isinstance(part, Stage)]
        state = [(owner, name, getattr(owner, name).data) for owner in owners for name in owner._fitted]
        try:
            for stage in stages:
                stage._kept = True
            self.eval()
            # Tensors made in inference mode could not be trained, or even differentiated through, afterwards.
            cpu, cuda = torch.device("cpu"), torch.device("cuda")
            with torch.inference_mode(False), torch.no_grad(), no_autocast(cpu), no_autocast(cuda), job():
                yield ranks
                if ranks.size > 1:  # Processors of two kinds may round the same steps differently.
                    values = ranks.first([getattr(owner, name).data for owner, name, _ in state])
                    for (owner, name, _), value in zip(state, values, strict=True):
                        owner._assign(name, value)
        except BaseException:
            for owner, name, value in state:
                owner._assign(name, value)
            raise
        finally:
            for stage in stages:
                stage._kept = False
            for part, training in modes.items():
                part.training = training

    @property
    def learns(self) -> bool:
        """Whether `fit` has anything to set in this stage or its parts."""
        return not self._kept and (bool(self._fitted) or any(learns(child) for child in self.children()))

    @property
    def is_fitted(self) -> bool:
        """Whether this stage and all its parts are ready for use."""
        stages = [part for part in self.modules() if isinstance(part, Stage)]
        return all(getattr(stage, name).numel() for stage in stages for name in stage._fitted)

    def check_fitted(self, *, deep: bool = False) -> None:
        """Raise `NotFittedError` unless this stage's own tensors, or with `deep` its parts' too, are set."""
        if not (self.is_fitted if deep else all(getattr(self, name).numel() for name in self._fitted)):
            raise NotFittedError(f"{type(self).__name__} is not fitted; call fit or load_state_dict first")

    # State

    def register_fitted(self, name: str, *, trainable: bool = False, dtype: torch.dtype = torch.float32) -> None:
        """Declare a tensor that `fit` will set: an empty buffer, or an empty parameter if `trainable`."""
        self._fitted.append(name)
        if check_bool("trainable", trainable):
            self.register_parameter(name, nn.Parameter(torch.empty(0, dtype=dtype)))
        else:
            self.register_buffer(name, torch.empty(0, dtype=dtype))

    def set_fitted(self, **tensors: Tensor) -> None:
        """Store copies of fitted tensors, in at least the precision that the stage has."""
        for name, value in tensors.items():
            dtype = torch.promote_types(getattr(self, name).dtype, value.dtype)
            self._assign(name, value.detach().to(dtype, copy=True, memory_format=torch.contiguous_format))

    def _assign(self, name: str, value: Tensor) -> None:
        current = getattr(self, name)
        if isinstance(current, nn.Parameter):
            # The object stays the same, so an optimiser that already holds it goes on training it.
            current.data, current.grad = value, None
        else:
            setattr(self, name, value)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in self._fitted:
            current, saved = getattr(self, name), state_dict.get(prefix + name)
            if isinstance(saved, Tensor) and saved.shape != current.shape:
                self._assign(
                    name, current.new_empty(saved.shape, dtype=torch.promote_types(current.dtype, saved.dtype))
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `.to()`, `.half()` and the like, but keep the state in float32 or better."""

        def convert(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            if tensor is not self._anchor and result.is_floating_point() and result.itemsize < 4:
                return tensor.to(result.device, torch.float32 if tensor.is_floating_point() else tensor.dtype)
            return result

        for child in self.children() if recurse else ():
            child._apply(convert if self._keeps_children_precise else fn)
        return super()._apply(convert, recurse=False)


def learns(module: nn.Module) -> bool:
    """Tell whether `module` is a stage that `fit` has to visit."""
    return isinstance(module, Stage) and module.learns


def is_built_in(model: nn.Module) -> bool:
    """Tell whether all of a model is torchfeat's own. Other modules may keep state, so no job rehearses on them."""
    return all(type(part).__module__.startswith("torchfeat.") for part in model.modules())


def fit_part(module: nn.Module, stream: Stream) -> None:
    """Fit a part of a stage, unless it has nothing to learn or is being kept."""
    if isinstance(module, Stage) and module.learns:
        module._fit(stream)


def fitted_clone(stage: S, x: Tensor, labels: Tensor | None = None) -> S:
    """Return a stage like this one that is fitted on other data, or itself if it is being kept."""
    return stage.clone().fit(x, labels) if stage.learns else stage


def part_or(default: Callable[[], S], name: str, given: object, kind: type[S]) -> S:
    """Return the stage that was given for a part, or for None the default."""
    if given is not None and not isinstance(given, kind):
        raise TypeError(f"{name} must be a {kind.__name__} or None, got {given!r}")
    return default() if given is None else given


def _cloned(value: Any) -> Any:
    return value.clone() if isinstance(value, Stage | Tensor) else value
