import inspect
import pickle

import numpy as np
import pytest
import torch
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.testing import assert_close

import torchfeat
from tests.test_contract import LOOSE, each_case
from torchfeat import (
    CCA,
    HOG,
    LDA,
    PCA,
    SVM,
    BagOfWords,
    Flatten,
    HardAssignment,
    KernelMap,
    KeypointSIFT,
    KMeans,
    Normalize,
    Pipeline,
)
from torchfeat.sklearn import StageTransformer


@parametrize_with_checks(
    [StageTransformer(Pipeline(Normalize("standardize"), PCA())), StageTransformer(KernelMap())],
    expected_failed_checks=lambda _: {"check_estimators_overwrite_params": "joblib hashes a tensor by its address"},
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@each_case()
def test_every_stage_gives_its_own_values_after_cloning_and_pickling(case):
    (x, labels), queries = case.training(), case.inputs()
    fitted = clone(StageTransformer(case.build(False))).fit(x.numpy(), labels.numpy())
    features = pickle.loads(pickle.dumps(fitted)).transform(queries.numpy())
    assert_close(torch.from_numpy(features), fitted.stage_(queries).reshape(len(queries), -1), **LOOSE)
    assert len(fitted.get_feature_names_out()) == features.shape[1]


def test_it_stands_in_for_scikit_learns_own_on_reversed_and_read_only_arrays():
    x = np.random.default_rng(0).normal(size=(30, 5))[::-1]
    x.flags.writeable = False
    np.testing.assert_allclose(StageTransformer(PCA(3)).fit_transform(x), decomposition.PCA(3).fit_transform(x))


def test_a_grid_search_reaches_into_a_pipeline():
    x, digits = load_digits(return_X_y=True)
    stage = Pipeline(features=HOG(2), flatten=Flatten(), reduce=PCA(1))
    model = make_pipeline(StageTransformer(stage, shape=(1, 8, 8)), LinearSVC())
    grid = {"stagetransformer__stage__reduce__n_components": np.array([2, 30])}
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(x[:300] / 16, digits[:300])
    few, many = search.cv_results_["mean_test_score"]
    assert few < 0.6 < 0.8 < many
    assert search.best_estimator_[0].stage_.reduce.components.shape == (30, 324)
    assert (stage.reduce.n_components, stage.is_fitted) == (1, False)


def test_parameters_are_set_together_and_from_the_outside_in():
    adapter = StageTransformer(Pipeline(reduce=PCA(), classifier=SVM()))
    adapter.set_params(stage__classifier__gamma=2, stage__classifier__kernel="rbf", stage__reduce=None)
    assert repr(adapter.stage) == repr(Pipeline(classifier=SVM("rbf", gamma=2)))
    adapter.set_params(stage__encoder__codebook__seed=7, stage=BagOfWords(HardAssignment(KMeans())))
    assert adapter.get_params()["stage__encoder__codebook__seed"] == 7


def test_labels_may_be_names_or_numbers_to_regress():
    x, labels = np.random.default_rng(0).random((30, 4)), np.arange(30) % 3
    expected = StageTransformer(LDA()).fit_transform(x, labels)
    np.testing.assert_allclose(StageTransformer(LDA()).fit_transform(x, np.array(["a", "b", "c"])[labels]), expected)
    assert StageTransformer(CCA()).fit(x, x[:, 0].astype(object)).stage_.correlations.item() == pytest.approx(1)


def test_bytes_are_scaled_and_a_kept_part_stays_through_cloning():
    stage = Pipeline(words=KMeans.from_centers([[0.0], [1.0]]), scale=Normalize("l1"))
    adapter = clone(StageTransformer(stage, keep=["words"])).set_params(stage__scale__method="l2")
    np.testing.assert_allclose(adapter.fit_transform(np.array([[0], [255]], np.uint8)), [[0, 1], [1, 0]])


def test_features_never_share_memory_with_the_input():
    x = np.ones((2, 3))
    assert not np.shares_memory(StageTransformer(Flatten()).fit_transform(x), x)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"a parameter of PCA must be one of 'n_components', .* got 'components'"):
        StageTransformer(PCA()).set_params(stage__components=2)
    with pytest.raises(ValueError, match="only a stage has parameters such as x, got 0"):
        StageTransformer(PCA()).set_params(stage__seed__x=2)
    with pytest.raises(ValueError, match="must hold the 64 values"):
        StageTransformer(HOG(), shape=(1, 16, 16)).fit(np.ones((4, 64)))
    with pytest.raises(TypeError, match="put other modules in a Pipeline"):
        StageTransformer(torch.nn.ReLU()).fit(np.ones((4, 64)))
    with pytest.raises(TypeError, match="got Keypoints; end it in BagOfWords"):
        StageTransformer(KeypointSIFT(2)).fit(np.ones((1, 1, 32, 32)))


def stages_with_defaults():
    kinds = [getattr(torchfeat, name) for name in torchfeat.__all__ if name != "Backbone"]  # It would fetch weights.
    for kind in kinds:
        if inspect.isclass(kind) and issubclass(kind, torchfeat.Stage):
            defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
            if inspect.Parameter.empty not in defaults.values():
                yield pytest.param(kind, [name for name, each in defaults.items() if each is None], id=kind.__name__)


@pytest.mark.parametrize(("kind", "names"), list(stages_with_defaults()))
def test_a_default_that_follows_other_arguments_is_not_left_stale_when_those_are_set(kind, names):
    stored = kind().arguments()
    assert [name for name in names if not isinstance(stored[name], torch.nn.Module | None)] == []
