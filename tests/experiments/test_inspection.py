import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import torchfeat
from tests.subspace.test_anomaly import cloth
from torchfeat.data import read_image

INSPECT = "task=inspect", "data.root=cloth", "inspection.pictures=0"


@pytest.fixture
def category(tmp_path):
    """Twelve good images to train on, and four each to test of good ones, holes, and marks too faint to find."""

    def save(pixels, name):
        (tmp_path / "cloth" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.byte().numpy()).save(tmp_path / "cloth" / name)

    mask = torch.zeros(40, 56)
    mask[10:18, 30:40] = 1
    for number, (image,) in enumerate(cloth(24)):
        kind = ("good", "=hole", "faint")[number % 3]
        change = {"=hole": -0.25, "faint": 0.002}.get(kind, 0) * mask * (number >= 12)
        save(255 * (image + change), f"Train/Good/{number}.png" if number < 12 else f"test/{kind}/{number}.png")
        if change.any():
            save(mask * (255 if number % 2 else 1), f"ground_truth/{kind}/{number}_mask.png")
    return tmp_path / "cloth"


def test_the_areas_under_the_curves_are_those_of_the_models_maps(program, category):
    rows = program(*INSPECT, "inspection.pictures=1").table()
    model, metrics = torchfeat.load(program.output / "model.safetensors"), program.metrics
    maps = model(torch.stack([read_image(category / row["path"]) for row in rows]))
    masks = torch.zeros_like(maps)
    masks[:8, :, 10:18, 30:40] = 1
    assert [row["label"] for row in rows[::4]] == ["'=hole", "faint", "good"]
    assert metrics["image_auroc"] == pytest.approx(roc_auc_score(masks.amax((1, 2, 3)), maps.amax((1, 2, 3))))
    assert metrics["pixel_auroc"] == pytest.approx(roc_auc_score(masks.flatten(), maps.flatten()), abs=1e-5)
    flagged = (maps.amax((1, 2, 3)) > metrics["threshold"]).view(3, 4).double().mean(1).tolist()
    assert metrics["recall"] == {"=hole": 1, "faint": flagged[1], "good": 1 - flagged[2]}
    assert [Image.open(file).format for file in (program.output / "pictures").iterdir()] == ["PNG"]

    again = program("task=inspect", f"model={program.output}", "data.root=cloth/test", "inspection.pictures=0").table()
    assert [row["prediction"] for row in again] == [row["prediction"] for row in rows]
    assert "use task=inspect" in program.error("task=predict", f"model={program.output}", "data.root=cloth")


def test_a_backbone_serves_and_a_missing_mask_costs_only_the_pixel_figure(program, category):
    (category / "ground_truth/faint/14_mask.png").unlink()
    program(*INSPECT, "features=backbone", "features.weights=null", "features.layers=layer1")
    assert "such as 'test/faint/14.png'" in program.printed.err
    assert program.metrics["recall"]["=hole"] == 1
    assert "pixel_auroc" not in program.metrics


def test_good_images_alone_give_a_model(program, category):
    shutil.rmtree(category / "test")
    assert program(*INSPECT).metrics["images"] == 0
    assert torchfeat.load(program.output / "model.safetensors").is_fitted


def test_mistakes_are_named(program, category):
    assert "must be one category" in program.error("task=inspect", "data.root=.")
    assert "ends in a SubspaceAnomaly" in program.error(
        *INSPECT, "pipeline=pixels", "data.root=.", "data.category=cloth"
    )
    Image.fromarray(np.zeros((9, 8), np.uint8)).save(category / "ground_truth/faint/14_mask.png")
    assert "14_mask.png is 8 x 9 pixels" in program.error(*INSPECT)
