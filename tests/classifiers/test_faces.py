import pytest
import torch

import torchfeat
from torchfeat import LDA, PCA, FaceRecognizer, NearestNeighbors


def faces(people):
    """Return vectors near a common face, which differ by person, by light and by noise."""
    random = torch.Generator().manual_seed(1)
    common, traits, looks = (torch.randn(shape, generator=random) for shape in ((300,), (20, 300), (99, 20)))
    lit = looks[people] @ traits / 9 + torch.randn(len(people), 1) * traits[0] / 4
    return common + lit + torch.randn(len(people), 300) / 5


@pytest.mark.parametrize("project", [PCA(20), LDA()], ids=["eigenfaces", "fisherfaces"])
def test_known_people_strangers_and_other_things_are_told_apart(device, project, tmp_path):
    people = torch.arange(150) % 30
    torchfeat.save(FaceRecognizer(project, reject=0.1).fit(faces(people).to(device), people), tmp_path / "model")
    model, again = torchfeat.load(tmp_path / "model", device), people.repeat(3)
    known = model.predict(faces(again).to(device)).cpu()
    assert known[known >= 0].equal(again[known >= 0])
    assert 0.01 < known.eq(model.UNKNOWN_PERSON).float().mean() < 0.15
    assert model.predict(faces(torch.arange(30, 99)).to(device)).eq(model.UNKNOWN_PERSON).float().mean() > 0.9
    others = torch.cat([torch.randn(9, 300), torch.ones(1, 300)]).to(device)
    assert model.predict(others).eq(model.NOT_A_FACE).all()


def test_a_person_with_one_image_is_known_but_some_must_have_two():
    people = torch.tensor([0, 0, 0, 1, 1, 1, 7])
    x = faces(people)
    assert FaceRecognizer().fit(x, people).predict(x).equal(people)
    with pytest.raises(ValueError, match="each has one"):
        FaceRecognizer().fit(x, torch.arange(7))
    with pytest.raises(ValueError, match=r"held out to set a threshold, PCA can find at most \d components"):
        FaceRecognizer(PCA(7)).fit(x, people)
    with pytest.raises(ValueError, match="its own threshold"):
        FaceRecognizer(nearest=NearestNeighbors(max_distance=1))
