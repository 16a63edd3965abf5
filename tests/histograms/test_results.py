"""The accuracies that the docs claim for histograms, filter banks and GIST."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torchvision.transforms.v2 import functional as transforms

from torchfeat import BackProjection, GaussianDerivatives, Histogram, NearestNeighbors, Pipeline
from torchfeat.data import read_image

pytestmark = pytest.mark.slow


def test_magnitude_and_laplacian_survive_a_turn_of_45_degrees(data_sets):
    views = [
        [read_image(data_sets / f"coil20/obj{n + 1}__{view}.png", "gray") for view in range(72)] for n in range(20)
    ]
    images = transforms.pad(torch.stack([torch.stack(each) for each in views]), [24])
    labels, is_model = torch.arange(20)[:, None].expand(20, 72), torch.arange(72) % 6 == 0
    upright, truth = images[:, ~is_model].flatten(0, 1), labels[:, ~is_model].flatten()
    turned = transforms.rotate(upright, 45, transforms.InterpolationMode.BILINEAR)

    def accuracies(*features):
        derivatives = GaussianDerivatives(features, [1, 2, 4], step=2)
        model = Pipeline(derivatives, Histogram(32, None, group=2), NearestNeighbors(measure="chi2"))
        model.fit(images[:, is_model].flatten(0, 1), labels[:, is_model].flatten())
        results = [model.predict(queries).eq(truth).float().mean().item() for queries in (upright, turned)]
        print(features, results)
        return results

    assert min(accuracies("magnitude", "laplacian")) >= 0.98
    before, after = accuracies("dx", "dy")
    assert after < before - 0.4


def test_skin_by_colours_that_training_has_not_seen(data_sets):
    rows = np.loadtxt(data_sets / "skin_uci/Skin_NonSkin.txt", np.uint8)
    distinct, which = np.unique(rows[:, :3], axis=0, return_inverse=True)
    is_test = torch.from_numpy(np.random.default_rng(0).random(len(distinct))[which] < 0.5)
    colors, is_skin = torch.from_numpy(rows[:, [2, 1, 0]]), torch.from_numpy(rows[:, 3] == 1)
    detector = BackProjection().fit(colors[~is_test], is_skin[~is_test])
    auc = roc_auc_score(is_skin[is_test], detector(colors[is_test])[:, 0])
    print(auc)
    assert auc >= 0.999
