"""The pipelines of histograms, textons and GIST."""

import pytest

import torchfeat

FEATURES = ["color_histogram", "chromaticity_histogram", "dx_dy", "mag_lap", "multiscale", "color_derivatives"]
FEATURES += ["mag_dir", "filter_histograms"]


@pytest.mark.parametrize(
    "arguments",
    [
        *(["pipeline=histograms", f"features={name}"] for name in [*FEATURES, "color_and_texture"]),
        ["pipeline=histograms", "features=channel_histograms", "classifier.measure=emd"],
        ["pipeline=textons", "codebook.n_clusters=20", "features.step=4"],
        ["pipeline=gist", "features.size=32", "features.scales=2"],
    ],
    ids=" ".join,
)
def test_each_pipeline_beats_chance_on_the_samples(program, arguments):
    metrics = program(*arguments, "split.train=4").metrics
    assert metrics["accuracy"] > 2 / len(metrics["recall"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "folder", "least"),
    [
        ("coil_histograms", "coil_model_query", 0.93),
        ("kth_textons", "kth_tips", 0.94),
        ("scene15_gist", "scene15", 0.72),
    ],
)
def test_accuracy(program, data_sets, experiment, folder, least):
    with torchfeat.fusion("auto"):
        assert program(f"experiment={experiment}", f"data.root={data_sets / folder}").metrics["accuracy"] >= least
