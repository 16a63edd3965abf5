"""What the examples share: options, images, and plain training loops."""

import argparse

import skimage.data
import torch
import torch.nn.functional as F
from torchvision.utils import save_image

from torchfeat import Grayscale, Resize
from torchfeat.data import read_classes, read_image, sample_crops
from torchfeat.data.splits import make_splits


def _parser(description, size):
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--size", type=int, default=size, help="the side to which images are resized")
    options.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return options


def parser(description, size, epochs):
    """Return the options of an example that trains on labelled images."""
    options = _parser(description, size)
    options.add_argument("--root", help="a folder with a subfolder for each class; the default is sample photographs")
    options.add_argument("--train", type=int, default=40, help="training images a class")
    options.add_argument("--epochs", type=int, default=epochs)
    return options


def picture_parser(description, steps, output):
    """Return the options of an example that makes a picture."""
    options = _parser(description, 192)
    options.add_argument("--image", help="a file; the default is a sample photograph")
    options.add_argument("--steps", type=int, default=steps)
    options.add_argument("--output", default=output)
    return options


def labelled_images(options, color):
    """Return (images, labels) to train on, and those to test on."""
    dataset = read_classes(options.root) if options.root else sample_crops()
    (split,) = make_splits(dataset, train=options.train if options.root else None)
    resize, labels = Resize(options.size), torch.as_tensor(dataset.labels)
    images = torch.cat([resize(image.read(color)[None]) for image in dataset.images])
    return [(images[part].to(options.device), labels[part].to(options.device)) for part in (split.train, split.test)]


def photograph(name, options, color):
    """Return a file, or one of two sample photographs, as a batch of one."""
    if name in ("astronaut", "coffee"):
        image = torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1)
    else:
        image = read_image(name, "rgb")
    image = Resize(options.size)(image[None]).to(options.device)
    return Grayscale()(image) if color == "gray" else image


def train(model, images, labels, epochs, rate):
    """Minimise the cross-entropy with Adam, and return its mean in each epoch.

    Fitted tensors differ in scale by orders of magnitude, so `rate` is a share of each one's own size. Scores are
    multiplied by 4, so that an SVM's margin of 1 stands for a confident answer.
    """
    groups = [{"params": each, "lr": rate * (each.square().mean().sqrt().item() or 0.1)} for each in model.parameters()]
    optimizer, generator = torch.optim.Adam(groups), torch.Generator().manual_seed(0)
    schedule, losses = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs), [0.0] * epochs
    for epoch in range(epochs):
        for batch in torch.randperm(len(images), generator=generator).split(32):
            loss = F.cross_entropy(4 * model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses[epoch] += loss.item() * len(batch) / len(images)
        schedule.step()
    return losses


def descend(loss, parameters, steps, rate):
    """Minimise `loss()` with Adam, and return its values."""
    optimizer = torch.optim.Adam(parameters, rate)
    schedule, losses = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), []
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        schedule.step()
        losses.append(value.item())
    print(f"Loss: from {losses[0]:.4f} to {losses[-1]:.4f}")
    return losses


@torch.no_grad()
def accuracy(model, images, labels):
    """Return the share of images whose own class scores best."""
    return torch.cat([model(batch).argmax(1) for batch in images.split(64)]).eq(labels).float().mean().item()


def save_row(images, path):
    """Write batches of one image side by side."""
    save_image(torch.cat(images), path)
    print(f"The picture is in {path}")
