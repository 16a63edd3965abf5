"""Colour transfer: a smooth map of colours, trained so that a photograph gets another's histograms.

python scripts/examples/color_transfer.py [--image FILE] [--style FILE]
"""

import torch
import torch.nn.functional as F
from common import descend, photograph, picture_parser, save_row
from torch import nn

from torchfeat import Histogram, HistogramLoss


def main(arguments=None):
    options = picture_parser(__doc__, steps=200, output="color_transfer.png")
    options.add_argument("--style", help="the image whose colours to take")
    options = options.parse_args(arguments)
    image, style = (
        photograph(options.image or "astronaut", options, "rgb"),
        photograph(options.style or "coffee", options, "rgb"),
    )

    torch.manual_seed(0)
    change = nn.Sequential(nn.Conv2d(3, 16, 1), nn.Tanh(), nn.Conv2d(16, 3, 1)).to(options.device)
    # Histograms along several directions in colour space pin down the joint one, at a fraction of its cost.
    directions = F.normalize(torch.randn(12, 3, 1, 1), dim=1).to(options.device)
    distance = HistogramLoss(Histogram(64, range=(-0.9, 0.9), group=1), "emd")

    def recolored():
        return image + change(4 * image - 2) / 4

    def loss():
        return distance(F.conv2d(recolored() - 0.5, directions), F.conv2d(style - 0.5, directions))

    losses = descend(loss, change.parameters(), options.steps, rate=0.01)
    save_row([image, style, recolored().detach()], options.output)
    return losses


if __name__ == "__main__":
    main()
