"""Every registered operation in each of its forms, forward and backward, against its definition.

The arguments are those with which stages really call it: the contract's cases, and the presets on colour images.
"""

import functools
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchfeat as tf
from tests.cases import CASES
from tests.kernels import with_kernels
from torchfeat._runtime import report
from torchfeat._runtime.operation import OPERATIONS, Need, Operation, _attempt, _covers, _function_of
from torchfeat.descriptors.sift import _dense_sift
from torchfeat.descriptors.voting import pooled_votes
from torchfeat.detection.resampling import Octaves
from torchfeat.distances.search import squared_distances_to
from torchfeat.functional import pairwise
from torchfeat.histograms.hard import HardVotes

IMAGES = [(3, 3, 61, 90), (1, 3, 32, 32), (1, 3, 200, 33)]
PAIRS = [[(9, 40), (31, 40)], [(1, 1), (1, 1)], [(70, 7), (2, 7)]]


def on_images(stage, shapes=IMAGES):
    return stage, [[shape] for shape in shapes]


COMPILED = {
    **{f"hog_{name}": on_images(tf.HOG.preset(name)) for name in tf.HOG.presets},
    "hog": on_images(tf.HOG(), [*IMAGES, (2, 3, 16, 16)]),
    "sift": on_images(tf.DenseSIFT(), [(3, 1, 61, 90), (1, 1, 13, 13), (1, 1, 200, 14)]),
    "sift_vlfeat": on_images(tf.DenseSIFT.preset("vlfeat")),
    "derivatives": on_images(tf.GaussianDerivatives(["magnitude", "dxy"], 0.5), [IMAGES[0], (1, 3, 1, 3)]),
    "edges": on_images(tf.EdgeMap(), [IMAGES[0], (1, 3, 1, 3)]),
    "soft_edges": on_images(tf.EdgeMap(0.5, 0.1, 2.0, soft=True), [(3, 3, 21, 40), (1, 3, 2, 3)]),
    "resampling": on_images(lambda x: Octaves(x).view((9, 21), (-3, 1), (1.3, 2.5)), [(2, 3, 30, 41), (1, 3, 1, 2)]),
    "gaussian_votes": on_images(tf.Histogram(5, kernel="gaussian"), [(3, 2, 90), (1, 1, 2)]),
    "l1": (lambda a, b: pairwise(a, b, "l1"), PAIRS),
    "chi2": (lambda a, b: pairwise(a, b, "chi2"), PAIRS),
    "distances_to": (
        lambda a, b: squared_distances_to(a, b, torch.arange(3 * len(a), device=a.device).view(-1, 3) % len(b)),
        PAIRS,
    ),
}
"""Functions and the shapes of their inputs, down to axes of length 1. Each new set of options costs two builds."""


def calls_in(work):
    """Return the operations that `work` calls, with copies of their arguments."""
    calls, run = {}, Operation.run

    def recording(operation, tensors, options):
        kinds = [tensor if tensor is None else (tensor.dtype, tensor.shape) for tensor in tensors]
        if tensors[0].numel() and (key := (operation, repr(options), repr(kinds))) not in calls:
            calls[key] = (
                operation,
                [tensor if tensor is None else tensor.detach().clone() for tensor in tensors],
                options,
            )
        return run(operation, tensors, options)

    with mock.patch.object(Operation, "run", recording), tf.fusion("off"), torch.random.fork_rng():
        torch.manual_seed(0)
        work()
    return list(calls.values())


def calls_of(name, device="cpu"):
    function, inputs = COMPILED[name]
    return calls_in(lambda: [function(*[torch.rand(shape, device=device) for shape in shapes]) for shapes in inputs])


@functools.cache
def all_calls():
    def work():
        for case in CASES.values():
            case.fitted()(case.inputs())
        tf.PCA(40).fit(torch.rand(3000, 64))(torch.rand(3000, 64))
        tf.PCA(3).fit(torch.rand(301, 7))(torch.rand(301, 7))
        tf.Resize(30)(torch.rand(1, 3, 300, 300))
        tf.GaussianDerivatives()(torch.rand(IMAGES[0]))

    return calls_in(work) + [call for name in COMPILED for call in calls_of(name)]


