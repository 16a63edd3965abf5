"""Running the hand-written kernels."""

from contextlib import contextmanager
from unittest import mock

import torch

import torchfeat
from torchfeat._runtime import builds, report
from torchfeat._runtime.operation import Operation


@contextmanager
def with_kernels(threads):
    """Use every kernel on this many threads, without the C++ compiler. A kernel that cannot run is a failure."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with (
            torchfeat.fusion("on"),
            mock.patch.object(Operation, "_compiled", lambda *arguments: arguments[-1]()),
            mock.patch.object(builds, "log"),
            mock.patch.object(report, "reported", set()) as reported,
        ):
            yield
        assert not reported
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
