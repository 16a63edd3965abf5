"""A torchvision CNN under a soft-assignment pyramid: started by `fit`, and then trained from end to end.

python scripts/examples/cnn_head.py [--root FOLDER] [--pretrained]
"""

import torch
from common import accuracy, labelled_images, parser, train
from torch import nn
from torchvision import models

from torchfeat import SVM, BagOfWords, KMeans, Normalize, Pipeline, SoftAssignment, SpatialPyramid


def main(arguments=None):
    options = parser(__doc__, size=64, epochs=5)
    options.add_argument("--pretrained", action="store_true", help="download ImageNet weights")
    options = options.parse_args(arguments)
    training, testing = labelled_images(options, "rgb")

    torch.manual_seed(0)
    resnet = models.resnet18(weights="DEFAULT" if options.pretrained else None)
    model = Pipeline(
        cnn=nn.Sequential(*list(resnet.children())[:6]),
        words=BagOfWords(SoftAssignment(KMeans(64, trainable=True), neighbors=None), SpatialPyramid((1, 2))),
        normalize=Normalize("power"),
        classifier=SVM(trainable=True),
    ).to(options.device)
    # The words are fitted to the features that training will see, so the batch statistics come first.
    torch.optim.swa_utils.update_bn([training[0]], model.cnn)
    before = accuracy(model.fit(*training).eval(), *testing)
    losses = train(model.train(), *training, epochs=options.epochs, rate=0.01)
    print(f"Accuracy after fit: {before:.1%}; after training: {accuracy(model.eval(), *testing):.1%}")
    return losses


if __name__ == "__main__":
    main()
