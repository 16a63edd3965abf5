"""Stages in series and in parallel."""

from collections.abc import Iterator
from typing import Any, overload

import torch
from torch import Tensor, nn

from torchfeat.core.keypoints import Keypoints, apply_stage
from torchfeat.core.stage import Stage, fit_part, learns
from torchfeat.core.streams import Stream


class _Container(Stage):
    """Named modules in order. Positional ones are named by their position, and `None` omits one."""

    takes_keypoints = True

    def __init__(self, /, *unnamed: nn.Module | None, **named: nn.Module | None) -> None:
        super().__init__()
        for name, module in [*((str(index), module) for index, module in enumerate(unnamed)), *named.items()]:
            if module is None:
                continue
            if not isinstance(module, nn.Module):
                raise TypeError(f"stage {name!r} must be an nn.Module instance or None, got {module!r}")
            if hasattr(self, name) or "." in name:
                raise ValueError(f"{name!r} cannot name a stage of a {type(self).__name__}; choose another name")
            self.add_module(name, module)

    def arguments(self) -> dict[str, Any]:
        return dict(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter([module for module in self._modules.values() if module is not None])

    def _share(self, stream: Stream) -> Stream:
        """Prepare `stream` for a pass by each stage that learns."""
        return stream if sum(map(learns, self)) < 2 else stream.for_several_passes()


class Pipeline(_Container):
    """Stages applied one after another. Any `nn.Module` can be one, and `None` omits one.

    `fit` fits the stages in order, each on the output of those before it. Data that several stages read is computed
    once if it fits in 256 MiB, and once for each of them otherwise. An index or a name gives a stage, and a slice
    gives a `Pipeline` that shares its stages with this one.

    Example:
        >>> images, labels = torch.rand(20, 1, 8, 8), torch.arange(20) % 2
        >>> model = Pipeline(pixels=Flatten(), reduce=PCA(5), classifier=NearestNeighbors()).fit(images, labels)
        >>> model[:-1](images).shape, model.predict(images[:4])
        (torch.Size([20, 5]), tensor([0, 1, 0, 1]))
    """

    def forward(self, x: Tensor) -> Tensor:
        for stage in self:
            x = apply_stage(stage, x)
        return x

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Return the decisions of the last stage, such as a classifier's labels."""
        return self._of_last("predict", "a classifier or a codebook")(self[:-1](x))

    @torch.no_grad()
    def detect(self, x: Tensor, *args: Any, **options: Any) -> list[dict[str, Tensor]]:
        """Return what the last stage finds in each image, such as the circles of a `HoughCircles`."""
        return self._of_last("detect", "a detector")(self[:-1](x), *args, **options)

    def _of_last(self, method: str, kind: str) -> Any:
        last = self[-1] if len(self) else None
        if not hasattr(last, method):
            raise TypeError(f"{method} needs {kind} as the last stage, got {type(last).__name__}")
        return getattr(last, method)

    @overload
    def __getitem__(self, key: slice) -> "Pipeline": ...
    @overload
    def __getitem__(self, key: int | str) -> nn.Module: ...
    def __getitem__(self, key: int | str | slice) -> nn.Module:
        if isinstance(key, str):
            return self.arguments()[key]
        if not isinstance(key, slice):
            return list(self)[key]
        part = Pipeline(**dict(list(self.arguments().items())[key]))
        part._anchor, part.training = self._anchor, self.training
        return part

    def _fit(self, stream: Stream) -> None:
        stream = self._share(stream)
        waiting = sum(map(learns, self))
        pending: list[nn.Module] = []
        for stage in self:
            if isinstance(stage, Stage) and stage.learns:
                waiting -= 1
                if pending:
                    stream, pending = stream.map(Pipeline(*pending)), []
                    stream = stream.replayed() if waiting else stream
                stage._fit(stream)
            pending.append(stage)


class Concat(_Container):
    """Branches applied to the same input, with their features joined on axis 1.

    Example:
        >>> Concat(pixels=Flatten(), thumbnail=Pipeline(Resize(2), Flatten()))(torch.rand(3, 1, 8, 8)).shape
        torch.Size([3, 68])
    """

    def __init__(self, /, *unnamed: nn.Module | None, **named: nn.Module | None) -> None:
        super().__init__(*unnamed, **named)
        if not len(self):
            raise ValueError("Concat needs at least one branch, got none")

    def forward(self, x: Tensor) -> Tensor:
        features = [branch(x) for branch in self]
        if any(isinstance(each, Keypoints) for each in features):
            raise ValueError("Concat joins tensors, but a branch gives keypoints; end each in BagOfWords")
        if any(each.shape[2:] != features[0].shape[2:] for each in features):
            shapes = {name: tuple(each.shape) for name, each in zip(self._modules, features, strict=True)}
            raise ValueError(f"branches may differ on axis 1 only, got {shapes}; end each in Flatten or BagOfWords")
        return torch.cat(features, 1)

    def _fit(self, stream: Stream) -> None:
        stream = self._share(stream)
        for branch in self:
            fit_part(branch, stream)
