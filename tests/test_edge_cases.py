"""Kinds of fault that users of other libraries have reported, against every stage that each can touch.

`test_contract.py` has the rest of those that all stages share, and a stage's own tests have its worked examples.
"""

import copy
import functools
import re

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from tests.case import MAPS, SETS, VECTORS
from tests.cases import CASES, EXEMPTIONS
from tests.memory import largest_tensor
from tests.test_contract import each_case, learns, projection
from torchfeat import (
    LLC,
    VLAD,
    BagOfWords,
    FisherVector,
    GaussianMixture,
    HardAssignment,
    HashedCodebook,
    KMeans,
    SoftAssignment,
    VocabularyTree,
)
from torchfeat._runtime import splitting

_fitted = functools.cache(lambda case: case.fitted())


def fitted(case, device="cpu"):
    return copy.deepcopy(_fitted(case)).to(device)


def cases_where(wanted):
    names = [name for name, case in CASES.items() if wanted(name, case)]
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def assert_near(actual, expected, share):
    assert_close(actual.double(), expected.double(), atol=share * expected.abs().max().item() + 1e-6, rtol=0)


@each_case("gradient")
def test_gradients_are_bounded_on_a_faint_ramp_a_step_and_a_lone_point(case, device):
    ramp = torch.linspace(0, 1, case.shape[-1], device=device).expand(case.shape)
    point = torch.zeros(case.shape, device=device)
    point[tuple(side // 2 for side in case.shape)] = 1
    x = torch.stack([ramp * 1e-20, ramp, ramp.round(), point]).requires_grad_()
    result = fitted(case, device)(x)
    assert result.isfinite().all()
    assert torch.autograd.grad(projection(result), x)[0].abs().max() < 1e8


@each_case()
def test_half_precision_loses_no_epsilon_on_flat_input(case, device):
    stage, x = fitted(case, device), torch.stack([torch.full(case.shape, grey, device=device) for grey in (0.0, 0.5)])
    expected = stage(x)
    for dtype in (torch.float16, torch.bfloat16):
        assert_near(stage.to(dtype)(x.to(dtype)), expected, 0.02)


@each_case("low rank", learns)
def test_directions_without_variance_do_not_amplify_noise(case, device):
    x, labels = case.training(device)
    line = x[:1].lerp(x[1:2], x.flatten(1)[:, 0].view(-1, *[1] * len(case.shape)))
    stage = case.build(False).to(device).fit(line, labels)
    assert_near(stage(line * (1 + 1e-7 * case.inputs(30, device).sub(0.5).sign())), stage(line), 0.01)


@cases_where(lambda name, case: case.shape in (MAPS, SETS, VECTORS) and (name, "far") not in EXEMPTIONS)
def test_nothing_cancels_far_from_the_origin(case, device):
    (x, labels), queries = case.training(device), case.inputs(30, device) + 1e3
    single = case.build(False).to(device).fit(x + 1e3, labels)
    double = case.build(False).to(device).double().fit((x + 1e3).double(), labels)
    assert_near(single(queries), double(queries.double()), 0.01)


@cases_where(lambda name, _: not {(name, "tf32"), (name, "tracing")} & EXEMPTIONS.keys())
def test_a_gpu_takes_no_convolution_which_would_round_to_tf32(case):
    stage, called = fitted(case), set()

    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.add(function.__name__)
            return function(*args, **(kwargs or {}))

    with FakeTensorMode():
        for module in stage.modules():
            for name, value in module._buffers.items():
                module._buffers[name] = torch.empty(value.shape, dtype=value.dtype, device="cuda")
        with Watching():
            stage(torch.empty(2, *case.shape, device="cuda"))
    assert not called & {"conv1d", "conv2d", "conv3d"}


@each_case()
def test_results_and_copies_share_nothing_with_a_stage(case, device):
    stage = fitted(case, device)
    expected = stage(case.inputs(2, device)).clone()
    stage(case.inputs(2, device)).fill_(7)
    for other in (copy.deepcopy(stage), stage.clone(), case.build(False)):
        for value in other.buffers():
            value.zero_()
    assert_close(stage(case.inputs(2, device)), expected)


@cases_where(lambda _, case: len(case.shape) == 3)
def test_the_smallest_size_that_an_error_names_works(case):
    stage, size = fitted(case), (1, 1)
    try:
        stage(torch.rand(1, case.shape[0], *size))
    except ValueError as error:
        size = tuple(map(int, re.search(r"at least (\d+) x (\d+)", str(error)).groups()))
    assert stage(torch.rand(1, case.shape[0], *size)).isfinite().all()


@cases_where(lambda _, case: case.shape == VECTORS and case.build(False).learns)
def test_batches_of_two_lengths_are_named(case):
    x, labels = case.training()
    with pytest.raises(ValueError, match="expects 12 features"):
        case.build(False).fit([(x, labels), (x[:, :7], labels)])


CODEBOOKS = {
    "minibatch": KMeans,
    "lloyd": functools.partial(KMeans, algorithm="lloyd", init="random"),
    "mixture": GaussianMixture,
    "tree": lambda words, **options: VocabularyTree(round(words**0.5), 2, **options),
    "hashed": lambda words, **options: HashedCodebook(KMeans(words, **options)),
}
each_codebook = pytest.mark.parametrize("codebook", CODEBOOKS.values(), ids=CODEBOOKS)
ENCODERS = [HardAssignment, SoftAssignment, functools.partial(SoftAssignment, neighbors=None), LLC, VLAD]


@each_codebook
@pytest.mark.parametrize("values", [[0.0, 0, 0, 0, 1], [0.3] * 5, [1e4, 1e4 + 1, 1e4 + 2, 1e4 + 3]])
def test_spare_or_close_words_leave_no_error_at_any_batch_size(codebook, values, device):
    points = torch.tensor(values, device=device)[:, None]
    words = codebook(4).fit(points)
    for queries in (points[-1:], points.repeat(9, 1)):
        assert_close(words.centers[words.predict(queries)], queries, atol=1e-3, rtol=0)
    for encoder in ENCODERS:
        assert encoder(words)(points).isfinite().all()


@each_codebook
def test_a_codebook_holds_no_table_of_all_rows_and_words(codebook, monkeypatch):
    monkeypatch.setattr(splitting, "_FLOATS_PER_CORE", 1 << 16)
    x = torch.rand(10_000, 4)
    assert largest_tensor(lambda: codebook(256, max_iter=1).fit(x).predict(x)) < len(x) * 256 / 4


@pytest.mark.parametrize("encoder", [*ENCODERS, functools.partial(VLAD, soft=True), FisherVector])
def test_sums_of_many_equal_descriptors_do_not_stall_in_half_precision(encoder, device):
    bag = BagOfWords(encoder(GaussianMixture(3))).fit(torch.rand(30, 2, 1, device=device))
    descriptor = torch.tensor([[[0.25], [0.5]]], device=device)
    expected = bag(descriptor)
    with torch.autocast(device.type, torch.bfloat16):
        assert_near(bag.half()(descriptor.half().expand(1, 2, 70_000)), expected, 0.005)
