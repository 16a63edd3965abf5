"""Real builds, and all that can go wrong with a compiler or a cache. The operations here are a user's own."""

import importlib
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torchfeat
from torchfeat._runtime import builds, cache
from torchfeat._runtime.fingerprint import fingerprint
from torchfeat.distances.ranking import smallest

MODULE = """
import gains
from torchfeat._runtime import op

@op("n -> n", typical={"n": 1000})
def scaled(x):
    return gains.apply(x)
"""

CALL = "import torch, torchfeat, scaling; x = torch.ones(3)\n"


@pytest.fixture
def scaling(fresh, tmp_path, monkeypatch):
    """A module whose operation calls a function of another one."""
    (tmp_path / "scaling.py").write_text(MODULE)
    (tmp_path / "gains.py").write_text("GAIN = 2\ndef apply(x): return x * GAIN")
    (tmp_path / "tmp").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("scaling")
    del sys.modules["scaling"], sys.modules["gains"]
    cache._name_of.cache_clear()


def run(code):
    result = subprocess.run([sys.executable, "-c", CALL + code], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result


def processes_in(folder):
    """Return the command lines that name a folder."""
    lines = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            lines.append(file.read_bytes().decode(errors="replace"))
        except OSError:
            continue
    return [line for line in lines if str(folder) in line]


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_fingerprint_follows_functions_and_constants_into_other_modules(scaling, monkeypatch):
    digests = [fingerprint(scaling.scaled), fingerprint(scaling.scaled)]
    monkeypatch.setattr(scaling.gains, "GAIN", 3)
    digests.append(fingerprint(scaling.scaled))
    exec("def apply(x): return x + GAIN", vars(scaling.gains))
    digests.append(fingerprint(scaling.scaled))
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


@pytest.mark.parametrize("fault", ["no compiler", "no cache", "no loader", "no dispatch stack"])
def test_what_is_missing_costs_one_line(scaling, monkeypatch, caplog, tmp_path, fault):
    if fault == "no compiler":
        monkeypatch.setenv("CXX", "no-such-compiler")
    elif fault == "no cache":
        monkeypatch.setenv("TORCHFEAT_CACHE", str(tmp_path / "gains.py" / "cache"))
    else:
        monkeypatch.delattr(torch._C, "_aoti" if fault == "no loader" else "_len_torch_dispatch_stack")
    with torchfeat.fusion("on"):
        for dtype in (torch.float32, torch.float64, torch.float32):
            assert scaling.scaled(torch.ones(3, dtype=dtype)).tolist() == [2, 2, 2]
    assert len(warnings_in(caplog)) == 1


def test_a_kernel_runs_without_a_cache_after_one_line(fresh, monkeypatch, caplog):
    monkeypatch.setenv("TORCHFEAT_CACHE", f"{__file__}/cache")
    scores = torch.rand(5, 40)
    with torchfeat.fusion("on"):
        assert smallest(scores, k=2).equal(scores.topk(2, largest=False).indices)
    assert all(cache.loaded.values())
    assert ["TORCHFEAT_CACHE" in line for line in warnings_in(caplog)] == [True]


def test_a_truncated_kernel_is_built_again(fresh, caplog):
    scores = torch.rand(5, 40)
    with torchfeat.fusion("on"):
        smallest(scores, k=2)
        (file,) = cache.root().glob("*/*.pickle")
        file.write_bytes(file.read_bytes()[:1000])
        cache.loaded.clear()
        assert smallest(scores, k=2).equal(scores.topk(2, largest=False).indices)
    assert cache.is_built(file.parent)
    assert not warnings_in(caplog)


@pytest.mark.slow
def test_damaged_or_stale_code_is_built_again_and_nothing_is_left_behind(scaling, tmp_path):
    call = "torchfeat.fusion('on'); print(scaling.scaled(x)[0].item(), all(torchfeat._runtime.cache.loaded.values()))"
    assert run(call).stdout == "2.0 True\n"
    for name in ("library.so", "guard.txt"):
        (file,) = cache.root().glob(f"*/{name}")
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2 * (name != "guard.txt")])
        assert run(call).stdout == "2.0 True\n"
        assert cache.is_built(file.parent)
    (tmp_path / "gains.py").write_text("GAIN = 3\ndef apply(x): return x * GAIN")
    assert run(call).stdout == "3.0 True\n"
    run("""
from torch.utils.data import DataLoader
assert [batch[0].item() for batch in DataLoader([x] * 4, None, num_workers=2, collate_fn=scaling.scaled)] == [3] * 4
""")
    assert not list((tmp_path / "tmp").iterdir())
    assert sum(file.stat().st_size for file in cache.root().rglob("*")) < 10e6


