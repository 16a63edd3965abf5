"""Tiny data sets in the real layouts, which torchvision's own classes read as the reference."""

import hashlib
import pickle
import struct

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from torchfeat.data.published import read_published
from torchfeat.experiments.cli import main


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        file.write_bytes(content)
    else:
        Image.fromarray(content).save(file)


def mnist(root, monkeypatch):
    for part, count in (("train", 20), ("t10k", 10)):
        labels = bytes(number % 10 for number in range(count))
        pixels = struct.pack(">4I", 2051, count, 28, 28) + noise(count, 28, 28).tobytes()
        write(root / f"MNIST/raw/{part}-images-idx3-ubyte", pixels)
        write(root / f"MNIST/raw/{part}-labels-idx1-ubyte", struct.pack(">2I", 2049, count) + labels)
    return {"train": datasets.MNIST(root), "test": datasets.MNIST(root, train=False)}


def cifar10(root, monkeypatch):
    def pickled(name, value):
        write(root / "cifar-10-batches-py" / name, content := pickle.dumps(value, 2))
        return [name, hashlib.md5(content).hexdigest()]

    def batch(name, count):
        return pickled(name, {"data": noise(count, 3072), "labels": [number % 2 for number in range(count)]})

    # Torchvision unpickles only files with the published checksums.
    monkeypatch.setattr(datasets.CIFAR10, "train_list", [batch(f"data_batch_{n}", 1 + n) for n in range(1, 6)])
    monkeypatch.setattr(datasets.CIFAR10, "test_list", [batch("test_batch", 8)])
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", pickled("batches.meta", {"label_names": ["ship", "cat"]})[1])
    return {"train": datasets.CIFAR10(root), "test": datasets.CIFAR10(root, train=False)}


def caltech101(root, monkeypatch):
    for name in ("BACKGROUND_Google", "Faces", "ant"):
        for number in range(1, 32):
            write(
                root / f"caltech101/101_ObjectCategories/{name}/image_{number:04}.jpg", noise(number + 9, len(name), 3)
            )
    data = datasets.Caltech101(root)
    data.classes = data.categories
    return {"train": data}


def dtd(root, monkeypatch):
    names = [f"{name}/{name}_{number:04}.jpg" for name in ("banded", "dotted") for number in range(6)]
    for number, name in enumerate(names):
        write(root / "dtd/dtd/images" / name, noise(20 + number, 24, 3))
    write(root / "dtd/dtd/images/dotted/.directory", b"[Dolphin]")
    for number, part in enumerate(("train", "val", "test")):
        for partition in (1, 2):
            listed = "".join(f"{name}\n" for name in names[(number + partition) % 3 :: 3])
            write(root / f"dtd/dtd/labels/{part}{partition}.txt", listed.encode())
    parts = {"train": "train", "validation": "val", "test": "test"}
    return {part: datasets.DTD(root, name, partition=2) for part, name in parts.items()}


@pytest.mark.parametrize("layout", [mnist, cifar10, caltech101, dtd])
def test_images_classes_and_parts_are_torchvisions(tmp_path, monkeypatch, layout):
    parts = layout(tmp_path, monkeypatch)
    dataset = read_published(layout.__name__, tmp_path, partition=2)
    expected = [(part, data.classes[label], image) for part, data in parts.items() for image, label in data]
    assert dataset.parts.tolist() == [part for part, _, _ in expected]
    assert [dataset.classes[label] for label in dataset.labels] == [name.split()[0] for _, name, _ in expected]
    for image, (_, _, pixels) in zip(dataset.images, expected, strict=True):
        assert np.array_equal(image.read("rgb").permute(1, 2, 0), pixels.convert("RGB"))
    assert main([f"data={layout.__name__}", f"data.root={tmp_path}", "pipeline=pixels", f"output={tmp_path}/out"]) == 0


def test_missing_and_damaged_files_are_named(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"data\.download=true"):
        read_published("caltech101", tmp_path)
    assert not list(tmp_path.iterdir())
    for layout, file in ((mnist, "MNIST/raw/t10k-images-idx3-ubyte"), (cifar10, "cifar-10-batches-py/test_batch")):
        layout(tmp_path, monkeypatch)
        write(tmp_path / file, (tmp_path / file).read_bytes()[:500])
        with pytest.raises(ValueError, match=f"cannot read .*{file.split('/')[0]}"):
            read_published(layout.__name__, tmp_path)
    dtd(tmp_path, monkeypatch)
    (tmp_path / "dtd/dtd/images/banded/banded_0001.jpg").unlink()
    with pytest.raises(FileNotFoundError, match="banded_0001"):
        read_published("dtd", tmp_path)
