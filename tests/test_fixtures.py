"""Model files of earlier versions still open, and give the values that they gave."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import torchfeat
from tests.fixtures.add import FOLDER, outputs_of

FILES = sorted(FOLDER.glob("*.safetensors"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_saved_model_gives_its_recorded_outputs(file):
    model = torchfeat.load(file)
    for got, recorded in zip(outputs_of(model, model.notes["inputs"]), model.notes["outputs"], strict=True):
        assert got["shape"] == recorded["shape"]
        assert_close(torch.tensor(got["values"]), torch.tensor(recorded["values"]), atol=1e-4, rtol=1e-3)


def test_every_public_stage_is_in_a_saved_model():
    public = [getattr(torchfeat, name) for name in torchfeat.__all__]
    stages = {each for each in public if isinstance(each, type) and issubclass(each, torchfeat.Stage)}
    saved = {type(part) for file in FILES for part in torchfeat.load(file).modules()}
    assert stages - saved == {torchfeat.Stage}, "give it a small case in tests/cases.py, and run scripts/add_fixtures"


@pytest.mark.slow
def test_a_new_process_needs_no_other_import_to_open_them():
    code = "import sys, torchfeat; print(len([torchfeat.load(file) for file in sys.argv[1:]]))"
    assert int(subprocess.check_output([sys.executable, "-c", code, *FILES], cwd=FOLDER.parents[1])) == len(FILES)
