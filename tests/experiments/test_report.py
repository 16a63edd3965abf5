import os
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix

import torchfeat
from tests.experiments.conftest import Report, decoded
from torchfeat.data import read_image
from torchfeat.data.dataset import ImageInMemory
from torchfeat.detection.evaluation import by_overlap
from torchfeat.detection.examples import Annotation
from torchfeat.experiments import timing
from torchfeat.experiments.cli import main
from torchfeat.experiments.report import answers, boxes, pictures
from torchfeat.experiments.report.words import visual_words

SMALL = "codebook.n_clusters=8"


def repeat(report, output):
    """Let a shell run a report's command, with a `torchfeat` that only tells its folder and its arguments."""
    script = f'torchfeat() {{ printf "%s\\0" "$PWD" "$@"; }}; {report.command}'
    told = subprocess.run(["sh", "-c", script], cwd="/", capture_output=True, check=True).stdout
    folder, *arguments = os.fsdecode(told).split("\0")[:-1]
    assert Path(folder) == Path.cwd()
    assert main([*arguments, f"output={output}"]) == 0
    return Path(output)


@pytest.fixture
def odd_root(stripes):
    return stripes.rename(stripes.with_name("it's $(touch x) <b>a, b")).name


def test_the_report_shows_the_run_and_needs_nothing_else(program, stripes):
    for number in range(3):
        (stripes / f"down/{number}.png").rename(stripes / f"across/wrong{number}.png")
    rows, report = program(f"data.root={stripes}", SMALL, "split.folds=2").table(), program.report
    wrong = [row for row in rows if row["label"] != row["prediction"]]
    assert f"{program.metrics['accuracy']:.1%}" in report.sections[""]
    counts = confusion_matrix([row["label"] for row in rows], [row["prediction"] for row in rows])
    assert [int(text) for text in report.sections["Confusion matrix"] if text.isdigit()] == counts[counts > 0].tolist()
    assert wrong
    assert set(report.sections["Worst mistakes"][2::2]) == {row["path"] for row in wrong}
    shown, name = report.pictures["Worst mistakes"][0], report.sections["Worst mistakes"][2]
    assert np.array_equal(shown, Image.open(stripes / name).convert("RGB"))
    model = torchfeat.load(program.output / "model.safetensors")
    assert report.sections["To repeat this run"][2] == repr(model)
    assert report.pictures["Visual words"]
    assert "Running features (DenseSIFT)" in report.sections["Time by stage"]
    assert all(each["src"].startswith("data:image/") for _, each in report.tags if "src" in each)
    assert not {tag for tag, _ in report.tags} & {"script", "link", "a"}


def test_the_command_repeats_the_run(program, odd_root):
    program(f"data.root={odd_root}", SMALL, "pool.levels=[1, 2]", "seed=3", r"data.exclude=\b9\.png$")
    again = repeat(program.report, "again")
    for name in ("predictions.csv", "metrics.json"):
        assert (again / name).read_bytes() == (program.output / name).read_bytes()
    assert not Path("x").exists()


def test_a_sweep_has_a_plot_and_links_to_runs_that_repeat_alone(program, odd_root):
    program("-m", f"data.root={odd_root}", "pipeline=pixels", "size=2,[4,6]")
    assert Image.open(program.output / "sweep.png").size == program.report.pictures["Comparison"][0].size
    links = [each["href"] for tag, each in program.report.tags if tag == "a"]
    assert links == [f"{row['run']}/report.html" for row in program.table("sweep.csv")]
    assert shlex.split(program.report.command)[3:5] == ["torchfeat", "--multirun"]
    again = repeat(Report(program.output / "1/report.html"), "again")
    assert (again / "metrics.json").read_bytes() == (program.output / "1/metrics.json").read_bytes()


def test_names_stay_text(program, stripes):
    name = '<b onclick="x">&amp;{{ 1 + 1 }}'
    (stripes / "across/0.png").rename(stripes / "down/<i>.png")
    (stripes / "across").rename(stripes / name)
    report = program(f"data.root={stripes}", "pipeline=hog", "size=32", "split.folds=2").report
    assert ("span", {"title": name}) in report.tags
    assert name in report.sections["HOG templates"]
    assert "down/<i>.png" in report.sections["Worst mistakes"]
    assert not any(tag == "b" or "onclick" in each for tag, each in report.tags)


