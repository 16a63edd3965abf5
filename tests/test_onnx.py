import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from torchfeat import (
    HOG,
    PCA,
    SVM,
    BagOfWords,
    DenseSIFT,
    Flatten,
    HardAssignment,
    KMeans,
    NearestNeighbors,
    Pipeline,
    Resize,
    SoftAssignment,
    SpatialPyramid,
)

pytestmark = pytest.mark.slow


def words(encoder):
    return BagOfWords(encoder, SpatialPyramid((1, 2)))


PIPELINES = {
    "hog": lambda: Pipeline(Resize(24), HOG(vector=True), SVM()),
    "soft_words": lambda: Pipeline(DenseSIFT(), PCA(16), words(SoftAssignment(KMeans(12))), SVM("intersection")),
    "hard_words": lambda: Pipeline(DenseSIFT(), words(HardAssignment(KMeans(12))), SVM()),
    "eigenfaces": lambda: Pipeline(Resize((14, 12)), Flatten(), PCA(8), NearestNeighbors()),
}


@pytest.mark.parametrize("build", PIPELINES.values(), ids=PIPELINES)
def test_onnx_runtime_gives_the_same_scores_at_any_batch_size(build, tmp_path):
    images = torch.rand(30, 3, 40, 36)
    model = build().fit(images, torch.arange(30) % 3).eval()
    torch.onnx.export(
        model,
        (images[:3],),
        tmp_path / "model.onnx",
        input_names=["images"],
        dynamic_shapes=[{0: "batch"}],
        verbose=False,
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    for count in (1, 7):
        queries = torch.rand(count, 3, 40, 36)
        assert_close(
            torch.from_numpy(session.run(None, {"images": queries.numpy()})[0]), model(queries), atol=1e-4, rtol=1e-4
        )
