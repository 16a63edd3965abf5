"""Find where a picture was taken: VLAD on a network's feature map, shortened by PCA whitening. No labels are used.

The places are crops of sample photographs, and each query is one of them, shifted and under other light. The
network's weights are random unless you ask for pretrained ones.

    python scripts/examples/place_search.py [--pretrained] [--output places.png]
"""

import argparse

import skimage.data
import torch

from torchfeat import PCA, VLAD, Backbone, BagOfWords, KMeans, Normalize, Pipeline, viz
from torchfeat.functional import pairwise


def places_and_queries(size):
    """Return crops that do not overlap, and the same ones an eighth of their side away and darker."""
    photographs = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea(), skimage.data.rocket()]
    side = size + size // 8
    tiles = [torch.from_numpy(each).unfold(0, side, side).unfold(1, side, side).flatten(0, 1) for each in photographs]
    crops = torch.cat(tiles) / 255
    return crops[..., :size, :size], 0.9 * crops[..., -size:, -size:] ** 1.1


def main(arguments=None):
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--size", type=int, default=128, help="the side of a crop")
    options.add_argument("--pretrained", action="store_true", help="download ImageNet weights")
    options.add_argument("--output", default="places.png")
    options.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = options.parse_args(arguments)
    places, queries = (each.to(options.device) for each in places_and_queries(options.size))

    model = Pipeline(
        features=Backbone("resnet18", "layer1", weights="DEFAULT" if options.pretrained else None),
        descriptors=Normalize(),
        vlad=BagOfWords(VLAD(KMeans(16, measure="cosine")), normalize="words"),
        normalize=Normalize(),
        whiten=PCA(len(places) // 2, whiten=True),  # Whitening the weakest directions too would raise noise.
    ).to(options.device)
    distances = pairwise(model.fit(places)(queries), model(places), "cosine")
    recall = distances.argmin(1).cpu().eq(torch.arange(len(places))).float().mean().item()
    print(f"The nearest of {len(places)} places is the right one for {recall:.1%} of the queries")
    viz.neighbors(queries[1], places, distances[1]).savefig(options.output)
    print(f"The picture is in {options.output}")
    return recall


if __name__ == "__main__":
    main()
