import numpy as np
import pytest
import torch
from sklearn import datasets, svm
from sklearn.metrics import pairwise
from sklearn.model_selection import StratifiedKFold, cross_val_score
from torch.testing import assert_close

from tests.kernels import with_kernels
from torchfeat import SVM
from torchfeat.classifiers import pairs
from torchfeat.classifiers.svm import MAX_KERNEL_SAMPLES

DIGITS, LABELS = (torch.from_numpy(each) for each in datasets.load_digits(return_X_y=True))
DIGITS = DIGITS / 16


def intersection(a, b):
    return np.minimum(a[:, None], b).sum(2)


KERNELS = {
    "linear": pairwise.linear_kernel,
    "intersection": intersection,
    "additive_chi2": lambda a, b: (2 * a[:, None] * b / (a[:, None] + b + 1e-30)).sum(2),
    "chi2": lambda a, b: pairwise.chi2_kernel(a, b, gamma=0.1 / 2),
    "rbf": lambda a, b: pairwise.rbf_kernel(a, b, gamma=0.1),
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("count", [40, 200])
def test_the_solution_is_that_of_libsvm(device, kernel, count):
    """The squared hinge loss is a hard margin with 1 / 2C added to the kernel's diagonal."""
    x, y, queries = DIGITS[:count].numpy(), LABELS[:count], DIGITS[-50:]
    gamma = 0.1 if kernel in ("chi2", "rbf") else None
    ours = SVM(kernel, 2.0, gamma=gamma, class_weight={3: 5}, pairs=False, tol=1e-12).fit(DIGITS[:count].to(device), y)
    matrix = KERNELS[kernel](x, x) + np.diag(1 / (4 * np.where(y == 3, 5, 1)))
    for label in (3, 8):
        theirs = svm.SVC(C=1e9, kernel="precomputed", tol=1e-7).fit(matrix, y == label)
        expected = torch.from_numpy(theirs.decision_function(KERNELS[kernel](queries.numpy(), x)))
        assert_close(ours(queries.to(device))[:, label].cpu(), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [("linear", svm.LinearSVC()), ("rbf", svm.SVC()), ("intersection", svm.SVC(kernel=intersection))],
)
def test_untuned_accuracy_is_that_of_scikit_learn_at_any_scale(device, kernel, peer):
    folds = list(StratifiedKFold(2, shuffle=True, random_state=0).split(DIGITS, LABELS))
    least = cross_val_score(peer, DIGITS.numpy(), LABELS.numpy(), cv=folds).mean() - 0.005
    for scale, offset in ((1e-5, 0), (1, 0), (1e4, 1e6)):
        x, y = (DIGITS * scale + offset).float().to(device), LABELS.to(device)
        right = [SVM(kernel).fit(x[train], y[train]).predict(x[test]) == y[test] for train, test in folds]
        assert torch.cat(right).double().mean() >= least


@pytest.mark.parametrize("classes", [2, 4])
def test_pairs_blend_in_each_class_s_closest_contest(device, classes):
    x, y = DIGITS[:150].to(device), (LABELS[:150] // 2).clamp(max=classes - 1)

    def scores(chosen, pairs=False):
        return SVM("rbf", 2.0, gamma=0.1, pairs=pairs, tol=1e-12).fit(x[chosen], y[chosen])(x)

    contests = [[scores((y == i) | (y == j))[:, int(i > j)] for j in range(classes) if j != i] for i in range(classes)]
    closest = torch.stack([torch.stack(each).amin(0) for each in contests], 1)
    assert_close(scores(y >= 0, pairs=True), (scores(y >= 0) + 2 * closest) / 3, atol=1e-5, rtol=0)


def test_one_large_feature_does_not_silence_the_rest(device):
    x, y = (torch.from_numpy(each).to(device) for each in datasets.load_wine(return_X_y=True))
    assert SVM().fit(x[::2], y[::2]).predict(x[1::2]).eq(y[1::2]).double().mean() > 0.9


def test_balanced_weights_recall_the_rare_class(device):
    x, y = torch.randn(2000, 2, device=device), (torch.arange(2000, device=device) < 60).long()
    x[:60] += 1
    plain, balanced = (SVM(class_weight=weight).fit(x, y).predict(x[:60]).sum() for weight in (None, "balanced"))
    assert plain < 10
    assert balanced > 40


@pytest.mark.parametrize("kernel", KERNELS)
def test_vectors_that_are_all_equal_give_the_larger_class(device, kernel):
    x = torch.full((5, 3), 0.3, device=device)
    assert SVM(kernel).fit(x, torch.tensor([-4, 9, 9, 9, -4])).predict(x).eq(9).all()


@pytest.mark.parametrize("classes", [2, 4])
def test_from_weights_gives_the_scores_of_scikit_learn(classes):
    peer = svm.LinearSVC().fit(DIGITS, LABELS % classes * 10)
    ours = SVM.from_weights(peer.coef_, peer.intercept_, peer.classes_)
    assert_close(ours(DIGITS)[:, 1 if classes == 2 else slice(None)], torch.from_numpy(peer.decision_function(DIGITS)))
    assert ours.predict(DIGITS).tolist() == peer.predict(DIGITS).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SVM().fit(torch.rand(3, 2), torch.ones(3)), "at least two classes"),
        (lambda: SVM().fit(torch.rand(2, 2, 2), torch.arange(2)), "Flatten or BagOfWords"),
        (lambda: SVM(class_weight={7: 2}).fit(torch.rand(2, 2), torch.arange(2)), r"\[7\]"),
        (
            lambda: SVM("rbf").fit(torch.rand(MAX_KERNEL_SAMPLES + 2, 1), torch.arange(MAX_KERNEL_SAMPLES + 2) % 2),
            "KernelMap",
        ),
        (lambda: SVM(gamma=1), "have a gamma"),
        (lambda: SVM.from_weights([1.0], torch.nan), "NaN or infinity"),
        (lambda: SVM(C=0), "above 0"),
        (lambda: SVM.from_weights(torch.rand(3, 2), torch.rand(2)), r"bias \(C,\)"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("kernel", "classes", "threads"), [("rbf", 4, 2), ("additive_chi2", 3, 1), ("rbf", 2, 1)])
def test_the_cpu_kernel_reaches_newtons_solution(kernel, classes, threads, monkeypatch):
    labels = torch.randint(classes, (90,))
    x = torch.rand(90, 5).double() + torch.eye(5)[labels] / 2
    svm = SVM(kernel, class_weight={1: 3.0}, tol=1e-12)
    expected = svm.fit(x, labels)(x)
    monkeypatch.setattr(pairs, "squared_hinge", None)
    monkeypatch.setattr("torchfeat.classifiers.svm.squared_hinge", None)
    with with_kernels(threads):
        torch.testing.assert_close(svm.fit(x, labels)(x), expected, atol=1e-5, rtol=0)


def test_newton_takes_over_where_the_cpu_kernel_gives_up():
    x, labels = torch.rand(60, 1).double(), torch.arange(60) % 2
    svm = SVM("rbf", 1e6, gamma=1.0, tol=1e-6)
    expected = svm.fit(x, labels)(x)
    with with_kernels(1):
        assert svm.fit(x, labels)(x).equal(expected)