def test_a_failure_to_draw_costs_only_the_pictures(program, stripes, monkeypatch, capsys):
    monkeypatch.setattr(pictures, "_encoded", lambda *_: 1 / 0)
    assert main([f"output={program.output}", f"data.root={stripes}", SMALL]) == 0
    assert "warning: could not draw the model: ZeroDivisionError" in capsys.readouterr().err
    assert torchfeat.load(program.output / "model.safetensors").is_fitted
    assert program.metrics["accuracy"] == 1
    assert "Confusion matrix" in program.report.sections


def test_a_thousand_classes_and_a_million_answers_give_a_small_matrix():
    truth = np.arange(1_000_000) % 1000
    predicted = np.where(np.arange(len(truth)) % 7000 >= 6900, (truth * 7) % 1000, truth)
    (shown,) = answers.confusion_matrix(truth, predicted, {label: str(label) for label in range(1000)})
    pairs = Counter(zip(truth.tolist(), predicted.tolist(), strict=True))
    assert (len(shown.classes), shown.answers[-1]) == (24, "(others)")
    for name, row in zip(shown.classes, shown.counts, strict=True):
        assert row[:-1] == [pairs[int(name), int(answer)] for answer in shown.answers[:-1]]
        assert sum(row) == 1000
        assert any(int(name) in pair for pair in pairs if pair[0] != pair[1])


def test_false_alarms_and_misses_are_cut_from_their_image():
    image = ImageInMemory("a", torch.arange(100, 200, dtype=torch.uint8).expand(1, 20, -1))
    corners = [[left, 0, left + 10.0, 10] for left in range(0, 100, 20)]
    found = {"boxes": torch.tensor(corners[:4]), "scores": torch.tensor([9, 1, 2, 8.0])}
    truth = Annotation.of({"boxes": [corners[0], *corners[3:]], "iscrowd": [0, 1, 0]})
    galleries = boxes.mistakes([(image, found, truth, by_overlap())])
    lefts = [[decoded(each.source).getpixel((0, 0))[0] - 100 for each in gallery.pictures] for gallery in galleries]
    assert lefts == [[40, 20], [80]]


def test_a_word_is_shown_by_the_patches_that_it_describes():
    image = torch.zeros(1, 1, 80, 120)
    image[..., :40, :] = torch.arange(120) // 2 % 2
    image[..., 40:, :] = (torch.arange(40) // 2 % 2)[:, None]
    words = torchfeat.BagOfWords(torchfeat.HardAssignment(torchfeat.KMeans(2)))
    model = torchfeat.Pipeline(torchfeat.DenseSIFT(), words).fit(image)
    (gallery,) = visual_words(model, [image])
    upright = words.encoder.codebook.predict(model[0](image))[0, 1, 5].item()
    for picture in gallery.pictures:
        patch = np.asarray(decoded(picture.source))[4:12, 4:12].astype(float)
        assert (patch.std(1).mean() > patch.std(0).mean()) == (picture.caption == f"Word {upright}")
    assert len(gallery.pictures) == 2


def test_eigenimages_and_templates_are_those_of_the_model(program, stripes):
    report = program(f"data.root={stripes}", "pipeline=subspace", "reduce=pca", "size=[20,24]").report
    first = torchfeat.load(program.output / "model.safetensors").reduce.components[0].view(20, 24)
    assert np.corrcoef(np.ravel(report.pictures["Eigenimages"][1]), first.flatten())[0, 1] > 0.999
    report = program(f"data.root={stripes}", "pipeline=hog", "features=hog_opencv", "size=[32,48]").report
    for picture, name in zip(report.pictures["HOG templates"], ("across", "down"), strict=True):
        for shades in (np.asarray(picture, float), read_image(stripes / name / "0.png", "gray")[0].numpy()):
            down, across = (np.abs(np.diff(shades, axis=axis)).mean() for axis in (0, 1))
            assert (down > across) == (name == "across")


def test_each_moment_counts_for_the_innermost_activity(monkeypatch):
    monkeypatch.setattr(timing.time, "perf_counter", iter([0, 1, 3, 7, 15, 31]).__next__)
    with timing.clocked(clock := timing.Clock()), timing.spent("outer"), timing.spent("inner"):
        pass
    assert clock.seconds() == {timing.REST: 1 + 16, "outer": 2 + 8, "inner": 4}


@pytest.mark.slow
def test_the_demo_imports_no_matplotlib_and_the_help_no_torch(tmp_path):
    code = (
        "import sys; from torchfeat.experiments.cli import main; main(['--help']); main(['pipeline=hgo']);"
        "assert 'torch' not in sys.modules; main([]); assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
