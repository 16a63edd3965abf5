"""The program over several real processes: under torchrun, and through Hydra's launchers."""

import subprocess
import sys

import pytest
from torch.testing import assert_close

import torchfeat

pytestmark = pytest.mark.slow

WORDS = ["codebook.n_clusters=8", "reduce.n_components=8"]


@pytest.fixture
def torchrun(program, monkeypatch):
    monkeypatch.setenv("TORCHFEAT_FUSION", "off")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(*arguments):
        launcher = [
            "torch.distributed.run",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
        command = [sys.executable, "-m", *launcher, "--nproc-per-node=2", "-m", "torchfeat", "device=cpu", *arguments]
        return subprocess.run([*command, f"output={program.output}"], capture_output=True, text=True, timeout=200)

    return run


def test_ranks_fit_and_finetune_the_model_of_one_process(program, torchrun, stripes):
    arguments = [f"data.root={stripes}", "pipeline=pixels", "reduce=pca", "reduce.n_components=4", "split.train=7"]
    arguments += ["+reduce.trainable=true", "finetune.epochs=2", "finetune.batch_size=5", "split.repeats=2"]
    result = torchrun(*arguments)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Accuracy") == result.stderr.count("The results are in") == 1
    assert not (program.output / "earlier").exists()
    assert "torchrun --nproc-per-node=2 -m torchfeat device=cpu" in program.report.command
    model, rows = torchfeat.load(program.output / "model.safetensors"), program.table()
    alone = torchfeat.load(program(*arguments).output / "model.safetensors")
    assert_close(model.reduce.state_dict(), alone.reduce.state_dict(), atol=1e-4, rtol=1e-3)
    assert len(model.classifier.vectors) == 14
    assert [row | {"score": 0} for row in rows] == [row | {"score": 0} for row in program.table()]


def test_a_sweep_runs_over_ranks(program, torchrun, stripes):
    result = torchrun("--multirun", f"data.root={stripes}", *WORDS, "encoder=hard,soft")
    assert result.returncode == 0, result.stderr
    assert [row["accuracy"] for row in program.table("sweep.csv")] == ["1.0", "1.0"]


def test_a_rank_that_fails_ends_the_job_and_names_the_cause(program, torchrun, stripes):
    damaged = stripes / "down/4.png"
    content = damaged.read_bytes()
    damaged.write_bytes(content[:200] + bytes(300) + content[500:])
    result = torchrun(f"data.root={stripes}", *WORDS, "split.folds=10", "seed=1")
    assert result.returncode != 0
    assert any(line.startswith("torchfeat: error:") and "4.png" in line for line in result.stderr.splitlines())


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_sweep_runs_through_a_launcher(program, stripes, monkeypatch, launcher):
    monkeypatch.setenv("TORCHFEAT_FUSION", "off")
    program("-m", f"hydra/launcher={launcher}", f"data.root={stripes}", *WORDS, "encoder=hard,soft")
    assert [row["accuracy"] for row in program.table("sweep.csv")] == ["1.0", "1.0"]
    assert (program.output / "1/model.safetensors").exists()
