"""A filter bank and a histogram as trainable layers, fine-tuned on textures such as those of KTH-TIPS.

python scripts/examples/texture_layers.py [--root KTH_TIPS]
"""

from common import accuracy, labelled_images, parser, train

from torchfeat import SVM, FilterBank, Histogram, Normalize, Pipeline
from torchfeat.functional import gabor_kernels


def main(arguments=None):
    options = parser(__doc__, size=96, epochs=20).parse_args(arguments)
    training, testing = labelled_images(options, "gray")

    model = Pipeline(
        filters=FilterBank(
            gabor_kernels([3, 6], orientations=4).float(), "energy", standardize=True, step=2, trainable=True
        ),
        histogram=Histogram(8, range=None, group=1, trainable=True),
        normalize=Normalize("power"),
        classifier=SVM(trainable=True),
    ).to(options.device)
    model.fit(*training)
    before = accuracy(model, *testing)
    losses = train(model, *training, epochs=options.epochs, rate=0.01)
    print(f"Accuracy after fit: {before:.1%}; after training: {accuracy(model, *testing):.1%}")
    return losses


if __name__ == "__main__":
    main()
