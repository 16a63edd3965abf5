"""Models against queries, rejection, and labels and poses from names and tables."""

import re

import numpy as np
import pytest
from PIL import Image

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
