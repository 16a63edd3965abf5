import math
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt
from torch.testing import assert_close

from tests.kernels import with_kernels
from torchfeat import DistanceTransform

each_path = pytest.mark.parametrize("threads", [None, 1, 2])


def path(threads):
    return with_kernels(threads) if threads else nullcontext()


@each_path
@given(height=st.integers(1, 40), width=st.integers(1, 70), density=st.sampled_from([0, 0.01, 0.2, 0.9]))
def test_equals_scipy_and_names_a_nearest_site(threads, height, width, density):
    masks = torch.rand(3, 1, height, width) < density
    masks.flatten(1)[torch.arange(3), torch.randint(height * width, (3,))] = True
    with path(threads):
        distances, sites = DistanceTransform().double().nearest(masks)
        assert_close(DistanceTransform()(masks), distances.float(), atol=0, rtol=2**-23)
    expected = torch.stack([torch.from_numpy(distance_transform_edt(~mask[0].numpy())) for mask in masks])[:, None]
    assert_close(distances, expected, atol=1e-12, rtol=0)
    assert masks.flatten(1).gather(1, sites.flatten(1)).all()
    down, right = sites // width - torch.arange(height)[:, None], sites % width - torch.arange(width)
    assert_close(down.double().hypot(right.double()), expected, atol=1e-12, rtol=0)


@each_path
def test_is_exact_where_float32_cannot_hold_the_squares(threads):
    masks = torch.zeros(1, 1, 3, 32768, dtype=torch.bool)
    masks[0, 0, 0, 0] = masks[0, 0, 2, 1] = masks[0, 0, 1, 30001] = True
    for each in (masks, masks.mT):
        with path(threads):
            distances = DistanceTransform().double()(each)
        assert_close(distances[0, 0], torch.from_numpy(distance_transform_edt(~each[0, 0].numpy())), atol=1e-9, rtol=0)


@each_path
@pytest.mark.parametrize("soft", [False, True])
def test_an_empty_map_is_a_diagonal_away_from_no_site(threads, soft):
    maps = torch.zeros(2, 2, 5, 9)
    maps[1, 0, 4, 8] = 1
    with path(threads):
        distances, sites = DistanceTransform(soft=soft).nearest(maps)
    assert_close(distances[0], torch.full((2, 5, 9), math.hypot(5, 9)))
    assert sites[0].eq(-1).all()
    assert sites[1, 0].eq(44).all()
    assert distances[1, 0].max() < distances[0].min()


@each_path
def test_weak_sites_lie_above_the_image(threads):
    maps = torch.rand(2, 1, 13, 17, dtype=torch.float64) * (torch.rand(2, 1, 13, 17) < 0.1)
    places = torch.cartesian_prod(torch.arange(13.0), torch.arange(17.0)).double()
    squares = torch.cdist(places, places).square() + (1 / maps.flatten(2) - 1).square()
    with path(threads):
        assert_close(DistanceTransform(soft=True)(maps).flatten(1), squares.amin(2).sqrt(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int64, torch.float32, torch.float16])
def test_every_value_but_zero_is_a_site(device, dtype):
    maps = torch.tensor([[[[0, 1, 0, 0, 0, 0, 200]]]], device=device).to(dtype)
    for soft in (False, True):
        assert DistanceTransform(soft=soft).to(device)(maps).flatten().tolist() == [1, 0, 1, 2, 2, 1, 0]
    assert DistanceTransform()(maps.float() * -1e-9).flatten().tolist() == [1, 0, 1, 2, 2, 1, 0]


def test_a_side_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="at most 32,768 pixels a side"):
        DistanceTransform()(torch.zeros(1, 1, 1, 32769))


@each_path
def test_booleans_that_pillow_stores_as_255_are_sites(threads):
    masks = torch.tensor([[[[0, 255, 0, 0]]]], dtype=torch.uint8).view(torch.bool)
    with path(threads):
        assert DistanceTransform()(masks).flatten().tolist() == [1, 0, 1, 2]
        assert DistanceTransform(soft=True)(torch.tensor([[[[0, 1, torch.nan]]]])).isnan().all()


@pytest.mark.slow
def test_the_real_compiler_keeps_all_bits_of_the_keys(device):
    masks = torch.rand(2, 1, 1, 70, device=device) < 0.1  # From a side of 51 on, a key needs more than 32 bits.
    assert_close(torch.compile(DistanceTransform(), fullgraph=True)(masks), DistanceTransform()(masks))
