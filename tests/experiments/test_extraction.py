"""`task=extract` and `task=search`."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import torchfeat
from torchfeat.data import read_image
from torchfeat.experiments import shards
from torchfeat.functional import pairwise

SMALL = ("codebook.n_clusters=8", "reduce.n_components=8")


@pytest.fixture(autouse=True)
def _small_files(monkeypatch):
    monkeypatch.setattr(shards, "_MOST_IMAGES", 6)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "thumbnails.safetensors"
    torchfeat.save(torchfeat.Pipeline(torchfeat.Resize(6), torchfeat.Flatten()), path)
    return path


def stored(program):
    files = [np.load(file) for file in sorted(program.output.glob("features/*.npz"))]
    pairs = [pair for file in files for pair in zip(file["paths"].tolist(), file["features"], strict=True)]
    assert len(pairs) == len(dict(pairs))
    return dict(sorted(pairs))


def computed(model, folder):
    stages, files = torchfeat.load(model), sorted(folder.rglob("*.png"))
    return {file.relative_to(folder).as_posix(): stages(read_image(file, "gray")[None])[0].numpy() for file in files}


def test_a_trained_model_gives_its_features(program, stripes):
    program(f"data.root={stripes}", *SMALL)
    program("task=extract", f"model={program.output}", f"data.root={stripes}")
    features, found = torchfeat.load(program.output / "model.safetensors")[:-1], stored(program)
    rows = program.table("features/paths.csv")
    assert len(rows) == len(found) == 20
    for row in rows:
        vector = np.load(program.output / "features" / row["file"])["features"][int(row["row"])]
        assert_close(torch.from_numpy(vector), features(read_image(stripes / row["path"], "gray")[None])[0])


@pytest.mark.parametrize(
    "choices",
    [
        ("pipeline=fisher", *SMALL),
        ("codebook=tree", "codebook.branching=2", "encoder=llc", "pool.reduce=max", "normalize=tfidf", SMALL[1]),
        ("codebook=hashed", "codebook.codebook.n_clusters=8", "encoder=vlad", "features=keypoint_sift", SMALL[1]),
        ("features=keypoint_patches", *SMALL),
    ],
    ids=lambda choices: choices[0],
)
def test_a_pipeline_is_fitted_on_the_folder_and_kept(program, stripes, choices):
    few = ["features.max_keypoints=8"] if any("keypoint" in each for each in choices) else []
    program("task=extract", f"data.root={stripes}", *choices, *few)
    assert_close(stored(program), computed(program.output / "features/model.safetensors", stripes), atol=2e-3, rtol=0)
    assert len(np.unique(list(stored(program).values()), axis=0)) > 2


def test_an_interrupted_run_goes_on_with_the_same_fit(program, stripes, monkeypatch):
    arguments, add = ("task=extract", f"data.root={stripes}", "data.batch_size=2", *SMALL), shards.Shards.add

    def interrupted(self, names, *rest):
        add(self, names, *rest)
        if "across/4.png" in names:
            raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(shards.Shards, "add", interrupted)
        program.error(*arguments)
    files, finished = {file: file.stat().st_mtime_ns for file in program.output.glob("features/*")}, stored(program)
    assert "across/4.png" in finished
    assert (
        f"{len(finished)} images are described already, and {20 - len(finished)} are not"
        in program(*arguments).printed.err
    )
    assert files == {file: file.stat().st_mtime_ns for file in files}
    assert_close(stored(program), computed(program.output / "features/model.safetensors", stripes))


@pytest.mark.slow
def test_a_killed_run_goes_on(program, stripes, model):
    arguments = ["task=extract", f"data.root={stripes}", f"model={model}", "data.batch_size=4"]
    code = (
        "import os, signal, sys; from torchfeat.experiments import cli, shards; shards._MOST_IMAGES = 4;"
        "write = shards._write; shards._write = lambda *a: [write(*a), os.kill(os.getpid(), signal.SIGKILL)];"
        "cli.main(sys.argv[1:])"
    )
    status = subprocess.run([sys.executable, "-c", code, *arguments, f"output={program.output}"]).returncode
    assert (status, len(stored(program))) == (-signal.SIGKILL, 4)
    assert "4 images are described already" in program(*arguments).printed.err
    assert_close(stored(program), computed(model, stripes))


def test_changed_and_new_images_are_described_and_missing_ones_kept(program, stripes, model):
    arguments = ("task=extract", f"data.root={stripes}", f"model={model}")
    before = stored(program(*arguments))
    shutil.copy(stripes / "down/0.png", stripes / "across/1.png")
    os.utime(stripes / "across/1.png", (1, 1))
    (stripes / "down/2.png").rename(stripes / "=1+1, é.png")
    assert "no longer there, such as 'down/2.png'" in program(*arguments).printed.err
    assert_close(stored(program), computed(model, stripes) | {"down/2.png": before["down/2.png"]})
    assert "'=1+1, é.png" in [row["path"] for row in program.table("features/paths.csv")]


def test_another_model_starts_anew_and_keeps_the_earlier_features(program, stripes, model):
    arguments = ("task=extract", f"data.root={stripes}", f"model={model}")
    program(*arguments)
    torchfeat.save(torchfeat.Resize(3), model)
    assert {each.shape for each in stored(program(*arguments)).values()} == {(1, 3, 3)}
    assert np.load(program.output / "earlier/features/000000.npz")["features"].shape[1:] == (36,)


def test_a_damaged_file_of_features_is_named(program, stripes, model):
    arguments = ("task=extract", f"data.root={stripes}", f"model={model}")
    os.truncate(program(*arguments).output / "features/000001.npz", 100)
    assert "000001.npz is damaged" in program.error(*arguments)
    (program.output / "features/000001.npz").unlink()
    assert len(stored(program(*arguments))) == 20


def test_search_ranks_as_all_distances_do(program, stripes, model):
    arguments = ("task=search", f"data.root={stripes}", f"model={model}", "search.measure=l1", "search.top=7")
    rows = program(*arguments, f"query={stripes / 'down'}", "search.pictures=1").table("ranking.csv")
    names, vectors = zip(*computed(model, stripes).items(), strict=True)
    distances, order = pairwise(*[torch.from_numpy(np.stack(vectors))] * 2, "l1")[10:].topk(7, largest=False)
    assert [row["path"] for row in rows] == [names[index] for index in order.flatten()]
    assert [float(row["distance"]) for row in rows] == pytest.approx(distances.flatten().tolist(), abs=1e-4)
    assert [row["query"] for row in rows[::7]] == [f"{number}.png" for number in range(10)]
    assert Image.open(program.output / "pictures/0_0.png").width > 1000

    (stripes / "down/3.png").rename(query := stripes.parent / "a query (1).png")
    assert "19 images are described already" in program(*arguments, f"query={query}", "search.pictures=0").printed.err
    assert [row["path"] for row in program.table("ranking.csv")][:6] == [names[index] for index in order[3, 1:]]
    assert len(program.table("earlier/ranking.csv")) == 70


@pytest.mark.parametrize(("encoder", "measure"), [("soft", "hellinger"), ("vlad", "cosine")])
def test_the_default_search_finds_stripes_of_the_same_direction(program, stripes, encoder, measure):
    choices = (f"encoder={encoder}", "codebook.n_clusters=1" if encoder == "vlad" else SMALL[0], "search.pictures=0")
    program("task=search", f"data.root={stripes}", f"query={stripes / 'down/0.png'}", *choices)
    assert [row["path"].partition("/")[0] for row in program.table("ranking.csv")] == ["down"] * 10 + ["across"] * 10
    assert measure in program.printed.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["task=extract", "data.root=null"], "needs data.root="),
        (["task=search"], "needs query="),
        (["task=search", "query=stripes", "search.measure=near"], "'cosine'"),
        (["task=search", "query=nowhere"], "there is no folder nowhere"),
        (["task=extract", "pipeline=subspace", "reduce=lda"], "LDA needs labels"),
        (["task=extract", "~pipeline.words", "reduce=none"], "begin the pipeline with Resize"),
    ],
)
def test_mistakes_are_named(program, stripes, arguments, message):
    assert message in program.error(f"data.root={stripes}", *arguments)


def test_the_fisher_experiment_tells_stripes_apart(program, stripes):
    assert program("experiment=scene15_fisher", f"data.root={stripes}", *SMALL).metrics["accuracy"] == 1


@pytest.mark.slow
def test_soft_assignment_on_scene15(program, data_sets):
    assert program("experiment=scene15_soft", f"data.root={data_sets / 'scene15'}").metrics["accuracy"] >= 0.82
