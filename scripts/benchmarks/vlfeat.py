"""VLFeat, from Debian's `libvlfeat1`, through ctypes."""

import ctypes
import functools

import numpy as np

_FLOAT, _size = 1, ctypes.c_uint64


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
    vl, image = library(), np.ascontiguousarray(image, np.float32)
    vl.vl_hog_new.restype = ctypes.c_void_p
    hog = ctypes.c_void_p(vl.vl_hog_new(1, _size(orientations), 0))
    vl.vl_hog_put_image(hog, image.ctypes.data_as(ctypes.c_void_p), *map(_size, image.shape[::-1]), _size(cell_size))
    shape = vl.vl_hog_get_dimension(hog), vl.vl_hog_get_height(hog), vl.vl_hog_get_width(hog)
    features = np.empty(shape, np.float32)
    vl.vl_hog_extract(hog, features.ctypes.data_as(ctypes.c_void_p))
    vl.vl_hog_delete(hog)
    return features


def fisher_vector(rows: np.ndarray, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the Fisher vector `(2 * K * D,)` of descriptors `(N, D)`, without normalisation."""
    code, (count, dimension) = np.empty(2 * means.size, np.float32), means.shape
    mixture = _floats(means), _size(dimension), _size(count), _floats(variances), _floats(weights)
    library().vl_fisher_encode(_floats(code), _FLOAT, *mixture, _floats(rows), _size(len(rows)), 0)
    return code


def vlad(rows: np.ndarray, centers: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
    """Return the summed differences `(K * D,)` under `shares` `(N, K)`, or else from the words that VLFeat finds."""
    code, (count, dimension) = np.empty(centers.size, np.float32), centers.shape
    if shares is None:
        shares = np.zeros((len(rows), count), np.float32)
        shares[np.arange(len(rows)), _quantize(rows, centers)] = 1
    words, unnormalized = (_floats(centers), _size(dimension), _size(count)), 4
    library().vl_vlad_encode(
        _floats(code), _FLOAT, *words, _floats(rows), _size(len(rows)), _floats(shares), unnormalized
    )
    return code


def use_one_thread() -> None:
    """Keep VLFeat from starting threads of its own, for when it is called from a thread on each core."""
    library().vl_set_num_threads(_size(1))


def _quantize(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    vl, words, squared_distance = library(), np.empty(len(rows), np.uint32), 1
    vl.vl_kmeans_new.restype = ctypes.c_void_p
    kmeans = ctypes.c_void_p(vl.vl_kmeans_new(_FLOAT, squared_distance))
    vl.vl_kmeans_set_centers(kmeans, _floats(centers), *map(_size, centers.shape[::-1]))
    vl.vl_kmeans_quantize(kmeans, words.ctypes.data_as(ctypes.c_void_p), None, _floats(rows), _size(len(rows)))
    vl.vl_kmeans_delete(kmeans)
    return words


def _floats(array: np.ndarray) -> ctypes.c_void_p:
    return np.ascontiguousarray(array, np.float32).ctypes.data_as(ctypes.c_void_p)
