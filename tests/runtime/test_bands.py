import pytest
import torch
from torch.testing import assert_close

import torchfeat as tf
from torchfeat._runtime import splitting

STAGES = [
    tf.Grayscale(),
    tf.YC1C2(),
    tf.Chromaticity(),
    tf.GaussianDerivatives(["magnitude", "dxx"], 0.7, step=3),
    tf.GaussianDerivatives(sigma=0.5, color="separate", border="circular"),
    tf.FilterBank(torch.tensor([1.0, 2, 4, 8]).outer(torch.ones(2))[None], method="separable"),
    tf.EdgeMap(),
    tf.EdgeMap(soft=True),
    tf.Patches(5, 3, normalize=True),
    tf.Patches(2, 4),
    tf.HOG(4),
    tf.HOG(3, 2, 7, blur=1.0, gradient="sobel"),
    tf.HOGCells(5, 2, gradient="interior"),
    *[tf.HOG.preset(name, cell_size=4) for name in tf.HOG.presets],
]


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: type(stage).__name__)
@pytest.mark.parametrize("height", [120, 123])
def test_bands_give_what_the_whole_image_does(stage, height, monkeypatch):
    images = torch.randint(256, (2, height, 17, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    expected = stage(images)
    monkeypatch.setattr(splitting, "_FLOATS_PER_CORE", 1)
    monkeypatch.setattr(splitting, "_ROWS_PER_SHARED_ROW", 1)
    assert_close(stage(images), expected)


def test_no_band_is_near_the_size_of_a_large_image():
    heights = []
    splitting.map_bands(
        lambda part: heights.append(part.shape[2]) or part, torch.zeros(1, 1, 3000, 2000), floats_per_pixel=400
    )
    assert sum(heights) == 3000
    assert max(heights) <= 12 * torch.get_num_threads()
