"""What HOG sees: an image recovered from its descriptor by gradient descent.

python scripts/examples/invert_hog.py [--image FILE]
"""

import torch
import torch.nn.functional as F
from common import descend, photograph, picture_parser, save_row

from torchfeat import HOG


def main(arguments=None):
    options = picture_parser(__doc__, steps=300, output="inverted_hog.png").parse_args(arguments)
    image = photograph(options.image or "astronaut", options, "gray")

    hog = HOG(cell_size=4, signed=True, intensity="linear", epsilon=2)
    target = hog(image)
    # A sum of grids from coarse to fine, so that large shapes move as fast as single pixels.
    torch.manual_seed(0)
    grids = [(torch.randn_like(image[..., ::step, ::step]) / 300).requires_grad_() for step in (1, 2, 4, 8, 16)]

    def guess():
        return 0.5 + sum(F.interpolate(grid, image.shape[2:], mode="bilinear") for grid in grids)

    def loss():
        pixels = guess()
        roughness = pixels.diff(dim=2).abs().mean() + pixels.diff(dim=3).abs().mean()
        return (hog(pixels) - target).square().sum(1).mean() + 0.5 * roughness

    losses = descend(loss, grids, options.steps, rate=0.003)
    result = guess().detach()
    save_row([image, (result - result.mean()) / result.std() * image.std() + image.mean()], options.output)
    return losses


if __name__ == "__main__":
    main()