@pytest.mark.slow
def test_a_failed_build_is_remembered_until_the_compiler_changes(scaling, tmp_path, monkeypatch):
    compiler, calls = tmp_path / "compiler", tmp_path / "calls"
    compiler.write_text(f"#!/bin/sh\necho >> {calls}\nexit 1\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    for is_tried in (True, False, True):
        calls.unlink(missing_ok=True)
        result = run("torchfeat.fusion('on'); assert scaling.scaled(x)[0] == 2")
        assert result.stderr.count("compiling failed") == 1
        assert calls.exists() == is_tried
        if not is_tried:
            compiler.write_text(compiler.read_text() + "\n")


LOOP = """
torchfeat._runtime.builds._PROCESS_SECONDS = torchfeat._runtime.builds._RECIPE_SECONDS = 0
assert scaling.scaled(x)[0] == 2
"""


@pytest.mark.slow
def test_a_short_script_gets_its_code_by_the_next_run(scaling):
    run(LOOP)
    until(lambda: not processes_in(cache.root()))
    x = torch.rand(5)
    assert_close(scaling.scaled(x), 2 * x)
    assert all(cache.loaded.values())
    assert not builds._lost


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "sign"),
    [
        ("torchfeat.fusion('on'); scaling.scaled(x)", signal.SIGTERM),
        (LOOP + "import time; time.sleep(300)", signal.SIGKILL),
        (LOOP + "import signal as s, time; s.signal(s.SIGINT, s.default_int_handler); time.sleep(300)", signal.SIGINT),
    ],
    ids=["awaited", "background", "interrupted"],
)
def test_a_build_ends_with_a_process_that_is_stopped(scaling, tmp_path, code, sign):
    with subprocess.Popen([sys.executable, "-c", CALL + code], stderr=subprocess.DEVNULL) as process:
        until(lambda: any("cc1plus" in line for line in processes_in(cache.root())))
        process.send_signal(sign)
    until(lambda: not processes_in(cache.root()))
    assert [file.name for file in cache.root().iterdir()] == ["locks"]
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.slow
def test_workers_that_are_forked_during_a_build_do_not_hang(scaling):
    run("""
import threading, time
from torch.utils.data import DataLoader
torchfeat.fusion("on")
threading.Thread(target=scaling.scaled, args=[x]).start()
time.sleep(1)
assert [batch[0].item() for batch in DataLoader([x] * 4, None, num_workers=2, collate_fn=scaling.scaled)] == [2] * 4
""")
    assert len(list(cache.root().glob("scaled-*"))) == 1


@pytest.mark.slow
def test_the_program_fills_a_cache_that_a_run_then_only_reads(fresh, tmp_path):
    command = [sys.executable, "-m", "torchfeat", "pipeline=pixels", "classifier=intersection_svm"]
    subprocess.run([*command, "--compile"], check=True, cwd=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["cache"]
    built = {file: file.stat().st_mtime_ns for file in cache.root().rglob("*")}
    assert {file.parent.name.rpartition("-")[0] for file in built} >= {"termwise_sums", "svm_solver"}
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"TORCHFEAT_FUSION": "on"})
    assert {file: file.stat().st_mtime_ns for file in cache.root().rglob("*")} == built


@pytest.mark.slow
def test_padded_gradients_are_computed_once(scaling, tmp_path, monkeypatch):
    """Repeated under masks, they would make 7 MB of source, which runs far slower than the plain function."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "sources"))
    run("""
import pathlib, tempfile
from torchfeat._runtime import builds
builds.wait = lambda recipe: recipe.build(pathlib.Path(tempfile.mkdtemp())) or exit()
with torchfeat.fusion("on"):
    torchfeat.HOGCells(6, bins=5)(torch.rand(2, 1, 31, 40))
""")
    assert 1e4 < sum(file.stat().st_size for file in (tmp_path / "sources").rglob("*.cpp")) < 1e6
