import json

import pytest
from PIL import Image

import torchfeat
from tests.scenes import rings, training_scenes
from torchfeat.data import read_images
from torchfeat.data.scenes import read_box_table, read_coco

DETECTOR = "pipeline=detector", "features.cell_size=4", "detection.pictures=2", "pipeline.mining_rounds=1"


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((image[0] * 255).byte().numpy()).save(path)


@pytest.fixture
def coco(tmp_path):
    """Return a function that writes the annotations of a folder of scenes, after any change, and gives arguments."""
    images, boxes = training_scenes(15)
    content = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "ring"}, {"id": 8, "name": "bar"}]}
    for number, (image, each) in enumerate(zip(images, boxes, strict=True)):
        save(image, tmp_path / f"scenes/=a/{number}.png")
        content["images"].append({"id": number, "file_name": f"=a/{number}.png", "height": 96, "width": 128})
        for left, top, right, bottom in each.tolist():
            box = [left, top, right - left, bottom - top]
            content["annotations"].append({"image_id": number, "category_id": 7, "bbox": box})

    def write(change=lambda content: None, encoding="utf-8"):
        change(content)
        (tmp_path / "boxes (1).json").write_text(json.dumps(content), encoding)
        return "data.root=scenes", "data.boxes=boxes (1).json"

    return write


def test_train_from_coco_and_then_detect(program, coco, tmp_path):
    assert program(*DETECTOR, *coco(encoding="utf-16"), "split.validation=0.3").metrics == {
        "validation_average_precision": 1,
        "average_precision": 1,
        "recall": 1,
    }
    assert torchfeat.load(program.output / "model.safetensors").window == (48, 48)
    pictures = [*program.output.glob("*.png"), *program.output.glob("pictures/*.png")]
    assert [Image.open(picture).format for picture in pictures] == ["PNG"] * 4
    assert len(program.table("detections.csv")) == 2
    assert {"HOG template", "Precision and recall", "Detections"} <= program.report.sections.keys()
    assert program.table("precision_recall.csv")[0]["precision"] == "1.0"

    save(rings([(50, 20, 44)], seed=50)[0], tmp_path / "new/=1+1.png")
    save(rings([], (9, 9))[0], tmp_path / "new/tiny.png")
    program("task=detect", f"model={program.output}", "data.root=new", "output=new")  # Its pictures are not data.
    (row,) = program("task=detect", f"model={program.output}", "data.root=new").table("detections.csv")
    assert row["path"] == "'=1+1.png"
    assert [float(row[name]) for name in ("x1", "y1", "x2", "y2")] == pytest.approx([50, 20, 94, 64], abs=5)
    assert not program("task=detect", f"model={program.output}", "data.root=new", "detection.threshold=50").table(
        "detections.csv"
    )
    assert program("task=detect", f"model={program.output}", *coco()).metrics["average_precision"] == 1
    assert "task=detect detectors" in program.error("task=predict", f"model={program.output}", "data.root=new")


def test_train_from_folders_of_crops_in_a_sweep(program, tmp_path):
    for seed in range(10):
        save(rings([(0, 0, 32)], (32, 32), seed)[0], tmp_path / f"crops/ring/{seed}.png")
        save(rings([], (50, 60), seed)[0], tmp_path / f"crops/Negatives/{seed}.png")
    rows = program("-m", *DETECTOR, "data.root=crops", "seed=0,1").table("sweep.csv")
    assert [(row["validation_average_precision"], row["average_precision"]) for row in rows] == [("1.0", "1.0")] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.pop("images"), "lacks the key 'images'"),
        (lambda content: content["images"][0].update(file_name="gone.png"), "gone.png"),
        (lambda content: content["images"][0].update(width=256), "resized or turned"),
        (lambda content: content["images"][0].update(id=1), "same id"),
        (lambda content: content["annotations"][0].update(category_id=8), "['bar', 'ring']"),
        (lambda content: content["annotations"][0].update(image_id=99), "image 99"),
        (lambda content: content["annotations"][0].update(bbox=[5, 5, -3, 9]), "in pixels"),
        (lambda content: content["annotations"][0].update(bbox=[0.1, 0.2, 0.3, 0.3]), "in pixels"),
        (lambda content: content["annotations"][0].update(bbox=[500, 5, 9, 9]), "outside"),
        (lambda content: content["annotations"][0].update(bbox=[None, 5, 9, 9]), "image 1 gives the value 'None'"),
        (lambda content: content["images"][0].update(file_name=None), "image 0 has the file_name None"),
        (lambda content: content["annotations"].clear(), "no boxes"),
    ],
)
def test_a_faulty_coco_file_is_explained(program, coco, change, message):
    assert message in program.error(*DETECTOR, *coco(change))


