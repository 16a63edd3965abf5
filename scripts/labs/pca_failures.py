"""Where PCA fails: on a curved set, on classes that differ in a direction of little variance, and without alignment."""

from types import SimpleNamespace

import torch
from lab import bare, canvas, main, sample_photograph, show

from torchfeat import LDA, PCA, SVM, Pipeline, Resize

COMPONENTS = 3


def curved():
    """The mean has distance 0 to the eigenspace, though it is far from all of the data."""
    angles = torch.rand(300) * 4.2 - 0.5
    points = torch.stack([3.8 * angles.cos(), 3.4 * angles.sin() - 0.8], 1) + 0.2 * torch.randn(300, 2)
    return SimpleNamespace(points=points, pca=PCA(1).fit(points))


def classes():
    """Two long clouds side by side, reduced to one number. Half of the points are held out."""
    labels = torch.arange(600) % 2
    points = torch.stack([1.8 * torch.randn(600), labels * 1.6 - 0.8 + 0.25 * torch.randn(600)], 1)
    points = points @ torch.tensor([[0.8, 0.6], [-0.6, 0.8]])
    models = [Pipeline(reduce, SVM()).fit(points[:300], labels[:300]) for reduce in (PCA(1), LDA())]
    accuracies = [model.predict(points[300:]).eq(labels[300:]).float().mean().item() for model in models]
    return SimpleNamespace(points=points[300:], labels=labels[300:], models=models, accuracies=accuracies)


def faces(shift):
    """One face under many lights, which is up to `shift` pixels out of place. The first view is held out."""
    scene = Resize(256)(sample_photograph("astronaut.png", "gray")[None])[0, 0]
    places = (torch.randint(-shift, shift + 1, (200, 2)) + torch.tensor([26, 80])).tolist()
    views = torch.stack([scene[top : top + 64, left : left + 64] for top, left in places])
    ramp, (level, across, down) = torch.linspace(-1, 1, 64), torch.rand(3, 200, 1, 1) - 0.5
    views = (views * (0.8 + 0.4 * level + 0.7 * across * ramp + 0.4 * down * ramp[:, None])).flatten(1)
    pca = PCA(COMPONENTS).fit(views[1:])
    explained = pca.explained_variance_ratio.sum().item()
    return SimpleNamespace(view=views[:1], rebuilt=pca.inverse(pca(views[:1])), explained=explained)


def experiment():
    torch.manual_seed(0)
    return SimpleNamespace(curved=curved(), classes=classes(), aligned=faces(0), shifted=faces(6))


def draw(results):
    figure = canvas(10.5, 3.9)
    panels = figure.subplot_mosaic("ABcd;ABef", width_ratios=(2.1, 2.1, 1, 1))

    def axis(axes, stage, style, label):
        axes.axline(stage.mean.tolist(), (stage.mean + stage.components[0]).tolist(), c="k", ls=style, label=label)

    left, middle = bare(panels["A"], "A curved set"), bare(panels["B"], "Variance is not separation")
    left.scatter(*results.curved.points.T, s=8, linewidths=0)
    axis(left, results.curved.pca, "-", "First component")
    left.plot(*results.curved.pca.mean, "C3X", markersize=10, label="The mean, with residual 0")
    two = results.classes
    middle.scatter(*two.points.T, s=8, c=[f"C{label}" for label in two.labels.tolist()], linewidths=0)
    for model, accuracy, style in zip(two.models, two.accuracies, ("-", "--"), strict=True):
        axis(middle, model[0], style, f"{type(model[0]).__name__}: {accuracy:.0%} right")
    for axes in (left, middle):
        axes.set(xlim=(-5, 5), ylim=(-5, 5))
        axes.legend(loc="lower center", framealpha=1)
    for names, title, face in (("cd", "Aligned", results.aligned), ("ef", "Out of place", results.shifted)):
        show(panels[names[0]], face.view.view(1, 64, 64).clamp(0, 1), title)
        show(panels[names[1]], face.rebuilt.view(1, 64, 64).clamp(0, 1), f"Rebuilt: {face.explained:.0%}")
    return figure


if __name__ == "__main__":
    main(experiment, draw, "pca_failures.jpg")
