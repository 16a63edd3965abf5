import json
import os

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import torchfeat
from torchfeat import PCA, Pipeline


class Shift(torchfeat.Stage):
    def __init__(self, amount=1.0):
        super().__init__()
        self.amount = amount

    def forward(self, x):
        return x + self.amount


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "new folder" / "model.safetensors"
    torchfeat.save(Pipeline(shift=Shift(2.0), reduce=PCA(2)).fit(torch.eye(3)), path, {"classes": ["é"]})
    return path


def rewrite(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() | changes
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), metadata))


def test_own_stages_and_notes_come_back(path):
    torchfeat.save(torchfeat.load(path), path)
    model = torchfeat.load(path)
    assert model.notes == {"classes": ["é"]}
    assert_close(model.reduce.mean, torch.full((3,), 2 + 1 / 3))
    assert model.shift.amount == 2


def test_a_foreign_module_is_refused_by_name(path):
    with pytest.raises(TypeError, match=r"head is a Linear.*state_dict"):
        torchfeat.save(Pipeline(head=nn.Linear(2, 2)), path)
    assert torchfeat.load(path).is_fitted


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        torchfeat.save(PCA(), path)
    assert torchfeat.load(path).is_fitted
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: torch.save({}, path), "not a safetensors file"),
        (lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path), "not written by torchfeat"),
        (lambda path: rewrite(path, torchfeat_format="99"), "upgrade torchfeat"),
        (lambda path: rewrite(path, config=json.dumps({"stage": "os.getcwd", "arguments": {}})), "unknown stage"),
        (lambda path: rewrite(path, config="[1]"), "cannot be loaded"),
    ],
)
def test_a_damaged_file_is_refused(path, damage, message):
    damage(path)
    with pytest.raises(ValueError, match=message):
        torchfeat.load(path)
