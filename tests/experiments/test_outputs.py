"""Whatever happens to a run, the results of an earlier one stay whole."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from torchfeat.experiments.outputs import Output

NAMES = ("metrics.json", "model.safetensors", "pictures")
FILES = ("metrics.json", "model.safetensors", "pictures/0.png", "report.html")


class Killed(BaseException):
    pass


def run(folder, text):
    with Output(folder, text, "torchfeat") as output:
        output.reserve(NAMES)
        output.begin()
        for name in FILES[:3]:
            output.write(name, text)


def holds(folder, text):
    return all((folder / name).is_file() and text in (folder / name).read_text() for name in FILES)


@pytest.mark.parametrize("fault", [Killed(), OSError(28, "No space left on device")], ids=["killed", "full disk"])
def test_a_fault_at_any_step_leaves_the_earlier_results_whole(tmp_path, monkeypatch, fault):
    run(tmp_path / "first", "first run")
    for steps in itertools.count():
        folder, done = shutil.copytree(tmp_path / "first", tmp_path / str(steps)), itertools.count()

        def failing(function, steps=steps, done=done):
            def step(*arguments, **options):
                if next(done) >= steps:  # And so is each step after it, so that nothing is tidied up.
                    raise fault
                return function(*arguments, **options)

            return step

        try:
            with monkeypatch.context() as patch:
                for owner, name in (
                    (Path, "rename"),
                    (Path, "replace"),
                    (Path, "mkdir"),
                    (Path, "unlink"),
                    (os, "fsync"),
                ):
                    patch.setattr(owner, name, failing(getattr(owner, name)))
                run(folder, "second run")
        except type(fault):
            run(folder, "third run")
            assert holds(folder, "third run")
            assert holds(folder / "earlier", "first run")
        else:
            break
    assert steps > 15
    assert holds(folder, "second run")


def test_two_runs_cannot_share_a_folder(program):
    with Output(program.output, "", ""):
        assert "another run is writing" in program.error()
    assert not program.output.exists()


def test_a_model_that_appears_during_the_work_is_not_overwritten(tmp_path):
    with Output(tmp_path, "", "") as output:
        output.reserve(NAMES)
        (tmp_path / "model.safetensors").write_text("mine")
        with pytest.raises(FileExistsError, match="not from an earlier run"):
            output.begin()
