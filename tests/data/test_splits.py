import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchfeat.data.dataset import Dataset, ImageInMemory
from torchfeat.data.splits import make_splits


def dataset(*names):
    """Build one from names such as `cat/1` or `test/cat/1`."""
    folders = [("train", *name.split("/"))[-3:] for name in names]
    return Dataset.of([ImageInMemory(name, None) for name in names], [f[1] for f in folders], [f[0] for f in folders])


def of_sizes(sizes):
    return dataset(*(f"c{label}/{number}" for label, size in enumerate(sizes) for number in range(size)))


def counts(data, indices):
    return np.bincount(data.labels[indices], minlength=len(data.classes))


class_sizes = st.lists(st.integers(5, 30), min_size=1, max_size=5)


@given(class_sizes, st.sampled_from([0.01, 0.3, 0.8, 0.99, 1, 4]))
def test_each_class_is_split_as_asked(sizes, train):
    data = of_sizes(sizes)
    (split,) = make_splits(data, train=train)
    wanted = [train if train >= 1 else min(max(round(train * size), 1), size - 1) for size in sizes]
    assert counts(data, split.train).tolist() == wanted
    assert sorted([*split.train, *split.test]) == list(range(sum(sizes)))


@given(class_sizes, st.integers(2, 5))
def test_folds_test_each_image_once_and_evenly(sizes, folds):
    data = of_sizes(sizes)
    splits = make_splits(data, folds=folds)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(sum(sizes)))
    assert np.ptp([counts(data, split.test) for split in splits], axis=0).max() <= 1


def test_repeats_differ_and_follow_the_seed():
    first, second = make_splits(of_sizes([20, 20]), repeats=2, seed=5)
    assert first.test.tolist() != second.test.tolist() == make_splits(of_sizes([20, 20]), seed=6)[0].test.tolist()


@given(st.integers(0, 1000), st.sampled_from([{"train": 0.6}, {"folds": 3}, {"train": 9}]))
def test_tiles_of_one_slide_stay_on_one_side(seed, options):
    random = np.random.default_rng(seed)
    slides = random.integers(12, size=200)
    data = dataset(*(f"c{random.integers(3)}/slide{slide}_{tile}.png" for tile, slide in enumerate(slides)))
    for split in make_splits(data, groups=r"slide(\d+)_", seed=seed, **options):
        assert not set(slides[split.train]) & set(slides[split.test])
    inner = (split := make_splits(data, groups=r"slide\d+", validation=0.3, seed=seed)[0]).validation
    assert not set(slides[inner.train]) & set(slides[inner.test])
    assert sorted([*inner.train, *inner.test]) == split.train.tolist()


def test_given_parts_are_used_unless_a_split_is_asked_for():
    data = dataset("train/a/1", "train/a/2", "validation/a/3", "test/a/4")
    (split,) = make_splits(data)
    assert (split.train.tolist(), split.validation.test.tolist(), split.test.tolist()) == ([0, 1], [2], [3])
    assert len(make_splits(data, train=3)[0].train) == 3


@pytest.mark.parametrize("options", [{}, {"folds": 2}])
def test_a_class_of_one_image_is_trained_on_and_named(options, caplog):
    assert all(6 in split.train for split in make_splits(of_sizes([6, 1]), **options))
    assert "['c1'] have no test images" in caplog.text


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (dataset("train/Cat/1", "test/cat/1"), {}, r"\['cat'\] have no training images"),
        (dataset("train/a/s1_1", "test/a/s1_2"), {"groups": r"s\d"}, "both train and test"),
        (of_sizes([3, 9]), {"train": 5}, r"\['c0'\] have fewer"),
        (of_sizes([3, 9]), {"train": 1.5}, "whole number"),
        (of_sizes([3, 9]), {"train": 0.5, "folds": 2}, "exclude each other"),
        (of_sizes([3, 9]), {"groups": "slide"}, "does not match 'c0/0'"),
        (of_sizes([3, 9]), {"groups": "("}, "regular expression"),
        (of_sizes([1, 1]), {}, "none to test on"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        make_splits(data, **options)