def compare(operation, tensors, options, form, *, differentiated):
    """Check a form's result, and its gradients of the inputs at the positions `differentiated`."""
    leaves = [x.clone().requires_grad_() if index in differentiated else x for index, x in enumerate(tensors)]
    with tf.fusion("off"):
        expected = operation.definition(*leaves, **options)
    if (result := form(*leaves, **options)) is None:
        return False
    assert_close(result, expected, atol=2e-5, rtol=2e-5)
    if isinstance(expected, torch.Tensor) and expected.requires_grad:
        wanted_of, direction = [leaves[index] for index in differentiated], torch.randn_like(expected)
        gradients = (torch.autograd.grad(y, wanted_of, direction, materialize_grads=True) for y in (result, expected))
        for got, wanted in zip(*gradients, strict=True):
            # Where a pixel's direction is within rounding of a bin's centre, its four neighbours get either slope.
            ties = got.numel() // 2000 if operation is pooled_votes.operation else 0
            errors = (got - wanted).abs().flatten().sort(descending=True).values[ties:]
            # Autograd differentiates the arctangent's polynomial, whose slope is 1e-5 off that in the compiled adjoint.
            tolerance = 2e-5 if operation in (pooled_votes.operation, _dense_sift.operation) else 1e-5
            assert errors.norm() <= tolerance * wanted.norm()
    return True


def floating(tensors):
    return [index for index, tensor in enumerate(tensors) if tensor is not None and tensor.is_floating_point()]


def each_operation(where):
    names = [name for name, operation in OPERATIONS.items() if name.startswith("torchfeat.") and where(operation)]
    return pytest.mark.parametrize("operation", [OPERATIONS[name] for name in names], ids=names)


def arguments_of(operation):
    return [(tensors, options) for called, tensors, options in all_calls() if called is operation]


@each_operation(lambda operation: operation.eager)
def test_eager_forms(operation):
    checked = [
        compare(operation, tensors, options, operation.eager, differentiated=differentiated)
        for tensors, options in arguments_of(operation)
        for differentiated in ([], floating(tensors)[:1])
    ]
    assert any(checked)


@each_operation(lambda operation: operation.cpu)
@pytest.mark.parametrize("threads", [1, 3])
def test_kernels(operation, threads):
    kernel, checked = _function_of(operation.definition.__module__, operation.cpu.name), []

    def forward(*tensors, **options):
        return _attempt(Need.NOW, lambda: kernel(*tensors, **options), lambda: None)

    def with_adjoint(*tensors, **options):
        return operation.run(tensors, options)

    for tensors, options in arguments_of(operation):
        if _covers(operation.cpu, tensors, options):
            options = {**options, "tol": 1e-14} if "tol" in options else options  # Solvers agree only at the optimum.
            with with_kernels(threads):
                checked.append(compare(operation, tensors, options, forward, differentiated=[]))
                if operation.adjoint and not isinstance(options.get("scheme"), HardVotes):
                    compare(operation, tensors, options, with_adjoint, differentiated=[0])
    assert any(checked)


def test_each_compiled_operation_has_a_case():
    called = {operation for name in COMPILED for operation, _, _ in calls_of(name)}
    assert [
        name for name, each in OPERATIONS.items() if each.axes and each not in called and "torchfeat." in name
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_forms_at_any_size(name, device, monkeypatch):
    monkeypatch.setattr(report, "reported", set())
    for operation, tensors, options in calls_of(name, device):
        if not operation.axes:
            continue

        def form(*tensors, operation=operation, **options):
            with tf.fusion("on"):
                return operation.run(tensors, options)

        is_pair = operation.pairwise or name == "distances_to"
        with mock.patch.multiple(operation, cpu=None, plain=mock.Mock(side_effect=AssertionError("not compiled"))):
            compare(operation, tensors, options, form, differentiated=[] if name == "edges" else [0, 1][: 1 + is_pair])
    assert not report.reported
    assert np.float32(1e-40) * np.float32(0.5) > 0, "the compiled code made the process flush small numbers to zero"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "shapes"),
    [
        (tf.DenseSIFT(), [(3, 1, 61, 90), (1, 1, 13, 13), (1, 1, 200, 14)]),
        (tf.HOG(), [(3, 1, 61, 90), (1, 1, 24, 16), (1, 1, 200, 23)]),
    ],
    ids=["sift", "hog"],
)
def test_whole_descriptors_agree_when_compiled(stage, shapes, device):
    for shape in shapes:
        x = torch.rand(shape, device=device, requires_grad=True)
        expected = stage(x)
        direction = torch.randn_like(expected)
        with tf.fusion("on"):
            result = stage(x)
        assert_close(result, expected, atol=1e-5, rtol=1e-5)
        got, wanted = (torch.autograd.grad(y, x, direction)[0] for y in (result, expected))
        assert (got - wanted).norm() <= 1e-5 * wanted.norm()
