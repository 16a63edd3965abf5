"""The examples that put stages inside networks, at a small size."""

import importlib
from pathlib import Path
from statistics import fmean

import pytest
from PIL import Image


@pytest.fixture
def example(monkeypatch, tmp_path, device):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "scripts/examples")
    monkeypatch.chdir(tmp_path)
    return lambda name, *arguments: importlib.import_module(name).main([*arguments, "--device", str(device)])


@pytest.mark.parametrize("name", ["cnn_head", "texture_layers", "batch_pca_layer", "masked_hog"])
def test_training_lowers_the_loss(example, name):
    losses = example(name, "--size", "16", "--epochs", "4")
    assert fmean(losses[len(losses) // 2 :]) < 0.95 * losses[0]


@pytest.mark.parametrize(("name", "panels"), [("invert_hog", 2), ("color_transfer", 3)])
def test_descent_lowers_the_loss_and_leaves_a_picture(example, name, panels):
    losses = example(name, "--size", "32", "--steps", "60", "--output", "picture.png")
    assert losses[-1] < losses[0] / 2
    assert Image.open("picture.png").width // 32 == panels