def test_a_category_goes_by_name_before_id_and_stray_clicks_are_passed_over(coco, tmp_path, caplog):
    def change(content):
        content["categories"] = [{"id": 7, "name": "8"}, {"id": 8, "name": "9"}]
        content["annotations"][0].update(category_id=8)
        content["annotations"][1].update(bbox=[5, 5, 0, 0])

    coco(change)
    scenes = read_coco(tmp_path / "boxes (1).json", tmp_path / "scenes", category=8)
    assert sum(len(scene.annotation.boxes) for scene in scenes) == 10
    assert "no area" in caplog.text


def test_an_accent_may_be_stored_apart_from_its_letter(coco, tmp_path):
    coco(lambda content: content["images"][0].update(file_name="e\N{COMBINING ACUTE ACCENT}.png"))
    file = (tmp_path / "scenes/=a/0.png").rename(tmp_path / "scenes/\N{LATIN SMALL LETTER E WITH ACUTE}.png")
    assert read_coco(tmp_path / "boxes (1).json", tmp_path / "scenes")[0].image.path.samefile(file)


def test_a_table_of_boxes_says_what_the_coco_file_does(coco, tmp_path):
    coco()
    root, table = tmp_path / "scenes", tmp_path / "boxes.csv"
    scenes = sorted(read_coco(tmp_path / "boxes (1).json", root), key=lambda scene: scene.image.name)
    lines = ["Rings in scenes;;;;;", "", "File name;XMin;YMin;XMax;YMax;Class"]
    for image, annotation in scenes:
        cells = [";".join(f"{corner:.1f}".replace(".", ",") for corner in box) for box in annotation.boxes.tolist()]
        lines += [f"'{image.name};{box};ring" for box in cells] or [f"'{image.name};;;;;"]
    table.write_text("\r\n".join([*lines, "3.png;1;1;9;9;bar", ";;;;;"]), "utf-8-sig")
    found = read_box_table(table, root, read_images(root), "ring")
    assert [(image, each.boxes.tolist()) for image, each in found] == [(it, each.boxes.tolist()) for it, each in scenes]
    with pytest.raises(ValueError, match=r"one of the labels \['bar', 'ring'\]"):
        read_box_table(table, root, read_images(root))


@pytest.mark.parametrize("box", ["9,9,5,20", "0.1,0.1,0.5,0.5", "200,5,220,20", "1,2,,", '"1,5",2,1.200,20'])
def test_a_faulty_row_of_boxes_is_named(program, coco, tmp_path, box):
    coco()
    (tmp_path / "boxes.csv").write_text(f"path,x1,y1,x2,y2\n1.png,{box}\n")
    assert "line 2 of boxes.csv" in program.error(*DETECTOR, "data.root=scenes", "data.boxes=boxes.csv")


def test_test_images_may_not_be_trained_on(program, coco):
    assert "both the training and the test" in program.error(*DETECTOR, *coco(), "data.test_boxes=boxes (1).json")


@pytest.mark.parametrize("features", ["hog_fine", "pixels"])
def test_an_eigenspace_detector_trains_from_boxes(program, coco, features):
    arguments = "pipeline=eigenspace_detector", f"features={features}", "detection.pictures=0"
    assert program(*arguments, *coco()).metrics["average_precision"] == 1
