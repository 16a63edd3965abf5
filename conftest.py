"""Fixtures for the tests and for the examples in docstrings."""

import pytest
import torch
from hypothesis import settings

import torchfeat

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def _seeded_and_uncompiled(doctest_namespace):
    doctest_namespace.update({name: getattr(torchfeat, name) for name in torchfeat.__all__})
    doctest_namespace.update(torch=torch, torchfeat=torchfeat)
    torch.manual_seed(0)
    with torchfeat.fusion("off"):
        yield
