import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.memory import largest_tensor, saved_bytes
from torchfeat import BagOfWords, HardAssignment, KMeans, SoftAssignment, SpatialPyramid

ENCODERS = {"hard": HardAssignment, "nearest": SoftAssignment, "all": lambda words: SoftAssignment(words, None)}
grids = st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=3)
sides, reductions = st.integers(1, 11), st.sampled_from(["sum", "max"])


@pytest.mark.parametrize("neighbors", [1, 3, None, 99])
def test_codes_follow_their_formulas(device, neighbors):
    x, words = torch.rand(20, 10, device=device), KMeans.from_centers(torch.rand(7, 10, device=device))
    squares = (x[:, None] - words.centers).square().sum(2)
    beyond = squares.argsort(1).argsort(1) >= (neighbors or 7)
    assert_close(
        SoftAssignment(words, neighbors, sharpness=3)(x), (-3 * squares).masked_fill(beyond, -math.inf).softmax(1)
    )
    assert_close(HardAssignment(words)(x), F.one_hot(squares.argmin(1), 7).float())


@pytest.mark.parametrize("neighbors", [5, None])
def test_the_default_sharpness_suits_any_scale(device, neighbors):
    x = torch.rand(2000, 16, device=device)
    small, large = (SoftAssignment(KMeans(30), neighbors).fit(each)(each) for each in (x / 1024, x * 1024))
    assert_close(small, large)
    assert 0.2 < small.amax(1).mean() < 0.8


def test_nan_does_not_pass_for_a_word():
    assert HardAssignment(KMeans.from_centers(torch.eye(2)))(torch.tensor([[0, math.nan]])).isnan().any()


@given(grids, sides, sides, reductions)
def test_the_pyramid_matches_a_loop_over_cells(device, levels, height, width, reduce):
    x, cells = torch.randn(2, 3, height, width, device=device), []
    for rows, columns in levels:
        down, across = ((2 * torch.arange(n) + 1) * g // (2 * n) for n, g in ((height, rows), (width, columns)))
        for row, column in itertools.product(range(rows), range(columns)):
            inside = x[:, :, down == row][:, :, :, across == column].flatten(2)
            cells.append(inside.amax(2) if reduce == "max" and inside.numel() else inside.sum(2))
    assert_close(SpatialPyramid(levels, reduce, weights="equal", normalize=False)(x), torch.cat(cells, 1))


def test_each_position_counts_once_a_level_with_lazebniks_weights(device):
    levels = SpatialPyramid()(torch.ones(1, 1, 10, 10, device=device))[0].split([1, 4, 16])
    assert [level.sum().item() for level in levels] == pytest.approx([0.25, 0.25, 0.5])


def test_counts_do_not_stall_in_half_precision(device):
    counting = SpatialPyramid((1,), normalize=False)
    with torch.autocast(device.type, torch.bfloat16):
        assert counting(torch.ones(1, 1, 4097, dtype=torch.bfloat16, device=device)).item() == 4097


def test_counts_do_not_stall_in_single_precision(device):
    ones = torch.ones(1, 1, 2**24 + 100, device=device)
    assert SpatialPyramid((1,), normalize=False)(ones).item() == 16_777_316


@pytest.mark.parametrize("encoder", ENCODERS.values(), ids=ENCODERS)
@given(grids, sides, sides, reductions, st.sampled_from([(), (2,)]))
def test_the_bag_is_the_pool_of_the_codes(device, encoder, levels, height, width, reduce, scales):
    x = torch.rand(2, 10, *scales, height, width, device=device, requires_grad=True)
    bag = BagOfWords(encoder(KMeans.from_centers(torch.rand(7, 10, device=device))), SpatialPyramid(levels, reduce))
    result, expected = bag(x), bag.pool(bag.encoder(x))
    assert_close(result, expected)
    if expected.requires_grad:
        assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (result, expected)))


@pytest.mark.parametrize("encoder", ENCODERS.values(), ids=ENCODERS)
def test_the_bag_holds_no_dense_code_map(encoder):
    x, dense = torch.rand(1, 16, 300, 300, requires_grad=True), 300 * 300 * 1024
    bag = BagOfWords(encoder(KMeans.from_centers(torch.rand(1024, 16), trainable=True)), SpatialPyramid())
    assert largest_tensor(lambda: bag(x)) < dense / 4
    assert saved_bytes(lambda: bag(x)) < 4 * dense / 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SpatialPyramid()(torch.rand(1, 2, 30)), r"use levels=\(1,\)"),
        (lambda: SpatialPyramid((0, 1, 2)), "each level"),
        (lambda: SpatialPyramid(3), r"such as \[1, 2, 4\]"),
        (lambda: SpatialPyramid((1, 10**6)), "from 1 to 64"),
        (lambda: SpatialPyramid(range(49, 65)), "16,384 tiles"),
        (lambda: SpatialPyramid(weights=[1]), "each of 3 levels"),
        (lambda: BagOfWords(KMeans(3)), "expects an encoder"),
        (lambda: HardAssignment(200), "expects a codebook"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
