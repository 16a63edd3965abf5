"""`BatchPCA` as a layer: a network that classifies each image by the principal axes of its own feature map.

python scripts/examples/batch_pca_layer.py [--root FOLDER]
"""

import torch
from common import accuracy, labelled_images, parser, train
from torch import nn

from torchfeat import BatchPCA


class PrincipalPooling(nn.Module):
    """Pool a map into its mean and the root of its covariance within the first axes, which ignores their signs."""

    def __init__(self, n_components):
        super().__init__()
        self.pca = BatchPCA(n_components)

    def forward(self, maps):
        found = self.pca.decompose(maps.flatten(2).mT)
        root = found.components.mT * (found.explained_variance[:, None] + 1e-6).sqrt() @ found.components
        return torch.cat([found.mean, root.flatten(1)], 1)


def main(arguments=None):
    options = parser(__doc__, size=48, epochs=15).parse_args(arguments)
    training, testing = labelled_images(options, "gray")

    torch.manual_seed(0)
    layers = nn.Conv2d(1, 16, 5, 2), nn.BatchNorm2d(16), nn.ReLU(), PrincipalPooling(6)
    model = nn.Sequential(*layers, nn.Linear(16 + 16 * 16, int(training[1].max()) + 1)).to(options.device)
    losses = train(model, *training, epochs=options.epochs, rate=0.05)
    print(f"Accuracy: {accuracy(model.eval(), *testing):.1%}")
    return losses


if __name__ == "__main__":
    main()
