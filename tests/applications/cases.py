"""The stages of the applications that the contract is checked on."""

from tests.case import COLOR, IMAGES, Case
from torchfeat.applications import PixelFeatures
from torchfeat.descriptors.moments import Moments

CASES = {
    "moments": Case(lambda _: Moments(), COLOR),
    "moments_central": Case(lambda _: Moments("central", color="separate"), (2, 4, 5)),
    "pixel_features": Case(lambda _: PixelFeatures(1, 2, 0.5, 0.3, sigma=1), COLOR),
    "pixel_intensity": Case(lambda _: PixelFeatures(color=0), IMAGES),
}
