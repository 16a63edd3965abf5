"""Running the hand-written kernels."""

from contextlib import contextmanager

import torch

import torchfeat


@contextmanager
def with_kernels(threads):
    """Take the fast path on this many threads, and check that it leaves their number alone."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torchfeat.fusion("on"):
            yield
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
