import pytest
import torch

import torchfeat
from torchfeat import LDA, PCA, FaceRecognizer, NearestNeighbors, Resize
from torchfeat.data import read_image


def faces(people):
    """Return vectors near a common face, which differ by person, by light and by noise."""
    random = torch.Generator().manual_seed(1)
    common, traits, looks = (torch.randn(shape, generator=random) for shape in ((300,), (20, 300), (99, 20)))
    lit = looks[people] @ traits / 9 + torch.randn(len(people), 1) * traits[0] / 4
    return common + lit + torch.randn(len(people), 300) / 5


@pytest.mark.parametrize("subspace", [PCA(20), LDA()], ids=["eigenfaces", "fisherfaces"])
def test_known_people_strangers_and_other_things_are_told_apart(device, subspace, tmp_path):
    people = torch.arange(150) % 30
    torchfeat.save(FaceRecognizer(subspace, reject=0.1).fit(faces(people).to(device), people), tmp_path / "model")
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
        FaceRecognizer(classifier=NearestNeighbors(max_distance=1))


@pytest.mark.slow
@pytest.mark.parametrize(("reject", "least"), [(0.05, 0.55), (0.1, 0.8)])
def test_most_strangers_among_the_orl_faces_are_rejected(data_sets, reject, least):
    """Twenty random choices of 30 people to know, each by five images, and ten to meet as strangers."""
    files = [data_sets / f"orl_faces/s{person + 1}/{view + 1}.pgm" for person in range(40) for view in range(10)]
    images = Resize((56, 46))(torch.stack([read_image(file, "gray") for file in files])).view(40, 10, -1)
    rejected = []
    for _ in range(20):
        people = torch.stack([views[torch.randperm(10)] for views in images[torch.randperm(40)]])
        model = FaceRecognizer(reject=reject).fit(people[:30, :5].flatten(0, 1), torch.arange(150) // 5)
        rejected.append(
            [model.predict(each.flatten(0, 1)).lt(0).float().mean() for each in (people[:30, 5:], people[30:])]
        )
    known, strangers = torch.tensor(rejected).mean(0).tolist()
    print(f"Rejected: {known:.1%} of known people's images, and {strangers:.1%} of strangers'")
    assert known < reject + 0.01  # The test for a face has a share of its own.
    assert strangers > least
