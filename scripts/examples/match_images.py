"""Match two images by SIFT at keypoints, with kornia's matcher and its RANSAC.

    python scripts/examples/match_images.py [FIRST SECOND] [--output matches.png]

Without files, a sample photograph is matched with a turned and smaller copy.
"""

import argparse

import skimage.data
import torch
from kornia.feature import match_smnn
from kornia.geometry import RANSAC, get_rotation_matrix2d, warp_affine

from torchfeat import KeypointSIFT
from torchfeat.data import read_image
from torchfeat.viz import matches


def sample_pair():
    """Return a photograph, and that turned by 30 degrees at 80% of its size."""
    image = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1) / 255
    motion = get_rotation_matrix2d(torch.full((1, 2), 255.5), torch.tensor([30.0]), torch.full((1, 2), 0.8))
    return image, warp_affine(image[None], motion, image.shape[1:])[0]


def describe(image, sift):
    """Return the descriptors `(N, 128)` of one image, and their x and y `(N, 2)` in pixels."""
    points = sift(image[None])
    positions = points.positions[0, :, points.weights[0] > 0].T
    return points.rows(), positions * positions.new_tensor([image.shape[2], image.shape[1]])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="two images")
    parser.add_argument("--keypoints", type=int, default=1000)
    parser.add_argument("--output", default="matches.png")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    if len(options.files) not in (0, 2):
        parser.error("give two images, or none")
    images = [image.to(options.device) for image in [*map(read_image, options.files)] or sample_pair()]

    sift = KeypointSIFT(options.keypoints, root=True).to(options.device)
    (first, here), (second, there) = (describe(image, sift) for image in images)
    pairs = match_smnn(first, second, 0.85)[1]
    if len(pairs) < 4:
        parser.exit(1, f"Only {len(pairs)} keypoints match, which is too few to fit a homography\n")
    here, there = here[pairs[:, 0]], there[pairs[:, 1]]
    homography, agrees = RANSAC("homography", inl_th=3.0)(here, there)
    agrees = agrees.flatten()
    print(f"Of {len(first)} and {len(second)} keypoints, {len(pairs)} match, and {agrees.sum()} fit one homography")
    matches(*images, here[agrees], there[agrees]).savefig(options.output)
    print(f"The picture is in {options.output}")
    return homography, agrees


if __name__ == "__main__":
    main()
