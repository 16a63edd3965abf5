"""HOG as the target of masked prediction (Wei et al. 2022): a network learns the histograms of cells it cannot see.

python scripts/examples/masked_hog.py [--root FOLDER]
"""

import torch
import torch.nn.functional as F
from common import labelled_images, parser
from torch import nn

from torchfeat import HOG


def main(arguments=None):
    options = parser(__doc__, size=64, epochs=15).parse_args(arguments)
    (images, _), _ = labelled_images(options, "rgb")

    torch.manual_seed(0)
    hog = HOG.preset("maskfeat")
    network = nn.Sequential(
        *(nn.Conv2d(3, 32, 4, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 64, 4, 4), nn.BatchNorm2d(64)),
        *(nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 3 * hog.out_channels, 1)),
    ).to(options.device)
    optimizer, losses = torch.optim.Adam(network.parameters(), 3e-3), []
    for _ in range(options.epochs):
        for batch in images[torch.randperm(len(images))].split(32):
            target = hog(batch)
            hidden = (torch.rand_like(target[:, :1]) < 0.4).float()
            seen = (batch - 0.5) * (1 - F.interpolate(hidden, batch.shape[2:]))
            loss = ((network(seen) - target).square() * hidden).sum() / hidden.sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    print(f"Squared error of a hidden cell: from {losses[0]:.2f} to {losses[-1]:.2f}")
    return losses


if __name__ == "__main__":
    main()
