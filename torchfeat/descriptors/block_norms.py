"""Contrast normalisation of HOG's blocks.

With v a block and e the epsilon: L1 is v / (sum v + e), L1-sqrt its square root, L2 is v / sqrt(|v|^2 + e^2), and
L2-Hys is L2, a cut-off, and L2 again (Dalal and Triggs 2005). OpenCV's L2-Hys divides by |v| + e instead.
"""

import math

import torch
from torch import Tensor

from torchfeat._runtime import materialize, op
from torchfeat.core.numerics import safe_sqrt, signed_power
from torchfeat.filters.borders import framed

NORMS = ("l1", "l1-sqrt", "l2", "l2-hys", "opencv", "felzenszwalb")


@op("n _ p -> n _ p", typical={"n": 3, "p": 1000}, cost=3)
def normalize_blocks(blocks: Tensor, *, norm: str, epsilons: tuple[float, float], clip: float) -> Tensor:
    """Normalise `(N, D, positions)` along D. The second epsilon is for the last step: the root, or the second L2."""
    if norm in ("l1", "l1-sqrt"):
        shares = blocks * materialize(1 / (blocks.sum(1, keepdim=True) + epsilons[0]))
        return shares if norm == "l1" else signed_power(shares, 0.5, floor=epsilons[1])

    def unit(x: Tensor, epsilon: float) -> Tensor:
        energy = (x * x).sum(1, keepdim=True)
        return x * materialize(1 / (safe_sqrt(energy) + epsilon) if norm == "opencv" else (energy + epsilon**2).rsqrt())

    once = unit(blocks, epsilons[0])
    return once if norm == "l2" else unit(once.clamp(max=clip), epsilons[1])


@op("n _ y x -> n _ y x", typical={"n": 3, "y": 30, "x": 40}, cost=12)
def felzenszwalb_features(cells: Tensor, *, epsilon: float, clip: float) -> Tensor:
    """Turn signed histograms `(N, 2 k, H, W)` into the 3 k + 4 features of Felzenszwalb et al. (2010).

    Each cell is normalised by each of the four 2 x 2 blocks around it, with border cells repeated. The features are the
    signed and the unsigned bins summed over those four, and then the unsigned bins summed for each of the four.
    """
    half, height, width = cells.shape[1] // 2, *cells.shape[2:]
    unsigned = cells[:, :half] + cells[:, half:]
    energy = framed((unsigned * unsigned).sum(1, keepdim=True), 1, "replicate")
    pairs = energy.narrow(3, 0, width + 1) + energy.narrow(3, 1, width + 1)
    gains = materialize((pairs.narrow(2, 0, height + 1) + pairs.narrow(2, 1, height + 1) + epsilon**2).rsqrt())
    around = [gains[:, :, y : y + height, x : x + width] for y in (0, 1) for x in (0, 1)]
    with_sign, without = ([(bins * gain).clamp(max=clip) for gain in around] for bins in (cells, unsigned))
    textures = [each.sum(1, keepdim=True) / math.sqrt(18) for each in without]
    return torch.cat([sum(with_sign[1:], with_sign[0]) / 2, sum(without[1:], without[0]) / 2, *textures], 1)
