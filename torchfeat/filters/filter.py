"""What stages that filter an image share."""

from torch import Tensor

from torchfeat.core.checks import check_choice, check_images, check_int
from torchfeat.core.layout import to_float
from torchfeat.core.stage import Stage
from torchfeat.filters.borders import BORDERS
from torchfeat.filters.color import to_gray

MAX_STEP = 64


class Filter(Stage):
    """Gives a map whose position i is pixel `stride * i`. `FilterBank` describes the arguments."""

    offset = 0.0

    def __init__(self, color: str, step: int, border: str) -> None:
        super().__init__()
        self.color = check_choice("color", color, ("gray", "separate"))
        self.step = self.stride = check_int("step", step, high=MAX_STEP)
        self.border = check_choice("border", border, BORDERS)

    def _pixels(self, images: Tensor) -> Tensor:
        check_images(self, images)
        return (to_gray if self.color == "gray" else to_float)(images, self.working_type(images))
