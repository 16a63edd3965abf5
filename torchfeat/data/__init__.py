"""Image files, folders of them, splits and batches."""

from torchfeat.data.batches import ImageBatches
from torchfeat.data.dataset import Dataset
from torchfeat.data.folders import read_classes, read_images
from torchfeat.data.images import read_image
from torchfeat.data.samples import sample_crops

__all__ = ["Dataset", "ImageBatches", "read_classes", "read_image", "read_images", "sample_crops"]
