"""VLFeat, from Debian's `libvlfeat1`, through ctypes."""

import ctypes
import functools

import numpy as np


class _DenseSift(ctypes.Structure):
    """The first fields of `VlDsiftFilter`, whose accessors are inline and so not in the library."""

    _fields_ = (
        ("sizes_bounds_and_geometry", ctypes.c_int * 13),
        ("flat_window", ctypes.c_int),
        ("window_size", ctypes.c_double),
        ("frame_count", ctypes.c_int),
        ("descriptor_size", ctypes.c_int),
        ("frames", ctypes.c_void_p),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


@functools.cache
def library() -> ctypes.CDLL:
    """Load VLFeat, or raise `ImportError`."""
    try:
        return ctypes.CDLL("libvl.so.1")
    except OSError as error:
        raise ImportError("VLFeat is not installed; on Debian it is libvlfeat1") from error


def dense_sift(image: np.ndarray, bin_size: int, step: int) -> np.ndarray:
    """Return the flat-window descriptors `(rows, columns, 128)` of a grey image."""
    vl, image = library(), np.ascontiguousarray(image, np.float32)
    vl.vl_dsift_new_basic.restype = ctypes.POINTER(_DenseSift)
    sift = vl.vl_dsift_new_basic(image.shape[1], image.shape[0], step, bin_size)
    sift.contents.flat_window = 1
    vl.vl_dsift_process(sift, image.ctypes.data_as(ctypes.c_void_p))
    descriptors = np.ctypeslib.as_array(sift.contents.descriptors, (sift.contents.frame_count, 128)).copy()
    vl.vl_dsift_delete(sift)
    return descriptors.reshape((image.shape[0] - 3 * bin_size - 1) // step + 1, -1, 128)


def felzenszwalb_hog(image: np.ndarray, cell_size: int, orientations: int = 9) -> np.ndarray:
    """Return the UoCTTI features `(3 * orientations + 4, rows, columns)` of an image `(C, H, W)`."""
    vl, image, size = library(), np.ascontiguousarray(image, np.float32), ctypes.c_uint64
    vl.vl_hog_new.restype = ctypes.c_void_p
    hog = ctypes.c_void_p(vl.vl_hog_new(1, size(orientations), 0))
    vl.vl_hog_put_image(hog, image.ctypes.data_as(ctypes.c_void_p), *map(size, image.shape[::-1]), size(cell_size))
    shape = vl.vl_hog_get_dimension(hog), vl.vl_hog_get_height(hog), vl.vl_hog_get_width(hog)
    features = np.empty(shape, np.float32)
    vl.vl_hog_extract(hog, features.ctypes.data_as(ctypes.c_void_p))
    vl.vl_hog_delete(hog)
    return features
