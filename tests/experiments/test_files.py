"""Files as people have them, through every task."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import torchfeat
from torchfeat.data import read_images
from torchfeat.data.images import shrunk

ROOT = "scènes (1), a=b"
FEW = "detection.pictures=0", "inspection.pictures=0", "search.pictures=0", "apply.pictures=0"
TASKS = {
    "train": (["pipeline=pixels", "size=8"], "predictions.csv"),
    "train_detector": (["pipeline=eigenspace_detector", "features=pixels", "data.category=good"], "detections.csv"),
    "inspect": (["task=inspect", "size=16", "features.size=4"], "predictions.csv"),
    "predict": (["task=predict", "model=recogniser"], "predictions.csv"),
    "detect": (["task=detect", "model=detector"], "detections.csv"),
    "extract": (["task=extract", "model=recogniser"], "features/paths.csv"),
    "search": (["task=search", "model=recogniser", f"query={ROOT}/test"], "ranking.csv"),
    "apply": (["task=apply", "model=detector"], "tables/model.csv"),
}


def turned_by_xmp(image, file):
    image.transpose(Image.Transpose.ROTATE_90).save(file, "JPEG", quality=95, xmp=b'<x tiff:Orientation="6"/>')


def turned(image, file):
    (exif := Image.Exif())[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(file, "PNG", exif=exif)


FORMS = [
    *(lambda image, file, kind=kind: image.save(file, kind) for kind in ("PPM", "BMP", "TIFF", "GIF")),
    *(lambda image, file, mode=mode: image.convert(mode).save(file, "TIFF") for mode in ("RGB", "CMYK", "P", "LA")),
    lambda image, file: image.save(file, "WEBP", lossless=True),
    lambda image, file: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(file, "PNG"),
    lambda image, file: Image.fromarray(np.asarray(image, np.float32) / 255).save(file, "TIFF"),
    turned,
]


@pytest.fixture
def files(program):
    """Save two models and a folder that every task takes, and return its images."""
    random = np.random.default_rng(0)
    files = [
        Path(ROOT, part, kind, f"{number}{ending}")
        for part, kind in (("Train", "good"), ("Train", "=1+1"), ("test", "good"), ("test", "=1+1"))
        for number, ending in enumerate([".png", ".JPG", "", " <b>x.png", ".tif", ".webp"])
    ]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        wave = np.sin(np.indices((24, 20))[int(file.parent.name == "good")])
        Image.fromarray((128 + 60 * wave + random.normal(0, 15, wave.shape)).astype(np.uint8)).save(file, "PNG")
    stages = torchfeat.Resize(6), torchfeat.Flatten(), torchfeat.NearestNeighbors()
    torchfeat.save(torchfeat.Pipeline(*stages).fit(torch.rand(4, 1, 8, 8), torch.arange(4)), "recogniser")
    scorer = torchfeat.SVM.from_weights(torch.rand(256))
    torchfeat.save(torchfeat.SlidingWindowDetector(torchfeat.Patches(1, 1), scorer, 16, padding=0), "detector")
    return files


def results(program, task):
    arguments, table = TASKS[task]
    rows = program(f"data.root={ROOT}", "data.color=gray", *arguments, *FEW).table(table)
    assert "Time by stage" in program.report.sections
    assert not any(tag == "b" for tag, _ in program.report.tags)
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    if task == "extract":
        shard = np.load(program.output / "features/000000.npz")
        rows = [dict(enumerate(vector)) for vector in shard["features"].astype(str)]
    shutil.rmtree(program.output)
    return [as_number(cell) for row in rows for cell in row.values()]


def as_number(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


@pytest.mark.parametrize("task", TASKS)
def test_other_formats_clutter_and_links_change_nothing(program, files, task):
    clean = results(program, task)
    for number, file in enumerate(files):
        FORMS[number % len(FORMS)](Image.open(file).copy(), file)
    for name in (".DS_Store", "good/._0.png", "good/Thumbs.db", "__MACOSX/good/0.png", ".ipynb_checkpoints/0.png"):
        (file := Path(ROOT, "Train", name)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(files[0], file)
    Path(ROOT, "Train/good/notes.txt").write_text("P1 is out of focus")
    Path(ROOT, "test/good").symlink_to(Path(ROOT, "test/good").rename("elsewhere").resolve())
    assert clean
    assert results(program, task) == [it if isinstance(it, str) else pytest.approx(it, 1e-3, 1e-3) for it in clean]
    assert "Passed over 6 files" in program.printed.err


@pytest.mark.parametrize("task", TASKS)
def test_unusable_images_are_named_before_any_work(program, files, task):
    pages = [Image.new("L", (20, 24), shade) for shade in (0, 99)]
    pages[0].save(files[0], "TIFF", save_all=True, append_images=pages[1:])
    files[1].write_bytes(files[1].read_bytes()[:200])
    files[3].write_bytes(b"")
    files[4].write_bytes(b"P5 10000 9000 255\n")
    arguments = f"data.root={ROOT}", "data.color=gray", *TASKS[task][0], *FEW
    message = program.error(*arguments)
    assert all(each in message for each in ("0.png: it has several pages", "1.JPG: ", "x.png: it is empty", "1 more"))
    assert not program.output.exists()
    shutil.rmtree(ROOT)
    Path(ROOT).mkdir()
    assert "no images" in program.error(*arguments)


@pytest.mark.parametrize("task", [name for name, (arguments, _) in TASKS.items() if "model=" in str(arguments)])
def test_a_model_that_cannot_be_trusted_is_refused(program, files, task):
    metadata = {"torchfeat_format": "1", "notes": "{}", "config": json.dumps({"stage": "os.system", "arguments": {}})}
    for content, message in (
        (Path("detector").read_bytes()[:-9], "truncated"),
        (safetensors.torch.save({}, metadata | {"torchfeat_format": "2"}), "newer"),
        (safetensors.torch.save({}, metadata), "unknown stage"),
    ):
        Path("other").write_bytes(content)
        assert message in program.error(f"data.root={ROOT}", *TASKS[task][0], "model=other")


@pytest.mark.parametrize("form", [turned_by_xmp, *FORMS[-3:]])
def test_an_image_is_shrunk_as_resize_would(tmp_path, form):
    y, x = np.indices((400, 250))
    form(Image.fromarray((128 + 50 * np.sin(y / 30) + 50 * np.cos(x / 20)).astype(np.uint8)), tmp_path / "a")
    (image,) = read_images(tmp_path)
    small = shrunk(image, 48)
    assert small.read("gray").shape == (1, 48, 30)
    difference = (
        torchfeat.Flatten()(small.read("rgb")[None]) - torchfeat.Resize((48, 30))(image.read("rgb")[None]).flatten()
    )
    assert difference.abs().max() < 0.03


def test_a_model_keeps_the_size_at_which_it_read_its_images(program, stripes):
    tested = program(f"data.root={stripes}", "codebook.n_clusters=8", "reduce=none", "data.max_side=32").table()
    rows = program("task=predict", f"model={program.output}", f"data.root={stripes}").table()
    scores = {row["path"]: float(row["score"]) for row in rows}
    assert [scores[row["path"]] for row in tested] == pytest.approx([float(row["score"]) for row in tested], abs=1e-4)
