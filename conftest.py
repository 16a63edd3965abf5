"""Fixtures for the tests and for the examples in docstrings."""

import importlib.util
import os
from pathlib import Path

import pytest
import torch

import torchfeat
from tests.kernels import with_kernels

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "repeatable", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=HealthCheck
    )
    settings.load_profile("repeatable")


def pytest_addoption(parser):
    """Add `--slow` and `--kernels`."""
    parser.addoption("--slow", action="store_true", help="also compile, build a wheel, and train on data sets")
    parser.addoption("--kernels", action="store_true", help="run with the Numba kernels on, in place of torch code")


def pytest_collection_modifyitems(config, items):
    """Leave out the slow tests unless asked, and the CUDA tests unless they can run."""
    unwanted = {"slow": not config.getoption("--slow"), "cuda": not torch.cuda.is_available()}
    items[:] = [item for item in items if not any(unwanted.get(mark.name) for mark in item.iter_markers())]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """With `TORCHFEAT_SKIP_MISSING`, for a bare GPU machine, skip the tests whose peer or tool is not installed."""
    report = yield
    missing = str(report.longrepr).rpartition("ModuleNotFoundError: ")[2]
    if report.failed and missing.startswith("No module named") and os.environ.get("TORCHFEAT_SKIP_MISSING"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, missing)
    return report


@pytest.fixture(autouse=True)
def _seeded_and_uncompiled(doctest_namespace, request):
    doctest_namespace.update({name: getattr(torchfeat, name) for name in torchfeat.__all__})
    doctest_namespace.update(torch=torch, torchfeat=torchfeat)
    torch.manual_seed(0)
    with with_kernels(1) if request.config.getoption("--kernels") else torchfeat.fusion("off"):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Each device that the machine has."""
    return torch.device(request.param, 0 if request.param == "cuda" else None)


@pytest.fixture
def data_sets():
    """The folder that `TORCHFEAT_DATA` names."""
    if not os.environ.get("TORCHFEAT_DATA"):
        pytest.skip("TORCHFEAT_DATA is not set")
    return Path(os.environ["TORCHFEAT_DATA"]).resolve()


@pytest.fixture
def vlfeat():
    """VLFeat, where it is installed."""
    from benchmarks import vlfeat

    try:
        vlfeat.library()
    except ImportError as error:
        pytest.skip(str(error))
    return vlfeat
