import logging
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from torchfeat.data import ImageBatches, read_classes, read_images, sample_crops
from torchfeat.data.dataset import ImageInMemory


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 3)).save(root / name, "PNG")
    return root


def listing(root):
    dataset = read_classes(root)
    return [f"{part} {dataset.classes[label]}" for part, label in zip(dataset.parts, dataset.labels, strict=True)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["b/1.png", "a/deep/er/2"], ["train a", "train b"]),
        (["TRAIN/a/1.png", "Test/a/1.png"], ["train a", "test a"]),
        (["train/a/1.png", "val/a/1.png"], ["train a", "test a"]),
        (["train/a/1.png", "valid/a/1.png", "test/a/1.png"], ["test a", "train a", "validation a"]),
        (["train/a/1.png", "train/b/1.png"], ["train a", "train b"]),
        (["train/a/1.png", "test/unlabelled.png", "montage.png"], ["train a"]),
        (["train/1.png", "bus/1.png"], ["train bus", "train train"]),
        (["train/é/1.png", unicodedata.normalize("NFD", "test/é/1.png")], ["test é", "train é"]),
    ],
)
def test_layouts(tmp_path, names, expected):
    assert listing(make(tmp_path, *names)) == expected


def test_clutter_is_counted_and_never_a_class_or_a_sample(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    make(tmp_path, "a/1.png", "a/._1.png", "__MACOSX/a/1.png", ".ipynb_checkpoints/1.png", "a/.ipynb_checkpoints/1.png")
    (tmp_path / "notes").mkdir()
    for name in (".DS_Store", "a/Thumbs.db", "a/README", "a/list.txt", "notes/plan.docx"):
        (tmp_path / name).write_text("P1 is the first patient" if name.endswith("txt") else "words")
    assert listing(tmp_path) == ["train a"]
    assert "Passed over 9 " in caplog.text


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    make(tmp_path, "elsewhere/1.png", "data/a/1.png")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    assert listing(tmp_path / "data") == ["train a", "train b"]


def test_broken_images_stop_the_run_or_are_skipped_by_name(tmp_path, caplog):
    make(tmp_path, "a/1.png")
    (tmp_path / "a/empty.jpg").touch()
    (tmp_path / "a/gone.png").symlink_to("nowhere")
    (tmp_path / "a/cut").write_bytes((tmp_path / "a/1.png").read_bytes()[:43])
    with pytest.raises(ValueError, match=r"cut: .*empty\.jpg: it is empty.*gone\.png: No such file"):
        read_images(tmp_path)
    assert len(read_images(tmp_path, skip_unreadable=True)) == 1
    assert caplog.text.count("skipped") == 3


@pytest.mark.parametrize(
    ("names", "message"),
    [([], "no images"), (["1.png"], "no classes"), (["train/1.png", "test/1.png"], "for each class")],
)
def test_folders_without_classes_are_explained(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        read_classes(make(tmp_path, *names))


@pytest.mark.parametrize("threads", [1, 1000], ids=["overlapping", "in turns"])
def test_batches_hold_each_image_once_and_unchanged(device, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    pixels = [torch.rand(1, 3 + i % 3, 5) if i % 7 else torch.full((1, 3, 5), i, dtype=torch.uint8) for i in range(99)]
    batches = ImageBatches([ImageInMemory("", each) for each in pixels], color="gray", device=device, batch_size=4)
    seen = [(int(index), image) for images, indices in batches for image, index in zip(images, indices, strict=True)]
    assert sorted(index for index, _ in seen) == list(range(99))
    assert all(image.device == device and image.cpu().equal(pixels[index]) for index, image in seen)


def test_sample_crops_share_no_pixel_across_the_split():
    dataset, used = sample_crops(), np.zeros((2, 8, 512, 512), bool)
    for image, label, part in zip(dataset.images, dataset.labels, dataset.parts, strict=True):
        top, left = map(int, image.name.rpartition("/")[2].split("_"))
        used[int(part == "test"), label, top : top + image.size[0], left : left + image.size[1]] = True
    assert used.any((2, 3)).all()
    assert not used.all(0).any()
