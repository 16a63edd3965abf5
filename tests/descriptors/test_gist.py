import numpy as np
import pytest
import torch
from numpy import fft
from skimage import data
from torch.testing import assert_close

from torchfeat import GIST


def at_full_size(image, scales, orientations, grid):
    size, margin = len(image), len(image) // 8
    framed = np.pad(np.log1p(255 * image), margin, "symmetric")
    x, y = np.meshgrid(*[fft.fftfreq(len(framed))] * 2)

    def blurred(values):
        return fft.ifft2(fft.fft2(values) * 0.5 ** ((np.hypot(x, y) * size / 4) ** 2)).real

    detail = framed - blurred(framed)
    spectrum, cells = fft.fft2(detail / (0.2 + np.sqrt(np.abs(blurred(detail**2))))), []
    for scale, orientation in np.ndindex(scales, orientations):
        turn = np.angle((x + 1j * y) * np.exp(1j * np.pi * orientation / orientations))
        gains = np.exp(-3.5 * (np.hypot(x, y) / 0.3 * 1.85**scale - 1) ** 2 - np.pi * orientations**2 / 32 * turn**2)
        energy = np.abs(fft.ifft2(spectrum * gains))[margin:-margin, margin:-margin]
        cells.append(energy.reshape(grid, size // grid, grid, -1).mean((1, 3)))
    return np.ravel(cells)


@pytest.mark.parametrize(("size", "scales", "orientations", "grid"), [(256, 4, 8, 4), (128, 3, 4, 2), (64, 2, 12, 4)])
@pytest.mark.parametrize("photo", [data.camera, data.brick])
def test_cut_out_bands_give_the_values_of_whole_transforms(device, photo, size, scales, orientations, grid):
    image = photo()[:: 512 // size, :: 512 // size] / 255
    result = GIST(size, scales, orientations, grid)(torch.tensor(image, device=device).float()[None, None])
    expected = at_full_size(image, scales, orientations, grid)
    assert np.abs(result[0].cpu().numpy() - expected).max() < 0.01 * expected.max()


def test_stripes_fill_their_own_band_and_cells():
    image = torch.full((1, 1, 128, 128), 0.5)
    image[..., :64, :] += 0.3 * (torch.arange(128) * 2 * torch.pi * 0.3 / 1.85).sin()
    energies = GIST(128, grid=(2, 1))(image).view(4, 8, 2)
    assert torch.unravel_index(energies.argmax(), energies.shape) == (1, 0, 0)
    assert energies[1, 0, 1] < 0.1 * energies[1, 0, 0]


def test_separate_channels_follow_one_another():
    image = torch.rand(1, 1, 40, 50)
    assert_close(GIST(32, 2, color="separate")(image.expand(1, 3, -1, -1)), GIST(32, 2)(image).repeat(1, 3))
