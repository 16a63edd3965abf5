import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import torchfeat
from torchfeat._runtime import cache
from torchfeat.data import read_image
from torchfeat.experiments.cli import main

SMALL = "codebook.n_clusters=8"
CONF = Path(torchfeat.__file__).parent.parent / "conf"
LOCAL_FEATURES = "sift", "patches", "raw_patches", *(file.stem for file in sorted(CONF.glob("features/hog*.yaml")))
CHOICES = [  # The other pipelines, and their features, need other images and have tests of their own.
    *(f"pipeline={name}" for name in ("bag_of_words", "gradient_pyramid", "hog", "pixels")),
    *(f"features={name}" for name in LOCAL_FEATURES),
    *(
        f"{file.parent.name}={file.stem}"
        for file in sorted(CONF.glob("*/*.yaml"))
        if file.parent.name not in ("data", "experiment", "pipeline", "features")
    ),
]


def test_with_no_arguments_it_learns_the_sample_crops_without_compiling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cache, "code_of", None)
    with torchfeat.fusion("auto"):
        assert main([]) == 0
    (folder,) = (tmp_path / "runs").iterdir()
    assert {file.name for file in folder.iterdir()} == {
        ".torchfeat",
        "config.yaml",
        "metrics.json",
        "model.safetensors",
        "predictions.csv",
        "report.html",
    }
    assert yaml.safe_load((folder / "metrics.json").read_text())["accuracy"] > 0.75


@pytest.mark.parametrize("choice", CHOICES)
def test_each_config_recognises_stripes(program, stripes, choice):
    fewer = ["reduce.n_components=8"] if choice.startswith("features=hog") else []
    small = {
        "codebook=tree": ["codebook.branching=3", "codebook.depth=2"],
        "codebook=hashed": [f"codebook.{SMALL}"],
        "encoder=fisher": ["codebook=mixture", SMALL],
    }.get(choice, [f"++{SMALL}"])
    assert program(f"data.root={stripes}", choice, *small, *fewer).metrics["accuracy"] >= (
        0.5 if "pixels" in choice else 1
    )


def test_metrics_follow_from_the_predictions(program, stripes, device):
    for number in range(4):  # Wrong labels, and classes of unequal size.
        (stripes / f"down/{number}.png").rename(stripes / f"across/wrong{number}.png")
    program(f"data.root={stripes}", SMALL, "split.folds=3", "split.repeats=2", f"device={device}")
    splits = [[row for row in program.table() if row["split"] == str(number)] for number in range(6)]
    accuracies = [
        balanced_accuracy_score(*zip(*((r["label"], r["prediction"]) for r in rows), strict=True)) for rows in splits
    ]
    assert len(program.table()) == 40
    assert program.metrics["accuracy"] == pytest.approx(np.mean(accuracies))
    assert program.metrics["accuracy_std"] == pytest.approx(np.std(accuracies, ddof=1))
    assert np.mean([*program.metrics["recall"].values()]) == pytest.approx(np.mean(accuracies))
    assert np.mean(accuracies) < 1


def test_predict_gives_what_training_and_python_give(program, stripes):
    tested = program(f"data.root={stripes}", SMALL).table()
    rows = {
        row["path"]: row for row in program("task=predict", f"model={program.output}", f"data.root={stripes}").table()
    }
    model = torchfeat.load(program.output / "model.safetensors")
    assert list(rows) == sorted(rows)
    assert len(rows) == 20
    for row in tested:
        score = model(read_image(stripes / row["path"], "gray")[None]).max().item()
        assert rows[row["path"]]["prediction"] == row["prediction"]
        assert float(rows[row["path"]]["score"]) == pytest.approx(score, abs=1e-4)


def test_the_model_does_not_depend_on_the_test_images(program, stripes):
    tested = program(f"data.root={stripes}", SMALL, "split.validation=0.3").table()
    before, validation = torchfeat.load(program.output / "model.safetensors"), program.metrics["validation_accuracy"]
    for row in tested:
        Image.new("L", (99, 99)).save(stripes / row["path"])
    assert program(f"data.root={stripes}", SMALL, "split.validation=0.3").metrics["validation_accuracy"] == validation
    assert torchfeat.load(program.output / "model.safetensors").classifier.weight.equal(before.classifier.weight)


def test_dim_deep_images_are_recognised_as_bright_ones_are(program, stripes):
    program(f"data.root={stripes}", SMALL)
    bright = program("task=predict", f"model={program.output}", f"data.root={stripes}").table()
    for file in stripes.glob("*/*.png"):
        Image.fromarray(np.asarray(Image.open(file).convert("L")).astype(np.uint16) * 16).save(file)
    dim = program("task=predict", f"model={program.output}", f"data.root={stripes}").table()
    assert [float(row["score"]) for row in dim] == pytest.approx([float(row["score"]) for row in bright], abs=1e-3)


def test_a_sweep_is_ranked_by_validation(program, stripes):
    rows = program("-m", f"data.root={stripes}", "codebook.n_clusters=1,8", "encoder=hard,soft").table("sweep.csv")
    assert [row["codebook.n_clusters"] for row in rows] == ["8", "8", "1", "1"]
    assert [float(row["validation_accuracy"]) for row in rows] == [1, 1, 0.5, 0.5]
    assert torchfeat.load(program.output / rows[0]["run"] / "model.safetensors").words.encoder.codebook.n_clusters == 8


