"""The feature maps of a torchvision network."""

import copy
import math
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchfeat.core.checks import check_bool, check_images, check_list, check_seed, check_text
from torchfeat.core.layout import to_float
from torchfeat.core.numerics import no_autocast
from torchfeat.core.stage import Stage, restoring
from torchfeat.filters.color import check_gray_or_rgb


class Backbone(Stage):
    """A frozen image classifier of torchvision as a descriptor: `(B, 1 or 3, H, W)` to `(B, D, H', W')`.

    Images are normalised as the network's own were, and are not resized. It is always in evaluation mode, and runs only
    as far as its last layer in use. A model file holds its weights, so loading one downloads nothing. On a GPU its
    convolutions follow torch's TF32 setting.

    Args:
        name: Any classifier of `torchvision.models`. A vision transformer takes only its own image size.
        layers: Names of its modules. Their maps are resampled to the size of the first, and joined.
        weights: A name that torchvision knows, which it downloads once; the path of a `state_dict` with torchvision's
            keys, as `.safetensors` or `.pth`; or None for random weights.
        seed: Decides random weights.
        trainable: Make the weights parameters.

    Example:
        >>> Backbone("resnet18", weights=None)(torch.rand(2, 3, 64, 96)).shape
        torch.Size([2, 384, 8, 12])
    """

    _keeps_children_precise = True
    pixel_mean: Tensor
    pixel_deviation: Tensor

    def __init__(
        self,
        name: str = "resnet18",
        layers: str | Sequence[str] = ("layer2", "layer3"),
        *,
        weights: str | Path | None = "DEFAULT",
        seed: int = 0,
        trainable: bool = False,
    ) -> None:
        from torchvision import models

        super().__init__()
        if name not in models.list_models(models):
            raise ValueError(f"name must be a classifier of torchvision.models, such as 'resnet50', got {name!r}")
        self.name, self.layers = name, check_list("layers", layers, check_text)
        self.weights = None if weights is None else str(weights)
        self.seed, self.trainable = check_seed(seed), check_bool("trainable", trainable)
        known = models.get_model_weights(name).__members__
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            self.network = _up_to(models.get_model(name).eval(), self.layers)
        if self.weights is not None and not restoring.get():
            self._take(_download(name, self.weights) if self.weights in known else _read(self.weights, list(known)))
        if not trainable:
            _freeze(self.network)
        preparation = known.get(self.weights, known["DEFAULT"]).transforms()
        self.register_buffer("pixel_mean", torch.tensor(preparation.mean, device="cpu").view(3, 1, 1))
        self.register_buffer("pixel_deviation", torch.tensor(preparation.std, device="cpu").view(3, 1, 1))
        self._measure(preparation.crop_size[0])

    def forward(self, images: Tensor) -> Tensor:
        check_images(self, images, least=self._least)
        check_gray_or_rgb(images)
        if "tokens" in self._layouts and images.shape[2:] != (self._least, self._least):
            raise ValueError(
                f"{self.name} takes only images of {self._least} x {self._least} pixels, got {images.shape[2]} x "
                f"{images.shape[3]}; put Resize before it"
            )
        with no_autocast(images.device):
            pixels = (to_float(images, self.working_type(images)) - self.pixel_mean) / self.pixel_deviation
            outputs = self._outputs(pixels.to(self.pixel_mean.dtype))
            first, *others = [_as_map(each, layout) for each, layout in zip(outputs, self._layouts, strict=True)]
            maps = [first, *[F.interpolate(each, first.shape[2:], mode="bilinear") for each in others]]
        return torch.cat(maps, 1).to(self.result_type(images))

    def train(self, mode: bool = True) -> Self:
        """Keep the network's batch statistics, so that a sample never depends on its batch."""
        self.training = mode
        return self

    def clone(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"Backbone({self.extra_repr()})"

    def _outputs(self, pixels: Tensor) -> list[Tensor]:
        outputs = self.network(pixels)
        return [outputs[layer] for layer in self.layers]

    def _take(self, state: dict[str, Tensor]) -> None:
        try:
            lacking = self.network.load_state_dict(state, strict=False).missing_keys
        except RuntimeError:
            lacking = ["the right shapes"]
        if lacking:
            raise ValueError(f"{self.weights} is not a state_dict of torchvision's {self.name}: it lacks {lacking[0]}")

    @torch.no_grad()
    def _measure(self, side: int) -> None:
        """Find the layout of each layer, and `out_channels`, `stride` and `offset`, from blank images."""
        outputs = self._outputs(self.pixel_mean.new_zeros(1, 3, side, side))
        self._layouts = [_layout(name, each) for name, each in zip(self.layers, outputs, strict=True)]
        shapes = [_as_map(each, layout).shape for each, layout in zip(outputs, self._layouts, strict=True)]
        strides = [2 ** round(math.log2(side / shape[2])) for shape in shapes]
        self.out_channels, self.stride = sum(shape[1] for shape in shapes), strides[0]
        self.offset = (side - 1 - (shapes[0][2] - 1) * self.stride) / 2
        if "tokens" in self._layouts:
            self._least = side
            return
        # Where one more pixel adds a position, the network pads so that the first is centred on the corner.
        odd = self._outputs(self.pixel_mean.new_zeros(1, 3, shapes[0][2] * self.stride + 1, side))[0]
        self.offset = 0.0 if _as_map(odd, self._layouts[0]).shape[2] > shapes[0][2] else self.offset
        self._least = max(side - (shape[2] - 1) * stride for shape, stride in zip(shapes, strides, strict=True))


def _up_to(network: nn.Module, layers: tuple[str, ...]) -> nn.Module:
    """Return the part of a network that computes `layers`."""
    from torchvision.models.feature_extraction import create_feature_extractor

    modules = dict(network.named_modules())
    if not layers or len(set(layers)) < len(layers) or not all(layer and layer in modules for layer in layers):
        depth = next(level for level in (0, 1, 2) if level == 2 or sum(n.count(".") <= level for n in modules) > 8)
        examples = ", ".join(name for name in modules if name and name.count(".") <= depth)
        raise ValueError(f"layers must name different modules of the network, such as {examples}; got {layers!r}")
    part = create_feature_extractor(network, list(layers), suppress_diff_warning=True).eval()
    return torch.fx.GraphModule(part, part.graph).eval()  # A copy of torchvision's own class is back in training mode.


def _download(name: str, weights: str) -> dict[str, Tensor]:
    from torchvision import models

    try:
        with torch.random.fork_rng(devices=[]):
            return models.get_model(name, weights=weights, progress=False).state_dict()
    except OSError as error:
        raise OSError(f"cannot download the weights of {name} ({error}); give the path of a file instead") from error


def _read(file: str, names: list[str]) -> dict[str, Tensor]:
    path = Path(file).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"weights must be None, a file or one of {', '.join(names)}; there is no file {path}")
    try:
        is_pickle = path.suffix != ".safetensors"
        return dict(torch.load(path, "cpu", weights_only=True)) if is_pickle else safetensors.torch.load_file(path)
    except (EOFError, RuntimeError, TypeError, ValueError, pickle.UnpicklingError, safetensors.SafetensorError):
        raise ValueError(f"{path} is truncated, or holds something other than a state_dict") from None


def _layout(name: str, output: Tensor) -> str:
    """Tell the axes of a layer's output for a square image."""
    if output.ndim == 3:
        return "tokens"
    if output.ndim != 4:
        raise ValueError(f"the layer {name!r} gives shape {tuple(output.shape)}, not a map; choose an earlier one")
    return "channels first" if output.shape[2] == output.shape[3] else "channels last"


def _as_map(output: Tensor, layout: str) -> Tensor:
    if layout == "tokens":
        side = math.isqrt(output.shape[1])
        output = output[:, -side * side :].unflatten(1, (side, side))  # A class token comes first.
    return output if layout == "channels first" else output.movedim(3, 1)


def _freeze(module: nn.Module) -> None:
    """Turn each parameter of a foreign module into a buffer of the same name."""
    for part in module.modules():
        for name, parameter in list(part.named_parameters(recurse=False)):
            delattr(part, name)
            part.register_buffer(name, parameter.detach())
