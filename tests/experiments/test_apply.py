from importlib import resources

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from skimage import data
from torch.testing import assert_close

import torchfeat
from torchfeat.data import read_image
from torchfeat.experiments import apply_results

OWN = ["edges", "chamfer", "lines", "circles", "skin", "kmeans_segmentation", "binary_segmentation", "completion"]
OTHERS = sorted({file.name[:-5] for file in (resources.files("torchfeat.conf") / "pipeline").iterdir()} - {*OWN})
ARROW = np.array([(0, 0), (40, 0), (40, 12), (14, 12), (14, 44), (0, 30)])


def drawn(path, size=(120, 100), background=0, color=255, mode="L", **shapes):
    image = Image.new(mode, size, background)
    for shape, place in shapes.items():
        getattr(ImageDraw.Draw(image), shape)(np.ravel(place).tolist(), fill=color)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def tensors(program, name):
    return load_file(program.output / "tensors" / f"{name}.safetensors")


def numbers(program, table, *columns):
    return np.array([[float(row[column]) for column in columns] for row in program.table(f"tables/{table}.csv")])


def test_the_circles_and_the_regions_of_the_sample_are_the_same_24_coins(program):
    circles = numbers(program("pipeline=circles", "apply.pictures=0"), "circles", "x", "y", "radius")
    program("task=apply", "pipeline=binary_segmentation", "apply.samples=coins.png", "apply.pictures=0")
    regions = numbers(program, "regions", "x", "y", "area")
    distances = np.linalg.norm(circles[:, None, :2] - regions[:, :2], axis=2)
    assert sorted(distances.argmin(1)) == list(range(24)) == list(range(len(regions)))
    assert distances.min(1).max() < 4
    assert np.pi * circles[:, 2] ** 2 == pytest.approx(regions[distances.argmin(1), 2], rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN)
def test_each_config_runs_on_the_samples(program, name):
    program(f"pipeline={name}", "apply.pictures=1")
    pictures = list((program.output / "pictures").iterdir())
    assert len(pictures) == (1 if name == "completion" else 2)
    assert (program.output / "report.html").read_text().count("<img") >= len(pictures)
    if name == "chamfer":  # The disparity of the front wheel is about 50 pixels.
        assert numbers(program, "matches", "x", "y", "scale", "angle")[0] == pytest.approx([550, 370, 1, 0], abs=5)
    if name == "completion":
        assert program.table("tables/completions.csv")[0]["source"] == "motorcycle_right.png"
    if name == "skin":
        skin = tensors(program, "astronaut.png")["skin"][0]
        assert skin[155:165, 215:235].mean() > 0.5 > 0.1 > skin[300:].mean()  # The chin is not among the examples.


@pytest.mark.parametrize("name", OTHERS)
def test_any_pipeline_runs_up_to_where_it_needs_labels(program, stripes, name):
    program("task=apply", f"pipeline={name}", f"data.root={stripes}", "apply.pictures=0")
    assert len(list((program.output / "tensors").rglob("*.safetensors"))) == 20
    assert all(each.isfinite().all() and each.any() for each in tensors(program, "down/3.png").values())
    assert ("needs labels" in program.printed.err) == (name != "inspect")


def test_a_saved_model_gives_each_stages_output_and_its_answers(program, stripes, tmp_path):
    saved = tmp_path / "saved"
    program("pipeline=hog", "size=[32,32]", f"data.root={stripes}").output.rename(saved)
    program("task=apply", f"model={saved}", f"data.root={stripes}", "apply.pictures=1")
    model, image = torchfeat.load(saved / "model.safetensors"), read_image(stripes / "down" / "3.png")[None]
    expected = {name: model[: index + 1](image)[0] for index, name in enumerate(model.arguments())}
    assert_close(tensors(program, "down/3.png"), expected)
    assert [row["prediction"] for row in program.table("tables/classifier.csv")] == ["across"] * 10 + ["down"] * 10
    assert len(list((program.output / "pictures").iterdir())) == 3


def test_a_folder_gives_rows_in_order_and_none_for_a_blank_image(program, tmp_path, monkeypatch):
    monkeypatch.setattr(apply_results, "_MOST_SCORES", 46 * 120 * 100)
    drawn(tmp_path / "my (1)" / "=a.png", ellipse=(20, 30, 60, 70))
    drawn(tmp_path / "my (1)" / "b.png", (150, 110), "white", "red", "RGB", ellipse=(70, 20, 130, 80))
    blank = drawn(tmp_path / "my (1)" / "c.png")
    program("pipeline=circles", "data.root=my (1)", "apply.pictures=2")
    assert [row["path"] for row in program.table("tables/circles.csv")] == ["'=a.png", "b.png"]
    assert numbers(program, "circles", "x", "y", "radius") == pytest.approx(
        np.array([[40, 50, 20], [100, 50, 30]]), abs=1
    )
    assert [sorted(tensors(program, name)) for name in ("c.png", "b.png")] == [["circles", "edges"], ["edges"]]
    program("pipeline=lines", f"data.root={blank}")
    assert (program.output / "tables" / "lines.csv").read_text().split() == ["path,rho,theta,score"]
    assert (program.output / "earlier" / "tables" / "circles.csv").is_file()


