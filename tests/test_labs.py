"""Each lab shows the lesson that `docs/labs.md` states, and draws it."""

import importlib
from pathlib import Path

import pytest
import torch
from PIL import Image


@pytest.fixture
def lab(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "scripts/labs")
    monkeypatch.setattr("sys.argv", ["lab", str(tmp_path)])

    def run(name):
        script = importlib.import_module(name)
        results = script.main(script.experiment, script.draw, "picture.jpg")
        assert Image.open(tmp_path / "picture.jpg").width > 1000
        return results

    return run


@pytest.mark.slow
def test_the_best_cell_size_grows_with_the_shift(lab):
    found = lab("hog_cell_size")
    in_place, near, far = (max(shares, key=shares.get) for shares in found.values())
    assert min(found[0]) == in_place < near < far


def test_no_pass_of_k_means_raises_the_error_and_the_start_decides_the_end(lab):
    plane, colors = lab("kmeans_steps")
    assert plane.errors.diff().max() < 1e-5
    assert colors.errors.diff().max() < 1e-7
    has_stopped = plane.errors[:, -2] - plane.errors[:, -1] < 1e-3
    assert plane.errors[has_stopped, -1].max() > 2 * plane.errors.min()


def test_pca_fails_on_curves_classes_and_shifts(lab):
    results = lab("pca_failures")
    points, pca = results.curved.points, results.curved.pca
    assert pca.residual(pca.mean[None]) < 1e-5
    gaps = torch.cdist(points, points).fill_diagonal_(torch.inf).amin(1)
    assert torch.cdist(pca.mean[None], points).min() > gaps.max()
    assert results.classes.accuracies == pytest.approx([0.5, 1], abs=0.05)
    assert (results.aligned.explained, results.shifted.explained) == pytest.approx((1, 0.5), abs=0.05)
    torch.testing.assert_close(results.aligned.rebuilt, results.aligned.view, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_each_representation_ignores_its_own_changes(lab):
    found = lab("invariances")
    pixels, pca, colors, mag_lap, hog, bag, pyramid = found
    shift, light, occlusion, turn, swap, permutation, all_permuted = found[pixels]

    def best(change, names, gap):
        """Tell whether these lead all others by `gap`."""
        others = [shares[change] for name, shares in found.items() if name not in names]
        return min(found[name][change] for name in names) > max(others) + gap

    assert best(shift, found.keys() - {pixels}, 0.1)
    assert best(light, {hog, bag, pyramid}, 0.5)
    assert best(occlusion, {bag, pyramid}, 0)
    assert best(turn, {colors, mag_lap}, 0.8)
    assert best(swap, {colors, mag_lap, bag}, 0.5)
    assert best(permutation, {colors}, 0.8)
    for name in (pixels, pca, colors):
        assert found[name][all_permuted] == pytest.approx(found[name][shift], abs=0.01)
    for name in (mag_lap, hog, bag, pyramid):
        assert found[name][all_permuted] < found[pixels][all_permuted]


@pytest.mark.slow
def test_the_overview_has_a_panel_for_each_stage(lab):
    assert all(panel.std() > 0.05 for panel in lab("overview").values())
