import pytest
import torch

from torchfeat.detection.evaluation import by_ellipsoid, precision_recall
from torchfeat.detection.examples import Annotation

A, B, C, FAR = ([left, 0.0, left + 10, 10] for left in (0, 20, 40, 90))


def curve(scored, truth):
    found = {
        "boxes": torch.tensor([box for box, _ in scored]).view(-1, 4),
        "scores": torch.tensor([s for _, s in scored]),
    }
    return precision_recall([found], [Annotation.of(truth)])


def test_a_worked_example_with_a_second_hit_on_one_object():
    result = curve([(B, 0.6), (A, 0.9), (A, 0.8), (FAR, 0.7)], [A, B, C])
    assert result.precision.tolist() == pytest.approx([1, 1 / 2, 1 / 3, 1 / 2])
    assert result.average_precision == pytest.approx((1 + 1 / 2) / 3)
    assert result.equal_recall == pytest.approx(1 / 3)


def test_equal_scores_get_no_credit_for_their_order():
    assert curve([(A, 1.0), (FAR, 1.0)], [A]).average_precision == 0.5


def test_a_detection_in_a_crowd_is_not_counted():
    assert curve([(B, 0.9), (A, 0.8)], {"boxes": [A, [15, 0, 60, 20]], "iscrowd": [0, 1]}).average_precision == 1


def test_no_detections_score_zero():
    assert (curve([], [A]).average_precision, curve([], [A]).equal_recall) == (0, 0)


@pytest.mark.parametrize(
    ("box", "hit"),
    [
        ([25, 0, 125, 40], True),
        ([26, 0, 126, 40], False),
        ([0, 11, 100, 51], False),
        ([-12, -5, 112, 45], True),
        ([-13, -5, 113, 45], False),
    ],
)
def test_the_ellipsoid_has_axes_of_a_quarter(box, hit):
    assert (by_ellipsoid(torch.tensor([box]).float(), torch.tensor([[0.0, 0, 100, 40]])) >= 0).item() is hit