def test_chamfer_finds_a_users_template(program, tmp_path):
    drawn(tmp_path / "shape's.png", (90, 70), polygon=ARROW + 8)
    drawn(tmp_path / "scene.png", polygon=ARROW * 1.25 + (50, 30))
    assert "needs apply.template=" in program.error("pipeline=chamfer", "data.root=scene.png")
    program("pipeline=chamfer", "data.root=scene.png", "apply.template=shape's.png")
    best = numbers(program, "matches", "x", "y", "scale", "angle")[0]
    assert (best[:2], *best[2:]) == (pytest.approx([75, 57.5], abs=2), 1.25, 0)


@pytest.mark.parametrize("masked", [False, True])
def test_skin_is_learned_from_patches_or_masks_and_saved(program, tmp_path, masked):
    tone, place = (150, 100, 70), {"rectangle": (10, 10, 50, 50)}
    drawn(tmp_path / "examples" / "a.bmp", (60, 60), "teal" if masked else tone, tone, "RGB", **place)
    drawn(tmp_path / "masks" / "a.png", (60, 60), color=1, **place)
    drawn(tmp_path / "photo.png", (40, 20), "teal", (75, 50, 35), "RGB", rectangle=(20, 0, 40, 20))
    program("pipeline=skin", "data.root=photo.png", "apply.examples=examples", *["apply.mask=masks"] * masked)
    skin = tensors(program, "photo.png")["skin"]
    assert skin[..., :20].max() < 0.01 < 0.99 < skin[..., 20:].min()
    program.output.rename(tmp_path / "saved")
    assert_close(tensors(program("task=apply", "model=saved", "data.root=photo.png"), "photo.png")["skin"], skin)


def test_segments_of_a_users_image(program, tmp_path):
    drawn(tmp_path / "a.png", rectangle=(0, 0, 29, 99))
    program("pipeline=kmeans_segmentation", "data.root=a.png", "segments.n_clusters=2")
    assert numbers(program, "segments", "area")[:, 0].tolist() == [9000, 3000]
    assert tensors(program, "a.png")["segments.labels"][:, :30].all()


@pytest.fixture
def scenes(tmp_path):
    (tmp_path / "scenes").mkdir()
    for name, pixels in {"a": data.coffee()[::5, ::5], "b": data.coffee()[10::5, 20::5], "c": data.coins()}.items():
        Image.fromarray(pixels).save(tmp_path / "scenes" / f"{name}.png")
    return "pipeline=completion", "data.root=scenes/a.png", "apply.collection=scenes"


def test_completion_writes_whole_images_and_never_uses_the_image_itself(program, scenes, tmp_path):
    drawn(tmp_path / "scenes" / "hole.jpg", (120, 80), ellipse=(40, 20, 70, 50))
    program(*scenes, "apply.mask=scenes/hole.jpg")
    assert [row["source"] for row in program.table("tables/completions.csv")] == ["b.png", "c.png"]
    regions, image = tensors(program, "a.png")["completions.regions"], read_image(tmp_path / "scenes" / "a.png")
    for rank, region in enumerate(regions, 1):
        is_changed = (read_image(program.output / "images" / f"a.png.{rank}.png") != image).any(0)
        assert is_changed[region].any()
        assert not is_changed[~region].any()


def test_bad_masks_and_settings_are_named_before_any_work(program, scenes, tmp_path):
    drawn(tmp_path / "small.png", (60, 40), ellipse=(10, 10, 30, 30))
    drawn(tmp_path / "masks" / "all.png", (120, 80), 255)
    assert "needs apply.mask=" in program.error(*scenes)
    assert "size of a.png, 80 x 120, got 40 x 60" in program.error(*scenes, "apply.mask=small.png")
    assert "a.png: the mask covers the whole image" in program.error(*scenes, "apply.mask=masks/all.png")
    assert "no mask for a.png" in program.error(*scenes, "apply.mask=masks")
    assert "names the images themselves" in program.error(*scenes, "apply.mask=scenes/a.png")
    assert "max_radius must be" in program.error("pipeline=circles", "max_radius=5")
    assert "ships no photograph" in program.error("pipeline=edges", "apply.samples=mine.png")
    assert not program.output.exists()


def test_a_saved_detector_gives_its_boxes(program, tmp_path):
    file = drawn(tmp_path / "a.png", rectangle=(46, 36, 57, 47))
    crops = torch.rand(20, 1, 24, 24) / 20
    crops[:10, :, 6:18, 6:18] += 0.9
    detector = torchfeat.SlidingWindowDetector(torchfeat.HOG(4), window=24).fit(crops, (torch.arange(20) < 10).long())
    torchfeat.save(detector, tmp_path / "squares.safetensors")
    program("task=apply", "model=squares.safetensors", "data.root=a.png")
    expected = detector.detect(read_image(file, "gray")[None])[0]["boxes"]
    assert len(expected)
    assert numbers(program, "model", "left", "top", "right", "bottom") == pytest.approx(expected.numpy(), abs=1e-3)
