"""The accuracies that the docs claim, on the data sets and compiled as a user would have it."""

import pytest

import torchfeat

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
