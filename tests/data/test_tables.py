"""Labels and poses from tables and patterns, and splits by pose."""

import numpy as np
import pytest

from tests.data.test_folders import make
from torchfeat.data import read_classes
from torchfeat.data.splits import make_splits

CLEAN = "path,label,pose\na/1.png,é,-2.5\nb/1.png,=x,10\nb/2.png,=x,20\n"


@pytest.fixture
def read(tmp_path):
    make(tmp_path, "a/1.png", "b/1.png", "b/2.png")

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.replace("ROOT", str(tmp_path)).encode(encoding))
        return read_classes(tmp_path, table=tmp_path / "labels.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        CLEAN.replace(",", ";").replace("2.5", "2,5"),
        CLEAN.replace(",", "\t").replace("=x", "'=x"),
        "My images,,\n\n" + CLEAN.replace(",", " , ").replace("é", "e\u0301") + ",,\n",
        'Pose,Note,Class,File name\n20,"a, b",=x,2.png\n\u22122.5°,,é,./a/1.png\n10,,=x,ROOT/b/1.png\n20,,=x,b/2.png',
    ],
    ids=["clean", "windows", "semicolons", "tabs", "title", "other names"],
)
def test_a_table_as_people_save_it(read, text):
    dataset = read(text)
    assert [dataset.classes[label] for label in dataset.labels] == ["é", "=x", "=x"]
    assert (dataset.poses.tolist(), dataset.pose_names) == ([[-2.5], [10], [20]], ["pose"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("path", "where", "needs a header"),
        ("a/1", "c/1", "line 2 of .* no such image"),
        ("a/1", "1", "2 images of that name"),
        ("b/2", "b/1", "line 4 .* something else"),
        (",é", ",", "line 2 .* no label"),
        ("-2.5", "-2,5", "more cells than the header"),
        ("-2.5", '"1,250"', "decimals or thousands"),
        ("-2.5", "nan", "not a number"),
        ("pose", "part", "the part '-2.5'"),
        ("pose", "class", "two columns for the label"),
        (CLEAN[16:], "", "no rows"),
    ],
)
def test_a_faulty_table_is_explained(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN.replace(old, new))


def test_another_encoding_and_unlisted_images_are_named(read, caplog):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(ValueError, match="CSV UTF-8"):
            read(CLEAN, encoding)
    assert read("file,label,part\na/1.png,a,Model\n2.png,a,query").parts.tolist() == ["train", "test"]
    assert "such as 'b/1.png'" in caplog.text


def test_labels_that_differ_only_in_case_get_a_warning(read, caplog):
    assert len(read(CLEAN.replace("=x,20", "=X,20")).classes) == 3
    assert "'=X' and '=x'" in caplog.text


def test_splits_by_pose(tmp_path):
    lights = ["+000+00", "-020+10", "+025+00", "-020+40", "+035+65", "+110+15"]
    make(tmp_path, "a_dark.png", *(f"a_{number}_{light}.png" for number, light in enumerate(lights)))
    pattern = r"(?P<label>a)_._(?P<pose_across>.\d+)(?P<pose_up>.\d+)"
    with pytest.raises(ValueError, match=r"a_dark\.png.*data\.exclude"):
        read_classes(tmp_path, pattern=pattern)
    dataset = read_classes(tmp_path, pattern=pattern, exclude="dark")
    (split,) = make_splits(dataset, pose_bands=[25, 50, 77])
    assert (split.train.tolist(), split.test.tolist()) == ([0, 1, 2], [3, 4])
    assert [(name, members.tolist()) for name, members in split.subsets] == [("25_50", [3]), ("50_77", [4])]
    assert np.array_equal(make_splits(dataset, pose_step=10)[0].train, [0, 1, 3])
    assert np.array_equal(make_splits(dataset, pose_step=[10, None])[0].test, [2, 4])
    with pytest.raises(ValueError, match="no image to test on"):
        make_splits(dataset, pose_step=5)
