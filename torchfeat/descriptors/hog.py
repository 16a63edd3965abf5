"""Histograms of oriented gradients (Dalal and Triggs 2005).

`cells` fixes the gradient and the bins, and `block_norms` the normalisation. A position of the map is a block, whose
channel `(row * columns + column) * bins + bin` is a bin of one of its cells. The first block begins at pixel (0, 0),
and a side of H pixels gives (H - block_size * cell_size) // step + 1 blocks. Votes stay inside their block.
"""

import math
from collections.abc import Sequence

from torch import Tensor

from torchfeat.core.checks import check_bool, check_choice, check_float, check_pair
from torchfeat.descriptors.block_norms import NORMS, felzenszwalb_features, normalize_blocks
from torchfeat.descriptors.cells import MAX_EXTENT, Layout, OrientedHistograms, cell_weight

_HARD = {"interpolate_angle": False, "interpolate_space": False, "sigma": None, "intensity": "linear"}

# The axes of (B, channel, cell row, cell column, bin, y, x) in the order in which each vector runs through them.
_ORDERS = {"rows": (0, 5, 6, 1, 2, 3, 4), "columns": (0, 6, 5, 1, 3, 2, 4), "planes": (0, 1, 2, 3, 4, 5, 6)}


class HOG(OrientedHistograms):
    """Normalised blocks of orientation histograms: `(B, C, H, W)` to `(B, block_size^2 * bins, H', W')`.

    The default is Dalal and Triggs' descriptor. The presets `"skimage"` and `"opencv"` give those libraries' values for
    `uint8` images, `"felzenszwalb"` gives VLFeat's 31 channels, and `"maskfeat"` that method's target. Sizes are one
    number or (rows, columns). `HOGCells` describes the arguments that are not listed here.

    Args:
        cell_size: The side of a cell in pixels.
        block_size: The side of a block in cells.
        step: Pixels from one block to the next. The default is `cell_size`.
        sigma: The width of a Gaussian window over the block, as a share of the block's side. `None` is no window.
        window_shift: Pixels by which the window lies to the right of and below the block's middle.
        norm: `"l1"`, `"l1-sqrt"`, `"l2"`, `"l2-hys"`, or `"opencv"`, which is its variant of the last.
            `"felzenszwalb"` gives features of single cells instead, of which the last may lie half outside the image.
        epsilon: Keeps flat blocks from being raised to full contrast. It is a mean gradient, for intensities from 0 to
            255. The default is 0.01, or the value that a norm named after a library has there.
        clip: The cut-off of L2-Hys.
        order: How `flatten` runs through the blocks and their cells: by `"rows"`, by `"columns"`, or by `"planes"`.
        vector: Return `flatten` of the map, as a classifier needs it.

    Example:
        >>> hog = HOG.preset("opencv")
        >>> blocks = hog(torch.rand(2, 3, 128, 64))
        >>> blocks.shape, hog.flatten(blocks).shape
        (torch.Size([2, 36, 15, 7]), torch.Size([2, 3780]))
    """

    presets = {  # noqa: RUF012
        "skimage": {**_HARD, "block_size": 3, "epsilon": 1e-5},
        "opencv": {"sigma": 0.25, "window_shift": 0.5, "norm": "opencv", "order": "columns"},
        "felzenszwalb": {
            **_HARD,
            **{"bins": 18, "signed": True, "centered": True, "interpolate_space": True, "gradient": "interior"},
            **{"norm": "felzenszwalb", "order": "planes"},
        },
        "maskfeat": {
            **_HARD,
            **{"block_size": 1, "color": "separate", "gradient": "sobel", "from_vertical": True},
            **{"norm": "l2", "epsilon": 1e-5, "order": "planes"},
        },
    }

    def __init__(
        self,
        cell_size: int | Sequence[int] = 8,
        block_size: int | Sequence[int] = 2,
        step: int | Sequence[int] | None = None,
        bins: int = 9,
        *,
        signed: bool = False,
        interpolate_angle: bool = True,
        interpolate_space: bool = True,
        centered: bool = False,
        from_vertical: bool = False,
        intensity: str = "sqrt",
        color: str = "strongest",
        gradient: str = "central",
        blur: float = 0.0,
        sigma: float | None = 0.5,
        window_shift: float = 0.0,
        norm: str = "l2-hys",
        epsilon: float | None = None,
        clip: float = 0.2,
        order: str = "rows",
        vector: bool = False,
    ) -> None:
        super().__init__(
            bins,
            signed,
            interpolate_angle,
            interpolate_space,
            centered,
            from_vertical,
            intensity,
            color,
            gradient,
            blur,
        )
        self.cell_size = check_pair("cell_size", cell_size, MAX_EXTENT)
        self.block_size = check_pair("block_size", block_size, min(16, MAX_EXTENT // max(self.cell_size)))
        self.step = None if step is None else check_pair("step", step, MAX_EXTENT)
        self.sigma = None if sigma is None else check_float("sigma", sigma)
        self.window_shift = check_float("window_shift", window_shift, low=0, high=1)
        self.norm = check_choice("norm", norm, NORMS)
        self.epsilon = None if epsilon is None else check_float("epsilon", epsilon)
        self.clip = check_float("clip", clip)
        self.order = check_choice("order", order, _ORDERS)
        self.vector = check_bool("vector", vector)
        if norm == "felzenszwalb" and not (signed and bins % 2 == 0 and self.block_size == (2, 2) and sigma is None):
            raise ValueError("the norm 'felzenszwalb' needs an even number of signed bins, block_size=2 and sigma=None")
        if norm == "felzenszwalb" and not interpolate_space:
            raise ValueError("the norm 'felzenszwalb' needs interpolate_space=True, for its cells at the border")
        self._cells, self._neighbors = ((1, 1), 1) if norm == "felzenszwalb" else (self.block_size, 0)
        self._layouts = self._layout(0), self._layout(1)
        self._epsilons = self._scaled_epsilons()

    @property
    def out_channels(self) -> int:
        """The features at a position, for each channel that is kept separate."""
        return 3 * self.bins // 2 + 4 if self.norm == "felzenszwalb" else self.bins * self._cells[0] * self._cells[1]

    def forward(self, images: Tensor) -> Tensor:
        blocks = self._describe(images, self._normalize)
        return self.flatten(blocks) if self.vector else blocks

    def flatten(self, blocks: Tensor) -> Tensor:
        """Turn a map `(B, D, H', W')` into vectors `(B, D * H' * W')` in this descriptor's `order`."""
        if blocks.ndim != 4 or blocks.shape[1] % self.out_channels:
            raise ValueError(f"flatten expects a map (B, {self.out_channels}, H, W), got shape {tuple(blocks.shape)}")
        axes = (
            blocks.shape[1] // self.out_channels,
            *self._cells,
            self.out_channels // (self._cells[0] * self._cells[1]),
        )
        return blocks.unflatten(1, axes).permute(_ORDERS[self.order]).flatten(1)

    def _normalize(self, histograms: Tensor) -> Tensor:
        each = histograms.flatten(0, 1)
        if self.norm == "felzenszwalb":
            each = felzenszwalb_features(each, epsilon=self._epsilons[0], clip=self.clip)
        else:
            each = normalize_blocks(each.flatten(2), norm=self.norm, epsilons=self._epsilons, clip=self.clip)
        return each.reshape(histograms.shape[0], histograms.shape[1] * self.out_channels, *histograms.shape[3:])

    def _layout(self, axis: int) -> Layout:
        size, step, cells = self.cell_size[axis], (self.step or self.cell_size)[axis], self.block_size[axis]
        if self.norm == "felzenszwalb":
            return Layout.of_cells(size, step, self.interpolate_space, least=size - size // 2)
        extent = size * cells
        mean_extent = sum(a * b for a, b in zip(self.cell_size, self.block_size, strict=True)) / 2
        middle, width = (extent - 1) / 2 + self.window_shift, (self.sigma or math.inf) * mean_extent
        window = [math.exp(-min(((x - middle) / width) ** 2 / 2, 80)) for x in range(extent)]
        kernels = [
            [window[x] * cell_weight(x - cell * size, size, self.interpolate_space) for x in range(extent)]
            for cell in range(cells)
        ]
        return Layout.of(0, step, kernels, extent, extent)

    def _scaled_epsilons(self) -> tuple[float, float]:
        """Return the epsilon for histograms, which are sums at intensities up to 1, and that for unit vectors."""
        white = {"linear": 255, "sqrt": math.sqrt(255), "log": 1}[self.intensity]
        if self.epsilon is None and self.norm == "opencv":
            return 0.1 * self.out_channels / white, 1e-3
        if self.epsilon is None and self.norm == "felzenszwalb":
            return 0.01, 0.0
        epsilon = self.epsilon or 0.01
        # A root would magnify the rounding of an interpolated vote that is almost 0.
        last = epsilon if self.norm != "l1-sqrt" else 1e-5 if self.interpolate_angle else 1e-10
        return epsilon * math.prod(self.cell_size) / white, last
