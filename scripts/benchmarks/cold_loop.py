"""Train through HOG until its compiled code has arrived, and print each step's seconds as JSON."""

import json
import time

import torch
from torch import nn

import torchfeat as tf
from benchmarks.harness import photographs, seconds
from torchfeat._runtime import cache

_PIECES, _PATIENCE = 4, 600
"""HOG is two operations, each with a backward pass."""


def main() -> None:
    images = photographs(32, 128, 128, color=True) / 255
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sigmoid(), tf.HOG(vector=True), nn.Linear(15 * 15 * 36, 2))
    optimizer, labels = torch.optim.SGD(network.parameters(), lr=1e-3), torch.arange(32) % 2

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()

    steps, start = [], time.monotonic()
    while len(cache.loaded) < _PIECES and time.monotonic() - start < _PATIENCE:
        steps.append(seconds(step))
    print(json.dumps(steps + [seconds(step) for _ in range(200)]))


if __name__ == "__main__":
    main()
