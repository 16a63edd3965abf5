"""The help, mistyped names, and the user's own configs and stages."""

import sys
from pathlib import Path

import pytest

import torchfeat
from torchfeat.core.stage import REGISTRY
from torchfeat.experiments import catalog
from torchfeat.experiments.cli import main

STAGE = """
import torch, torchfeat

class Center(torchfeat.Stage):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = gain
        self.register_fitted("mean")

    def _fit(self, stream):
        self.set_fitted(mean=torch.cat(list(stream.rows())).mean(0))

    def forward(self, x):
        return self.gain * (x - self.mean)
"""


def write(name, text):
    (file := Path("my configs, (1)", name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    return "--config-dir", "my configs, (1)"


def test_the_help_has_a_whole_line_for_each_task_pipeline_and_experiment(program, capsys):
    assert main(["--help", *write("experiment/mine.yaml", "# @package _global_\n# My try (Me 2020). More.\n")]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if len(line.split()) > 1)
    groups = catalog.groups()
    for name in (*catalog.TASKS, *groups["pipeline"], *groups["experiment"], *groups["data"]):
        assert not lines[name].endswith("...")
    assert lines["mine"] == "My try"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict", "did you mean task=predict?"),
        ("task=predcit", "did you mean predict?"),
        ("pipline=hog", "did you mean pipeline?"),
        ("pipeline=hgo", "did you mean hog?"),
        ("experiment=orl", "did you mean orl_eigenfaces or orl_fisherfaces?"),
        ("-m encoder=hard,sotf", "did you mean soft?"),
        ("n_clusters=5", "did you mean codebook.n_clusters?"),
        ("pipeline=hog features.cellsize=4", "did you mean features.cell_size?"),
        ("+data.rot=x", "did you mean data.root?"),
        ("codebook.trainable=true", "write +codebook.trainable"),
        ("+codebook.sede=3", "did you mean seed?"),
        ("features=hog_opencv +features.bns=3", "did you mean bins?"),
        ("classifier._target_=torchfeat.SVN", "did you mean torchfeat.SVM?"),
        ("pipeline=pixels features=sift", "has no slot features"),
        ("zebra=1", "--cfg lists all"),
        ("-m encoder=glob(z*)", "no values"),
        ("pipeline=histograms classifier.measure=emd", "features=channel_histograms"),
    ],
)
def test_a_slip_gets_its_remedy_and_leaves_nothing(program, arguments, message):
    assert message in program.error(*arguments.split())
    assert not program.output.exists()


def test_an_own_config_replaces_the_built_in_one_also_in_a_sweep(program, stripes):
    mine = write("classifier/nearest.yaml", "_target_: torchfeat.NearestNeighbors\nneighbors: 3\n")
    write("classifier/nearest_five.yaml", "defaults: [nearest, _self_]\nneighbors: 5\n")
    program("-m", *mine, f"data.root={stripes}", "pipeline=pixels", "classifier=nearest,nearest_five")
    assert "replaces the built-in classifier=nearest" in program.printed.err
    assert [torchfeat.load(program.output / run / "model.safetensors")[-1].neighbors for run in "01"] == [3, 5]
    assert "move it into experiment/" in program.error(*write("config.yaml", "seed: 1\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# @package _global_\ndata:\n  colour: rgb\n", "did you mean data.color?"),
        ("# @package _global_\ndata:\n\troot: x\n", "mine.yaml"),
        ("seed: 3\n", "must begin with the line '# @package _global_'"),
        ("# @package _global_\ndefaults: [mine]\n", "among its own defaults"),
    ],
)
def test_a_faulty_own_config_is_explained(program, text, message):
    assert message in program.error(*write("experiment/mine.yaml", text), "experiment=mine")


def test_an_own_stage_is_trained_saved_and_used_by_a_later_process(program, stripes):
    write("my_stages.py", STAGE)
    mine = write("normalize/center.yaml", "_target_: my_stages.Center\ngain: 2\n")
    tested = program(*mine, f"data.root={stripes}", "pipeline=pixels", "normalize=center").table()
    del sys.modules["my_stages"], REGISTRY["my_stages.Center"]
    arguments = "task=predict", f"model={program.output}", f"data.root={stripes}"
    assert "imports=MODULE" in program.error(*mine, *arguments)
    assert "--config-dir names" in program.error(*arguments, "imports=my_stages")
    predicted = {row["path"]: row["score"] for row in program(*mine, *arguments, "imports=my_stages").table()}
    assert [float(predicted[row["path"]]) for row in tested] == pytest.approx([float(row["score"]) for row in tested])
    del sys.modules["my_stages"], REGISTRY["my_stages.Center"]
