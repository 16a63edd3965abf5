"""One stage under the contract, with inputs for it."""

from collections.abc import Callable
from typing import NamedTuple

import torch

IMAGES, COLOR, MAPS, SETS, VECTORS = (1, 22, 26), (3, 22, 26), (12, 5, 6), (12, 9), (12,)


class Case(NamedTuple):
    """How to build a stage, and the shape of one sample. `build` gets the value for any `trainable` argument."""

    build: Callable
    shape: tuple[int, ...]
    classes: int = 3

    def inputs(self, count=5, device="cpu", dtype=torch.float32, seed=1):
        return torch.rand(count, *self.shape, generator=torch.Generator().manual_seed(seed)).to(device, dtype)

    def training(self, device="cpu", dtype=torch.float32):
        return self.inputs(30, device, dtype, seed=2), torch.arange(30) % self.classes

    def fitted(self, device="cpu", dtype=torch.float32, trainable=False):
        return self.build(trainable).to(device, dtype).fit(*self.training(device, dtype))
