"""What `"auto"` promises. A stand-in compiler records what it is asked for; `test_compiled.py` runs the real one."""

import collections

import pytest
import torch
from torch.testing import assert_close

import torchfeat
from torchfeat import PCA, DenseSIFT, Pipeline
from torchfeat.core.fusion import cpu, function, gpu, policy


@pytest.fixture
def fresh(monkeypatch):
    monkeypatch.setattr(policy, "_work", collections.defaultdict(float))
    for name, empty in (("_kernels", {}), ("_static", {}), ("_reported", set())):
        monkeypatch.setattr(function, name, empty)
    with torchfeat.fusion("auto"):
        yield


@pytest.fixture
def compiled(fresh, monkeypatch):
    variants = []

    def stand_in(variant):
        variants.append(variant)
        return lambda tensors: variant.plain()(*tensors)

    monkeypatch.setattr(cpu, "kernel", stand_in)
    return variants


@pytest.fixture
def impatient(monkeypatch):
    """Lower the threshold to that of 20 small calls, or of about 8 images of 256 x 256."""
    monkeypatch.setattr(policy, "WORTH_COMPILING", 0.01)


def test_a_small_call_does_not_compile(compiled):
    DenseSIFT()(torch.rand(32, 1, 256, 256))
    assert not compiled


def test_a_loop_compiles_after_a_fixed_number_of_calls(compiled, impatient):
    counts = [(DenseSIFT()(torch.rand(1, 1, 16, 16)), len(compiled))[1] for _ in range(25)]
    assert counts == [0] * 19 + [1] * 6


def test_a_large_batch_compiles_from_its_first_chunk(compiled, impatient, monkeypatch):
    monkeypatch.setattr(function, "recomputed", None)
    DenseSIFT()(torch.rand(16, 1, 256, 256))
    assert len(compiled) == 1


def test_a_fit_chooses_from_its_own_size(compiled, impatient):
    model = Pipeline(DenseSIFT(), PCA(2))
    for _ in range(30):
        model.fit(torch.rand(2, 1, 24, 24))
    assert not compiled
    model.fit([torch.rand(1, 1, 24, 24)] * 25)
    assert len(compiled) == 1


def test_many_sizes_share_one_variant_and_a_few_that_repeat_get_their_own(compiled, monkeypatch):
    with torchfeat.fusion("on"):
        for size in range(13, 60):
            DenseSIFT()(torch.rand(size % 3 + 1, 1, size, 70 - size + 13))
        assert len(compiled) == 1
        monkeypatch.setattr(policy, "WORTH_SPECIALIZING", 0)
        for size in range(13, 30):
            DenseSIFT()(torch.rand(1, 1, size, size))
    assert len(compiled) == 5


def test_sizes_that_the_code_does_not_cover_get_their_own_or_one_line(fresh, monkeypatch, caplog):
    def only_single_images(variant):
        return lambda tensors: variant.plain()(*tensors) if variant.shapes[0][0] == 1 else None

    monkeypatch.setattr(cpu, "kernel", only_single_images)
    with torchfeat.fusion("on"):
        DenseSIFT()(torch.rand(1, 1, 30, 30))
        assert not caplog.records
        for _ in range(2):
            assert DenseSIFT()(torch.rand(2, 1, 30, 30)).shape == (2, 128, 3, 3)
    assert caplog.text.count("runs uncompiled") == 1


def test_backward_is_compiled_unless_it_builds_a_graph(compiled):
    x = torch.rand(1, 1, 16, 16, dtype=torch.float64, requires_grad=True)
    with torchfeat.fusion("on"):
        assert torch.autograd.gradgradcheck(DenseSIFT(), x, fast_mode=True, eps=1e-8)
        assert torch.autograd.gradcheck(DenseSIFT(), x, fast_mode=True, eps=1e-8)
    assert [variant.differentiate for variant in compiled] == [(), (0,)]


def test_transforms_get_the_plain_function(compiled):
    sift, x = DenseSIFT(), torch.rand(3, 1, 1, 16, 16)
    with torchfeat.fusion("on"):
        mapped = torch.func.vmap(sift)(x)
    assert not compiled
    assert_close(mapped[:, 0], sift(x[:, 0]))


def test_without_a_compiler_all_runs_after_one_line(fresh, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCHFEAT_CACHE", str(tmp_path))
    x = torch.rand(2, 1, 30, 30)
    expected = DenseSIFT()(x)
    with torchfeat.fusion("on"):
        assert_close(DenseSIFT()(x), expected)
        DenseSIFT(3)(x)
        torchfeat.functional.pairwise(x[0, 0], x[1, 0], "l1")
    assert [record.getMessage().count("no C++ compiler") for record in caplog.records] == [1]


@pytest.mark.slow
def test_the_gpu_route_traces_once_for_all_sizes_and_has_no_shared_limit(fresh, monkeypatch, caplog):
    graphs, compile_ = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, options, **rest: compile_(f, backend=backend, **rest))
    monkeypatch.setattr(cpu, "kernel", gpu.kernel)
    for damping in range(9):
        sift = DenseSIFT(1, 2, damping=damping)
        for shape in [(3, 1, 21, 34), (2, 1, 50, 19), (1, 1, 25, 25)][: 1 if damping else 3]:
            x = torch.rand(shape)
            with torchfeat.fusion("off"):
                expected = sift(x)
            with torchfeat.fusion("on"):
                assert_close(sift(x), expected)
    assert len(graphs) == 9
    (expected,) = torch.autograd.grad(sift(x.requires_grad_()).sum(), x)
    with torchfeat.fusion("on"):
        assert_close(torch.autograd.grad(sift(x).sum(), x)[0], expected)
    assert len(graphs) == 10
    assert not [record for record in caplog.records if record.name == "torchfeat"]


def test_a_failure_on_the_gpu_route_runs_uncompiled_after_one_line(fresh, monkeypatch, caplog):
    compile_, a = torch.compile, torch.rand(3, 5)
    monkeypatch.setattr(torch, "compile", lambda f, options, **rest: compile_(f, backend=lambda *_: 1 / 0, **rest))
    monkeypatch.setattr(cpu, "kernel", gpu.kernel)
    with torchfeat.fusion("on"):
        for _ in range(2):
            assert_close(torchfeat.functional.pairwise(a, a, "l1"), torch.cdist(a, a, 1))
    assert caplog.text.count("runs uncompiled") == 1


def test_modes_are_checked_and_restored():
    with pytest.raises(ValueError, match="'auto', 'on', 'off'"):
        torchfeat.fusion("yes")
    with torchfeat.fusion("on"):
        assert policy.should_compile("any", 0)
    assert not policy.should_compile("any", 1e9)
