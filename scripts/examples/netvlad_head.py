"""A NetVLAD head on a frozen network's feature map: started from k-means by `fit`, and then trained.

python scripts/examples/netvlad_head.py [--root FOLDER] [--pretrained]
"""

import torch
from common import accuracy, labelled_images, parser, train

from torchfeat import SVM, VLAD, Backbone, BagOfWords, KMeans, Normalize, Pipeline


def main(arguments=None):
    options = parser(__doc__, size=64, epochs=10)
    options.add_argument("--pretrained", action="store_true", help="download ImageNet weights")
    options = options.parse_args(arguments)
    backbone = Backbone("resnet18", "layer2", weights="DEFAULT" if options.pretrained else None).to(options.device)
    # The network is frozen, so its maps are computed once.
    training, testing = (
        (torch.cat([backbone(batch) for batch in images.split(64)]), labels)
        for images, labels in labelled_images(options, "rgb")
    )

    head = Pipeline(
        descriptors=Normalize(),
        netvlad=BagOfWords(VLAD(KMeans(16, trainable=True), soft=True, trainable=True), normalize="words"),
        normalize=Normalize(),
        classifier=SVM(trainable=True),
    ).to(options.device)
    before = accuracy(head.fit(*training), *testing)
    losses = train(head, *training, epochs=options.epochs, rate=0.01)
    print(f"Accuracy after fit: {before:.1%}; after training: {accuracy(head, *testing):.1%}")
    return losses


if __name__ == "__main__":
    main()
