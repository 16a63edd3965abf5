"""Whatever its arguments and data, a stage either says what is wrong or gives sound values."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import torchfeat
from tests.cases import CASES
from tests.test_contract import each_case, projection
from tests.trials import Trial, arguments_of, changed, images, trials, unless_refused
from torchfeat.applications import PixelFeatures, complete_scene, segment_binary, segment_kmeans


def paths_by_stage():
    """Return, for each argument of each class, the first case that has it."""
    first = {}
    for name, case in CASES.items():
        for path, (owner, _) in arguments_of(case).items():
            first.setdefault((owner, path.rpartition("__")[2]), (name, path))
    by_case = {}
    for name, path in first.values():
        by_case.setdefault(name, []).append(path)
    return [pytest.param(CASES[name], paths, id=name) for name, paths in by_case.items()]


def check(case, trial, folder):
    (x, labels, queries), result = trial.data(case), None
    with unless_refused():
        stage = changed(case, trial.changes).fit(x, labels)
        result = stage(queries)
    if result is None:
        return
    assert not any(value.isnan().any() for value in stage.state_dict().values())
    assert not result.isnan().any()
    assert result.isfinite().all() or result.dtype == torch.float16  # Its range ends at 65,504.
    assert stage(queries[:0]).shape == (0, *result.shape[1:])
    if trial.training == trial.queries == "noise":  # Other data has ties, which rounding decides.
        assert_close(stage(queries[1:2]), result[1:2], atol=0.01 * result.abs().max().item(), rtol=0)
    if hasattr(stage, "predict") and not isinstance(stage, torchfeat.Pipeline):
        assert [len(stage.predict(each)) for each in (queries, queries[:0])] == [len(queries), 0]
    if hasattr(type(stage), "detect") and not isinstance(stage, torchfeat.Pipeline):
        for found in stage.detect(queries):
            assert len({len(each) for each in found.values()}) == 1
            assert all(each.isfinite().all() for each in found.values())
    torchfeat.save(stage, folder / "model")
    assert_close(torchfeat.load(folder / "model")(queries), result)
    if trial.dtype in (torch.float32, torch.float64) and (result := stage(queries.requires_grad_())).requires_grad:
        assert torch.autograd.grad(projection(result), queries)[0].isfinite().all()


@pytest.mark.slow
@each_case()
def test_any_arguments_sizes_types_and_data(case, tmp_path):
    @settings(max_examples=6)
    @given(trials(case))
    def each_trial(trial):
        check(case, trial, tmp_path)

    each_trial()


@pytest.mark.slow
@pytest.mark.parametrize(("case", "paths"), paths_by_stage())
def test_a_senseless_or_absurd_argument_is_refused_by_name_or_does_no_harm(case, paths):
    for path in paths:
        for value in ("?", math.nan, ["?"]):
            with unless_refused():
                changed(case, {path: value})
                pytest.fail(f"{path} takes {value!r}")
        for value in (-1, 10**9):
            with unless_refused():
                assert changed(case, {path: value}).fit(*case.training())(case.inputs(1)).isfinite().all()


@pytest.mark.parametrize("name", ["soft", "svm_rbf", "nmf", "mixture"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint16])
def test_training_data_of_integers_or_whose_squares_underflow(name, dtype, tmp_path):
    check(CASES[name], Trial({}, CASES[name].shape, 30, dtype, "faint", "noise"), tmp_path)


@given(images(), st.sampled_from(["auto", "bright", "dark"]), st.booleans(), st.integers(1, 5))
def test_any_image_is_cut_into_regions_that_add_up(batch, objects, flatten, min_area):
    for regions in segment_binary(batch, objects, flatten=flatten, min_area=min_area):
        assert regions.labels.flatten().bincount()[1:].equal(regions.areas)
        assert regions.areas.ge(min_area).all()
        assert all(each.isfinite().all() for each in regions)


@given(images(), st.integers(1, 6), st.sampled_from([0, 1]), st.sampled_from([0, 1]))
def test_each_pixel_of_any_image_goes_to_its_nearest_segment(batch, clusters, texture, position):
    features = PixelFeatures(texture=texture, position=position)(batch)
    for each, found in zip(features, segment_kmeans(features, min(clusters, batch[0, 0].numel())), strict=True):
        distances = (each.double() - found.centers[..., None, None]).square().sum(1)
        assert_close(distances.gather(0, found.labels[None])[0], distances.amin(0), atol=1e-5, rtol=1e-3)


@pytest.mark.slow
@settings(max_examples=10)
@given(images(), images(), st.sampled_from([0.1, 0.5, 0.9]))
def test_any_hole_is_filled_and_the_rest_stays(batch, scenes, share):
    hole, done = torch.rand(batch.shape[2:], generator=torch.Generator().manual_seed(0)) < share, None
    with unless_refused():
        done = complete_scene(batch[0], hole, scenes, 1)
    if done is not None:
        filled, region = done.images[0].double(), done.regions[0]
        assert filled.isfinite().all()
        assert region[hole].all()
        assert filled[:, ~region].equal(batch[0].double()[:, ~region])
