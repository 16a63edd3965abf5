import numpy as np
import pytest
import torch
from skimage import data, transform
from torch.testing import assert_close

from torchfeat.subspace.alignment import align


def test_it_is_scikit_images_least_squares_similarity(device):
    image, template = data.camera()[::4, ::5] / 255, np.array([[10.0, 12], [30, 12], [20, 30]])
    landmarks = np.array([[40.0, 30], [72, 45], [41, 70]])
    expected = transform.warp(
        image, transform.estimate_transform("similarity", template, landmarks), output_shape=(44, 40), mode="edge"
    )
    result = align(torch.from_numpy(image)[None, None].to(device), landmarks[None], template, (44, 40))
    assert_close(result[0, 0].cpu(), torch.from_numpy(expected))


def test_by_default_images_meet_at_their_mean_landmarks_differentiably(device):
    image, eyes = torch.rand(1, 9, 12, device=device).double(), torch.tensor([[3.0, 4], [6, 4]]).double()
    images, landmarks = torch.stack([image, image.roll(2, 2)]), torch.stack([eyes, eyes + torch.tensor([2, 0])])
    assert_close(align(images, landmarks)[..., 1:-1], image.roll(1, 2).expand_as(images)[..., 1:-1])
    assert torch.autograd.gradcheck(lambda each: align(images, each, eyes, 3), (landmarks + 0.3).requires_grad_())
    with pytest.raises(ValueError, match=r"landmarks \(2, L, 2\)"):
        align(images, landmarks[:, :1])
