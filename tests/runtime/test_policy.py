"""What `"auto"` promises. A stand-in for the builds records what is asked of it; `test_builds.py` runs real ones."""

import contextvars
import threading
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import torchfeat
from torchfeat import PCA, SVM, DenseSIFT, Flatten, Pipeline
from torchfeat._runtime import builds, cache, operation, policy
from torchfeat._runtime.compiled import Variant
from torchfeat.data import ImageBatches
from torchfeat.data.dataset import ImageInMemory

PIXELS = 50_000
"""From so many, a job is large for DenseSIFT in these tests."""


@pytest.fixture
def asked(fresh, monkeypatch):
    """Lists of the recipes that were started and awaited, and of the pixels that went through compiled code."""
    record = SimpleNamespace(started=[], awaited=[], tuned=[])

    def build(variant):
        record.awaited.append(variant)
        cache.loaded[variant] = lambda tensors: record.tuned.append(tensors[0].numel()) or variant.function()(*tensors)

    record.build = build
    monkeypatch.setattr(builds, "wait", build)
    monkeypatch.setattr(builds, "start", record.started.append)
    monkeypatch.setattr(operation, "LARGE_FOR_COMPILER", 20 * PIXELS)
    return record


def words():
    return Pipeline(DenseSIFT(), PCA(2))


def folder(*sides):
    return ImageBatches([ImageInMemory(str(side), torch.rand(1, side, side)) for side in sides], color="gray")


def test_a_plain_call_never_waits_and_builds_once_it_has_lost_time(asked, monkeypatch):
    ticks = iter(range(1000))
    monkeypatch.setattr(operation, "time", SimpleNamespace(perf_counter=lambda: next(ticks) * 0.15))
    starts = [(DenseSIFT()(torch.rand(1, 1, 300, 300)), len(asked.started))[1] for _ in range(8)]
    assert starts == [0, 0, 0, 1, 1, 1, 1, 1]
    assert not asked.awaited


def test_a_plain_call_uses_code_on_disk_from_the_first_call(asked):
    with torchfeat.fusion("on"):
        DenseSIFT()(torch.rand(1, 1, 20, 20))
    DenseSIFT()(torch.rand(1, 1, 16, 16))
    assert asked.tuned == [400, 256]


def test_a_small_fit_ignores_the_cache_and_earlier_fits(asked):
    words().fit(torch.rand(6, 1, 100, 100))
    assert sum(asked.tuned) == 60_000
    for _ in range(30):
        words().fit(torch.rand(4, 1, 100, 100))
    assert sum(asked.tuned) == 60_000


@pytest.mark.parametrize("sides", [(30, 150, 160, 170), (170, 160, 30, 150)])
def test_a_large_folder_is_tuned_throughout_in_any_order(asked, sides):
    words().fit(folder(*sides))
    words().fit([torch.rand(1, 1, side, side) for side in sides])
    assert asked.tuned == [side**2 for side in sides] * 2


def test_a_small_folder_is_not_tuned_for_its_large_first_image(asked):
    words().fit(folder(180, *range(20, 35)))
    assert not asked.awaited


def test_a_stream_of_unknown_size_is_tuned_once_its_work_adds_up(asked):
    words().fit(torch.rand(1, 1, 100, 100) for _ in range(8))
    assert asked.tuned == [10_000] * 4


def test_deterministic_algorithms_make_plain_calls_a_job(asked):
    with torchfeat.fusion("on"):
        DenseSIFT()(torch.rand(1, 1, 20, 20))
    torch.use_deterministic_algorithms(True)
    try:
        for _ in range(6):
            DenseSIFT()(torch.rand(1, 1, 100, 100))
    finally:
        torch.use_deterministic_algorithms(False)
    assert asked.tuned == [400, 10_000, 10_000]


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_job_starts_all_its_builds_before_it_waits_and_says_so(asked, monkeypatch, caplog, as_folder):
    def wait(recipe):
        builds._rehearse(recipe)
        asked.build(recipe)

    monkeypatch.setattr(builds, "wait", wait)
    monkeypatch.setattr(builds, "_is_running", asked.started.__contains__)
    monkeypatch.setattr(
        builds, "start", lambda recipe: asked.started.append(builds._started.setdefault(recipe, recipe))
    )
    images, labels, state = torch.rand(40, 1, 40, 40), torch.arange(40) % 2, torch.get_rng_state()
    data = (
        [ImageBatches([ImageInMemory("", x) for x in images], labels, color="gray")] if as_folder else [images, labels]
    )
    Pipeline(DenseSIFT(), Flatten(), SVM("intersection")).fit(*data)
    assert {recipe.label for recipe in asked.started} == {"dense_sift", "termwise_sums", "svm_solver"}
    assert caplog.text.count("Waiting while dense_sift, termwise_sums and svm_solver are compiled") == 1
    assert torch.get_rng_state().equal(state)