@pytest.mark.parametrize("name", ["my scènes (1), a=b [x]", "it's #1 & ~co", "2024_01", "1e3", "a\\b", "${x}", "true"])
@pytest.mark.parametrize("flags", [[], ["-m"]], ids=["run", "sweep"])
def test_any_path_can_be_typed_as_it_is(program, stripes, name, flags):
    stripes.rename(name)
    Path(f"{name} out").mkdir()
    assert main([*flags, f"data.root={name}", f"output={name} out", "pipeline=pixels"]) == 0
    assert Path(f"{name} out", "0" if flags else "", "model.safetensors").exists()


def test_names_stay_text(program, stripes):
    (stripes / "across").rename(stripes / "=1+1")
    (stripes / "down").rename(stripes / '[bold]"x",\ny')
    rows = program(f"data.root={stripes}", SMALL).table()
    assert {row["label"] for row in rows} == {"'=1+1", '[bold]"x",\ny'}
    assert rows[0]["path"].startswith("'=1+1/")
    assert '[bold]"x",\\ny' in program.printed.out
    assert "=1+1" in program.metrics["recall"]


def test_a_second_run_keeps_the_first_ones_results(program, stripes):
    first = (program(f"data.root={stripes}", SMALL).output / "model.safetensors").read_bytes()
    assert "Moved the earlier results" in program(f"data.root={stripes}", "pipeline=pixels").printed.err
    assert (program.output / "earlier" / "model.safetensors").read_bytes() == first


def test_a_file_that_is_not_a_result_is_never_touched(program, stripes):
    program.output.mkdir()
    (program.output / "config.yaml").write_text("mine")
    assert "not from an earlier run" in program.error(f"data.root={stripes}")
    assert [file.read_text() for file in program.output.iterdir()] == ["mine"]


def test_a_failed_combination_costs_the_others_nothing(program, stripes):
    assert "run 0: KMeans needs" in program.error("-m", f"data.root={stripes}", "codebook.n_clusters=5000,8")
    assert [row["run"] for row in program.table("sweep.csv")] == ["1"]


def test_too_many_images_for_a_kernel_are_refused_before_any_is_described(program, stripes, monkeypatch):
    monkeypatch.setattr("torchfeat.classifiers.svm.MAX_KERNEL_SAMPLES", 5)
    monkeypatch.setattr(torchfeat.DenseSIFT, "forward", None)
    assert "classifier=linear_svm" in program.error(f"data.root={stripes}")


def test_damage_found_late_costs_no_finished_work(program, stripes):
    victim = stripes / program(f"data.root={stripes}", SMALL).table()[0]["path"]
    shutil.rmtree(program.output)
    content = victim.read_bytes()
    victim.write_bytes(content[:100] + content[-12:])  # It still begins and ends as it should.
    assert victim.name in program.error(f"data.root={stripes}", SMALL)
    assert len(program.table()) == 3
    assert torchfeat.load(program.output / "model.safetensors").is_fitted
    assert "skipped" in program(f"data.root={stripes}", SMALL, "split.folds=2", "data.skip_unreadable=true").printed.err


def test_an_image_that_is_too_small_is_named_before_fitting(program, stripes):
    Image.new("L", (50, 9)).save(stripes / "down/thin.png")
    assert "down/thin.png: DenseSIFT needs images of at least 13 x 13" in program.error(f"data.root={stripes}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data.root=nowhere"], "there is no folder nowhere"),
        (["data.root="], "data.root is empty"),
        (["stripes"], "expected key=value"),
        (["data.root=stripes/down"], "no classes"),
        (["data.root=stripes", "codebook.n_clusters=5000"], "5000 words"),
        (["-m", "data.root=stripes", "codebook.n_clusters=5000,6000"], "5000 words"),
        (["codebook.n_clusters=1e12"], "n_clusters must be a whole number"),
        (["codebook.n_cluster=5"], "n_cluster"),
        (["+codebook.colour=5"], "colour"),
        (["encoder=firm"], "llc, soft"),
        (["encoder=hard,soft"], "multirun"),
        (["pool.levels=[1,2"], "cannot parse 'pool.levels=[1,2'"),
        (["seed=x"], "seed must be"),
        (["device=gpu"], "device must be"),
        (["task=learn"], "train, predict"),
        (["task=predict"], "needs model="),
        (["task=predict", "model=stripes/down/0.png", "data.root=stripes"], "not a safetensors file"),
        (["experiment=scene15_pyramid"], "train/<class>"),
        (["+pipeline.extra._target_=torch.nn.ReLU"], "extra is a ReLU"),
        (["pipeline.classifier=null"], "ends in a classifier"),
        (["output=stripes/down/0.png"], "0.png"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_model(program, stripes, arguments, message):
    assert message in program.error(*arguments)
    assert not list(Path().rglob("*.safetensors"))


def test_a_pattern_gives_labels_and_parts_and_two_classes_get_an_auc(program, stripes):
    for file in list(stripes.glob("*/*.png")):
        wrong = {"0": "across", "1": "down"}.get(file.stem, file.parent.name)
        file.rename(stripes / f"{wrong}_{'TEST' if int(file.stem) < 5 else 'train'}_{file.parent.name}{file.name}")
    rows = program(
        f"data.root={stripes}", "pipeline=hog", "data.pattern=(?P<label>[a-z]+)_(?P<part>[a-zA-Z]+)_"
    ).table()
    leanings = [float(row["score"]) * (1 if row["prediction"] == "down" else -1) for row in rows]
    assert len(rows) == 10
    assert program.metrics["auc"] == pytest.approx(roc_auc_score([row["label"] for row in rows], leanings))
    assert program.metrics["error"] == pytest.approx(0.2)
