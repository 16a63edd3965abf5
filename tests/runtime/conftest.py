import collections

import pytest

import torchfeat
from torchfeat._runtime import builds, cache, policy, report


@pytest.fixture
def fresh(monkeypatch, tmp_path):
    """The runtime of a new process in the default mode, with an empty cache."""
    monkeypatch.setenv("TORCHFEAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "loaded", {})
    monkeypatch.setattr(report, "reported", set())
    monkeypatch.setattr(policy, "_process_job", policy.Job())
    for name, empty in (("_lost", collections.defaultdict(float)), ("_started", {}), ("_announced", set())):
        monkeypatch.setattr(builds, name, empty)
    with torchfeat.fusion("auto"):
        yield
