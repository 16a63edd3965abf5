"""The accuracies that the docs claim, on the data sets and compiled as a user would have it."""

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

import torchfeat
from torchfeat.data import read_classes, read_images
from torchfeat.experiments.metrics import area_under_roc

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _default_mode(_seeded_and_uncompiled):
    with torchfeat.fusion("auto"):
        yield


def test_scene15_pyramid_and_its_gain_over_one_level(program, data_sets):
    arguments = "experiment=scene15_pyramid", f"data.root={data_sets / 'scene15'}"
    pyramid = program(*arguments, "split.repeats=3").metrics["accuracy"]
    assert pyramid >= 0.805
    assert program(*arguments, "pool.levels=[1]").metrics["accuracy"] < pyramid - 0.03


def test_the_default_pipeline_on_scene15(program, data_sets):
    assert program(f"data.root={data_sets / 'scene15'}").metrics["accuracy"] >= 0.80


def test_uiuc_cars(program, data_sets):
    metrics = program("experiment=uiuc_cars", f"data.root={data_sets / 'uiuc_cars'}", "detection.pictures=0").metrics
    assert metrics["recall_single"] >= 0.985
    assert metrics["recall_multi"] >= 0.95


def test_mnist_gradients(program, data_sets):
    assert program("experiment=mnist_gradients", f"data.root={data_sets / 'mnist'}").metrics["error"] <= 0.016


def test_person_crops(program, data_sets):
    assert program("experiment=person_crops", f"data.root={data_sets / 'person_crops'}").metrics["auc"] >= 0.985


@pytest.mark.parametrize(("experiment", "least"), [("orl_eigenfaces", 0.925), ("orl_fisherfaces", 0.955)])
def test_orl_faces(program, data_sets, experiment, least):
    assert program(f"experiment={experiment}", f"data.root={data_sets / 'orl_faces'}").metrics["accuracy"] >= least


def test_yale_fisherfaces_are_far_ahead_of_plain_eigenfaces(program, data_sets):
    arguments = "experiment=yale_fisherfaces", f"data.root={data_sets / 'yale_b'}"
    metrics = program(*arguments).metrics
    assert metrics["accuracy_25_50"] >= 0.99
    assert metrics["accuracy_50_77"] >= 0.75
    plain = "reduce=pca", "reduce.n_components=50", "normalize=none", "classifier.measure=euclidean"
    assert program(*arguments, *plain).metrics["accuracy_50_77"] < metrics["accuracy_50_77"] - 0.3


def test_coil_pose(program, data_sets):
    metrics = program("experiment=coil_pose", f"data.root={data_sets / 'coil20'}").metrics
    assert metrics["accuracy"] == 1
    assert metrics["pose_median_degrees"] <= 0.6
    assert metrics["pose_mean_degrees"] <= 1.8


def test_scratches_on_a_held_out_texture(program):
    metrics = program("task=inspect", "inspection.pictures=0").metrics
    assert min(metrics["image_auroc"], metrics["pixel_auroc"]) >= 0.95


@pytest.mark.parametrize("features", ["hog", "pixels"])
def test_faces_of_unseen_people_pasted_into_scenes(data_sets, features):
    """Print the figures with `-s`."""
    orl, random = read_classes(data_sets / "orl_faces"), np.random.default_rng(0)
    faces, scenes = torch.stack([each.read("gray") for each in orl.images]), read_images(data_sets / "scene15/test")
    stage, window = (torchfeat.HOG(4), (56, 46)) if features == "hog" else (torchfeat.Patches(1, 1), (28, 23))
    scales = {"min_scale": 56 / window[0], "max_scale": 112 / window[0], "padding": 0}
    detector = torchfeat.SlidingWindowDetector(stage, torchfeat.EigenspaceScorer(), window, **scales)
    detector.fit(faces[orl.labels < 30])
    on_faces, best, background = [], [], []
    with torchfeat.fusion("off"):
        for face, scene in zip(faces[orl.labels >= 30], scenes[::29], strict=False):
            image, height = scene.read("gray") / 255, int(random.integers(56, 113))
            size = height, round(height * 92 / 112)
            top, left = random.integers(0, np.subtract(scene.size, size)).tolist()
            pasted = image.clone()
            pasted[:, top : top + height, left : left + size[1]] = torchfeat.Resize(size)(face[None])
            without, with_face = torch.cat([each.flatten(1) for each in detector(torch.stack([image, pasted]))], 1)
            boxes = torch.cat([each.flatten(0, 1) for each in detector.boxes(*scene.size)])
            fits = box_iou(boxes, torch.tensor([[left, top, left + size[1], top + height]]))
            on_faces.append(with_face[fits.argmax()].item())
            best.append((with_face.max().item(), without.max().item()))
            background.append(without.numpy())
    by_window = area_under_roc(np.array(on_faces), np.concatenate(background))
    by_scene = area_under_roc(*np.array(best).T)
    print(f"{features}: AUROC {by_window:.4f} by window, {by_scene:.3f} by scene")
    assert by_window >= 0.95
    assert by_scene >= 0.95 or features == "pixels"
