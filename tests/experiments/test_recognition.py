"""Models against queries, rejection, and labels and poses from names and tables."""

import re

import numpy as np
import pytest
from PIL import Image

from tests.classifiers.test_faces import faces

BY_NAME = "pipeline=pixels", "data.root=views", r"data.pattern=(?P<part>model|query)/(?P<label>\w+)_"


@pytest.fixture
def views(tmp_path):
    """One model and two queries of each of three objects."""
    random = np.random.default_rng(0)
    for name in "abc":
        look = random.integers(40, 200, (8, 8))
        for number, part in enumerate(("model", "query", "query")):
            (tmp_path / "views" / part).mkdir(parents=True, exist_ok=True)
            pixels = (look + random.integers(9, size=(8, 8))).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / f"views/{part}/{name}_{number}.png")
    return tmp_path / "views"


def test_a_sweep_without_images_to_validate_on_is_unranked_and_gets_a_two_way_table(program, views):
    rows = program("-m", *BY_NAME, "classifier.measure=chi2,l1", "size=1,8").table("sweep.csv")
    assert [(row["run"], row["accuracy"] == "1.0") for row in rows] == [(str(run), run % 2 == 1) for run in range(4)]
    assert "validation_accuracy" not in rows[0]
    assert "Not ranked" in program.printed.out
    assert re.search(r"classifier.measure +1 +8 *\n *chi2 +\d\d\.\d% +100.0% *\n *l1 ", program.printed.out)
    assert "to spare for validation" in program.error(*BY_NAME, "split.validation=0.2")


def test_rejected_images_are_named_and_counted(program, views):
    (views / "model/c_0.png").unlink()
    Image.new("L", (8, 8), 99).save(views / "query/a_2.png")
    assert "no training images" in program.error(*BY_NAME)
    rows = program(*BY_NAME, "classifier.max_distance=0.1").table()
    assert [row["prediction"] for row in rows] == ["a", "(unknown)", "b", "b", "(unknown)", "(unknown)"]
    assert [float(row["score"]) < -0.1 for row in rows] == [row["prediction"] == "(unknown)" for row in rows]
    assert program.metrics["recall"] == {"a": 0.5, "b": 1, "c": 1}
    assert (program.metrics["rejected"], program.metrics["strangers_rejected"]) == (0.25, 1)
    again = program("task=predict", f"model={program.output}", "data.root=views/query").table()
    assert [row["prediction"] for row in again] == [row["prediction"] for row in rows]


@pytest.fixture
def turning(tmp_path):
    """A blob that circles, near the middle or far from it, in steps of 15 degrees."""
    (tmp_path / "turning").mkdir()
    y, x = np.indices((24, 24)) - 11.5
    for name, radius in (("near", 3), ("far", 7)):
        for view in range(24):
            blob = np.exp(-(np.abs(x + 1j * y - radius * np.exp(1j * np.radians(15 * view))) ** 2) / 20)
            Image.fromarray((255 * blob).astype(np.uint8)).save(tmp_path / f"turning/{name}_{view}.png")
    return "data.root=turning", "split.pose_step=30", "size=24"


def test_poses_come_from_names_and_go_to_metrics_and_predictions(program, turning):
    arguments = *turning, "pipeline=parametric_eigenspace", "reduce.n_components=10", "data.pose_scale=15"
    rows = program(*arguments, r"data.pattern=(?P<label>\w+)_(?P<pose>\d+)").table()
    errors = [abs(float(row["pose"]) - float(row["predicted_pose"])) for row in rows]
    assert (len(rows), program.metrics["accuracy"]) == (24, 1)
    assert program.metrics["pose_median_degrees"] == pytest.approx(np.median(errors), abs=1e-3)
    assert max(errors) < 0.5
    (again,) = program("task=predict", f"model={program.output}", f"data.root=turning/{rows[0]['path']}").table()
    assert float(again["predicted_pose"]) == pytest.approx(float(rows[0]["predicted_pose"]), abs=1e-3)
    assert "needs poses" in program.error(*arguments, r"data.pattern=(?P<label>\w+)_")


def test_a_pose_from_a_table_is_regressed_and_a_sweep_ranked_by_its_error(program, turning, tmp_path):
    (tmp_path / "poses (1).csv").write_text("path,pose\n" + "".join(f"far_{n}.png,{15 * n}\n" for n in range(24)))
    arguments = *turning, "pipeline=pose_regression", "data.labels=poses (1).csv"
    rows = program("-m", *arguments, "pipeline.regress.shrinkage=1.0,0.01").table("sweep.csv")
    assert [row["run"] for row in rows] == ["1", "0"]
    assert float(rows[0]["pose_mean_degrees"]) < 0.5
    rows = program("task=predict", f"model={program.output / '1'}", "data.root=turning/far_5.png").table()
    assert [(row["path"], round(float(row["predicted_pose"]))) for row in rows] == [("far_5.png", 75)]


@pytest.fixture
def portraits(tmp_path):
    people = np.arange(60) % 10
    for number, (person, face) in enumerate(zip(people, faces(people), strict=True)):
        (tmp_path / f"faces/{person}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((128 + 20 * face).byte().view(15, 20).numpy()).save(tmp_path / f"faces/{person}/{number}.png")
    return "data.root=faces"


@pytest.mark.parametrize("method", ["pca", "lda", "ica", "nmf"])
def test_each_subspace_recognises_people(program, portraits, method):
    arguments = "pipeline=subspace", f"reduce={method}", "reduce.n_components=9", "size=[15,20]"
    assert program(portraits, *arguments).metrics["accuracy"] == 1


def test_the_faces_pipeline_names_what_is_no_face(program, portraits):
    assert program("pipeline=faces", portraits).metrics["accuracy"] >= 0.9
    Image.linear_gradient("L").save("wall.png")
    (row,) = program("task=predict", f"model={program.output}", "data.root=wall.png").table()
    assert row["prediction"] == "(not a face)"