def test_all_sizes_share_one_variant(asked):
    with torchfeat.fusion("on"):
        for size in range(13, 60):
            DenseSIFT()(torch.rand(size % 3 + 1, 1, size, 70 - size + 13))
    assert len(asked.awaited) == 1


def test_backward_is_compiled_unless_it_builds_a_graph(asked):
    x = torch.rand(1, 1, 16, 16, dtype=torch.float64, requires_grad=True)
    with torchfeat.fusion("on"):
        assert torch.autograd.gradgradcheck(DenseSIFT(), x, fast_mode=True, eps=1e-8)
        assert torch.autograd.gradcheck(DenseSIFT(), x, fast_mode=True, eps=1e-8)
    assert [variant.differentiate for variant in asked.awaited] == [(), (0,)]


def test_transforms_get_the_definition(asked):
    sift, x = DenseSIFT(), torch.rand(3, 1, 1, 16, 16)
    with torchfeat.fusion("on"):
        mapped = torch.func.vmap(sift)(x)
    assert not asked.awaited
    assert_close(mapped[:, 0], sift(x[:, 0]))


def test_blocks_in_overlapping_threads_each_keep_their_own_mode():
    entered, left, seen = threading.Barrier(2), threading.Event(), {}

    def work(mode, is_first):
        with torchfeat.fusion(mode):
            entered.wait()
            is_first or left.wait()
            seen[mode] = policy.current_mode()
        left.set()

    before = contextvars.Context().run(policy.current_mode)
    threads = [threading.Thread(target=work, args=arguments) for arguments in (("off", True), ("on", False))]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert seen == {"off": "off", "on": "on"}
    assert contextvars.Context().run(policy.current_mode) == before


def test_a_call_outside_any_block_sets_the_mode_of_all_threads(monkeypatch):
    monkeypatch.setattr(policy, "_process_settings", [])
    contextvars.Context().run(torchfeat.fusion, "on")
    assert contextvars.Context().run(policy.current_mode) == "on"


def test_modes_are_checked_and_restored():
    with pytest.raises(ValueError, match="'auto', 'on', 'off'"):
        torchfeat.fusion("yes")
    with torchfeat.fusion("on"):
        torchfeat.fusion("auto")
        assert policy.current_mode() == "auto"
    assert policy.current_mode() == "off"


@pytest.fixture
def gpu_route(fresh, monkeypatch):
    """Send CPU tensors through `torch.compile`, as those of a GPU go, with a backend of the test's choice."""
    compile_ = torch.compile
    monkeypatch.setattr(Variant, "run", lambda self, tensors: self.run_in_process(list(tensors)))
    return lambda backend: monkeypatch.setattr(
        torch, "compile", lambda function, options, **rest: compile_(function, backend=backend, **rest)
    )


@pytest.mark.slow
def test_the_gpu_route_traces_once_for_all_sizes_and_has_no_shared_limit(gpu_route):
    graphs = []
    gpu_route(lambda graph, _: graphs.append(graph) or graph.forward)
    for damping in range(9):
        sift = DenseSIFT(1, 2, damping=damping)
        for shape in [(3, 1, 21, 34), (2, 1, 50, 19), (1, 1, 25, 25)][: 1 if damping else 3]:
            x = torch.rand(shape)
            with torchfeat.fusion("off"):
                expected = sift(x)
            with torchfeat.fusion("on"):
                assert_close(sift(x), expected)
    assert len(graphs) == 9
    with torchfeat.fusion("off"):
        (expected,) = torch.autograd.grad(sift(x.requires_grad_()).sum(), x)
    with torchfeat.fusion("on"):
        assert_close(torch.autograd.grad(sift(x).sum(), x)[0], expected)
    assert len(graphs) == 10
    assert None not in cache.loaded.values()


def test_a_failure_on_the_gpu_route_costs_one_line(gpu_route, caplog):
    gpu_route(lambda *_: 1 / 0)
    x = torch.rand(1, 1, 20, 20)
    with torchfeat.fusion("off"):
        expected = DenseSIFT(1, 2)(x)
    with torchfeat.fusion("on"):
        for _ in range(2):
            assert_close(DenseSIFT(1, 2)(x), expected)
    assert caplog.text.count("runs more slowly") == 1
