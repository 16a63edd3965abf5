"""The examples of matching, NetVLAD and place search, at a small size."""

import math

import pytest
from PIL import Image

from tests.test_examples import example  # noqa: F401

pytestmark = pytest.mark.slow


def test_matching_recovers_the_motion(example):  # noqa: F811
    homography, agrees = example("match_images", "--keypoints", "200")
    (cosine, sine, _), *_ = (homography / homography[2, 2]).tolist()
    assert (math.degrees(math.atan2(sine, cosine)), math.hypot(sine, cosine)) == pytest.approx((30, 0.8), rel=0.01)
    assert agrees.sum() > 50
    assert agrees.float().mean() > 0.9
    assert Image.open("matches.png").width > 1000


def test_training_netvlad_lowers_the_loss(example):  # noqa: F811
    losses = example("netvlad_head", "--size", "32", "--epochs", "4")
    assert losses[-1] < 0.95 * losses[0]


def test_places_are_found(example):  # noqa: F811
    assert example("place_search") > 0.6  # Chance is one in 31.
    assert Image.open("places.png").width > 1000
