"""What shift, light, occlusion, rotation and permutation do to each representation."""

import torch
from lab import canvas, main, sample_photograph, show, windows

import torchfeat as tf

SIZE, SHIFT = 64, 6


def representations():
    def words(levels):
        return tf.Pipeline(
            tf.DenseSIFT(step=4), tf.BagOfWords(tf.HardAssignment(tf.KMeans(100)), tf.SpatialPyramid(levels))
        )

    derivatives = tf.GaussianDerivatives(["magnitude", "laplacian"], sigma=[1, 2])
    return {
        "Pixels": (tf.Flatten(), "euclidean"),
        "PCA of the pixels": (tf.Pipeline(tf.Flatten(), tf.PCA(20)), "euclidean"),
        "Colour histogram": (tf.Histogram(8), "chi2"),
        "Magnitude and Laplacian": (tf.Pipeline(derivatives, tf.Histogram(range=None, group=2)), "chi2"),
        "HOG": (tf.HOG(cell_size=16, vector=True), "euclidean"),
        "Bag of words": (words([1]), "chi2"),
        "Spatial pyramid": (words([1, 2, 4]), "chi2"),
    }


def changes(larger):
    """Return for each change the known images and the queries, given squares with a margin for the shift."""
    images, shifted = larger[..., :SIZE, :SIZE], larger[..., SHIFT:, SHIFT:]
    order, hidden = torch.randperm(SIZE * SIZE), images.clone()
    hidden[..., :, : SIZE * 3 // 8] = sample_photograph("gravel.png")[:, :SIZE, : SIZE * 3 // 8]

    def permuted(x):
        return x.flatten(2)[..., order].view_as(x)

    return {
        "Shifted": (images, shifted),
        "Dimmed": (images, images * torch.linspace(0.3, 0.8, SIZE)),
        "Occluded": (images, hidden),
        "Turned": (images, images.rot90(1, (2, 3))),
        "Quarters\nswapped": (images, images.roll((SIZE // 2, SIZE // 2), (2, 3))),
        "Permuted": (images, permuted(images)),
        "Shifted, and\nall permuted": (permuted(images), permuted(shifted)),
    }


def experiment():
    """Return for each representation and change the share of queries whose nearest neighbour is their original."""
    torch.manual_seed(0)
    squares, found = windows(SIZE + SHIFT, SIZE), {}
    labels, pairs = torch.arange(len(squares)), changes(squares)
    for name, (features, measure) in representations().items():
        model, fitted_on, found[name] = tf.Pipeline(features, tf.NearestNeighbors(measure=measure)), None, {}
        for change, (known, queries) in pairs.items():
            if known is not fitted_on:
                model.fit(fitted_on := known, labels)
            found[name][change] = model.predict(queries).eq(labels).float().mean().item()
    return found


def draw(found):
    figure, face = canvas(10, 5.2), tf.Resize(SIZE + SHIFT)(sample_photograph("chelsea.png")[None, :, 30:, 110:380])
    examples = changes(face)
    grid = figure.add_gridspec(2, len(examples), height_ratios=(1, 3))
    for column, (change, (_, query)) in enumerate(examples.items()):
        show(figure.add_subplot(grid[0, column]), query[0], change)
    table, shares = figure.add_subplot(grid[1, :]), [list(row.values()) for row in found.values()]
    table.imshow(shares, cmap="Blues", vmin=0, vmax=1.2, aspect="auto")
    table.set_yticks(range(len(found)), found, fontsize=11)
    table.set(xticks=[], xlabel="Queries whose nearest neighbour is their original")
    for y, row in enumerate(shares):
        for x, share in enumerate(row):
            table.text(x, y, f"{share:.0%}", ha="center", va="center", size=11, c="white" if share > 0.7 else "black")
    return figure


if __name__ == "__main__":
    main(experiment, draw, "invariances.jpg")
