import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchfeat import Patches


@given(st.integers(1, 7), st.integers(1, 9), st.integers(1, 4))
def test_patches_are_those_of_unfold(device, size, step, channels):
    images = torch.rand(2, channels, 13, 7, device=device)
    assert_close(Patches(size, step)(images).flatten(2), F.unfold(images, size, stride=step))


def test_normalised_patches_ignore_gain_and_offset(device):
    images = torch.rand(2, 3, 20, 20, device=device)
    patches = Patches(normalize=True, damping=0)(0.1 * images + 0.4)
    assert_close(patches, F.layer_norm(Patches()(images).movedim(1, -1), [192], eps=0).movedim(-1, 1))
    assert not Patches(normalize=True)(torch.full_like(images, 0.3)).any()
