"""The picture of the README: one photograph through five stages."""

import math

import torch
from lab import canvas, main, sample_photograph, show, show_hog
from matplotlib.colors import hsv_to_rgb
from matplotlib.patches import Circle

import torchfeat as tf


def experiment():
    """Return what to draw in each panel, as images `(C, H, W)`."""
    photo = sample_photograph("astronaut.png")[None, :, 8:264, 96:352]
    direction, magnitude = tf.GaussianDerivatives(["direction", "magnitude"], sigma=1.5)(photo)[0]
    hue, value = direction / math.tau % 1, (magnitude / magnitude.quantile(0.95)).clamp(max=1)
    colors = hsv_to_rgb(torch.stack([hue, torch.full_like(hue, 0.7), value], 2).numpy())
    components = tf.Pipeline(tf.DenseSIFT(step=2), tf.PCA(3, whiten=True), tf.Resize(256)).fit(photo)(photo)[0]
    return {
        "": photo[0],
        "GaussianDerivatives": torch.from_numpy(colors).movedim(2, 0),
        "EdgeMap": 1 - tf.EdgeMap(sigma=1.5, soft=True)(photo)[0],
        "HOG": photo[0],
        "KeypointSIFT": tf.Grayscale()(photo)[0],
        "DenseSIFT, PCA": (components / 4 + 0.5).clamp(0, 1),
    }


def draw(images):
    figure = canvas(12, 2.3)
    panels = dict(zip(images, figure.subplots(1, len(images)), strict=True))
    show_hog(panels.pop("HOG"), images["HOG"], tf.HOG(cell_size=10, epsilon=1), "HOG", width=1.3)
    for name, axes in panels.items():
        show(axes, images[name], name)
    axes, found = panels["KeypointSIFT"], tf.KeypointSIFT(30).detect(images["KeypointSIFT"][None])
    axes.autoscale(False)
    for x, y, sigma, angle, _ in torch.cat(list(found)).T.tolist():
        axes.add_patch(Circle((x, y), 2 * sigma, fill=False, color="gold"))
        axes.plot([x, x + 2 * sigma * math.cos(angle)], [y, y + 2 * sigma * math.sin(angle)], "gold", linewidth=1)
    return figure


if __name__ == "__main__":
    main(experiment, draw, "overview.jpg")
