"""The contract that every public stage keeps. `docs/extending.md` words it."""

import copy
import json
import logging

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import torchfeat
from tests.cases import CASES, EXEMPTIONS
from torchfeat._runtime import splitting
from torchfeat.core.saving import describe

LOOSE = {"atol": 2e-5, "rtol": 1e-4}


def each_case(exempt=None, where=lambda stage: True):
    names = [name for name, case in CASES.items() if (name, exempt) not in EXEMPTIONS and where(case.build(True))]
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def learns(stage):
    return stage.learns


def projection(y):
    """Return a loss that, unlike a plain sum, is not constant on normalised outputs."""
    return (y * torch.linspace(-1, 2, y[0].numel(), device=y.device).cos().view(y.shape[1:])).sum()


def test_every_public_stage_has_a_case():
    public = {
        value for value in vars(torchfeat).values() if isinstance(value, type) and issubclass(value, torchfeat.Stage)
    }
    assert public - {type(part) for case in CASES.values() for part in case.build(False).modules()} == {torchfeat.Stage}
    assert {name for name, _ in EXEMPTIONS} <= CASES.keys()


@each_case()
def test_a_sample_does_not_depend_on_its_batch(case, device, monkeypatch):
    stage, x = case.fitted(device), case.inputs(5, device)
    whole = stage(x)
    assert_close(torch.cat([stage(sample[None]) for sample in x]), whole, **LOOSE)
    assert stage(x[:0]).shape == (0, *whole.shape[1:])
    assert_close(stage(x.movedim(1, -1).contiguous().movedim(-1, 1)), whole, **LOOSE)
    monkeypatch.setattr(splitting, "_FLOATS_PER_CORE", 100)
    monkeypatch.setattr(splitting, "_FLOATS_PER_GPU", 100)
    assert_close(stage(x), whole, **LOOSE)
    x[0] = torch.nan
    assert_close(stage(x)[1:], whole[1:], **LOOSE)


@each_case()
def test_follows_device_and_type(case, device):
    stage, x = case.fitted(), case.inputs()
    expected = stage(x)
    result = stage.to(device, torch.float64)(x.to(device, torch.float64))
    assert (result.device, result.dtype) == (device, torch.float64)
    assert_close(result.cpu().float(), expected, **LOOSE)


@each_case()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rounds_only_inputs_and_outputs(case, device, dtype):
    stage, x = case.fitted(device), case.inputs(5, device, dtype)
    expected, state = stage(x.float()), copy.deepcopy(stage.state_dict())
    with torch.autocast(device.type, dtype):
        assert_close(stage(x.float()), expected)
    assert_close(stage.to(dtype).state_dict(), state, check_dtype=False)
    assert_close(stage(x).float(), expected, atol=0.03, rtol=0.02)
    assert all(
        value.dtype != dtype for value in case.build(False).fit(*case.training(device, dtype)).state_dict().values()
    )


@each_case("integers")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16])
def test_integers_are_scaled_by_their_maximum(case, device, dtype):
    stage, top = case.fitted(device), torch.iinfo(dtype).max
    whole = (case.inputs(5, device) * top).round()
    assert_close(stage(whole.to(dtype)), stage(whole / top), **LOOSE)
    with pytest.raises(TypeError, match="uint8"):
        stage(whole.long())


@each_case("tracing")
def test_runs_on_fake_cuda_without_reading_back(case):
    stage, x = case.fitted(), case.inputs()
    shape = stage(x).shape
    with FakeTensorMode():
        for module in stage.modules():
            for name, value in module._buffers.items():
                module._buffers[name] = torch.empty(value.shape, dtype=value.dtype, device="cuda")
        result = stage(torch.empty(x.shape, device="cuda"))
    assert (result.device.type, result.shape) == ("cuda", shape)


@each_case("gradient")
def test_gradients_are_right_twice_over(case, device):
    stage, x = case.fitted(device, torch.float64), case.inputs(2, device, torch.float64).requires_grad_()
    options = {"fast_mode": True, "nondet_tol": 1e-10, "eps": 1e-8}
    assert torch.autograd.gradcheck(stage, x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(stage, x, **options)
    assert torch.autograd.grad(projection(stage(x)), x)[0].abs().max() > 1e-6


@each_case("gradient")
@pytest.mark.parametrize("level", ["zero", "grey", "faint"])
def test_is_finite_on_flat_input(case, device, level):
    x = case.inputs(2, device)
    x = {"zero": x * 0, "grey": x * 0 + 0.5, "faint": x * 1e-20}[level].requires_grad_()
    result = case.fitted(device)(x)
    assert result.isfinite().all()
    assert torch.autograd.grad(projection(result), x)[0].abs().max() < 1e8


@each_case("gradient", lambda stage: list(stage.parameters()))
def test_trainable_changes_nothing_but_the_gradients(case, device):
    fixed, free, x = case.fitted(device), case.build(True).to(device), case.inputs(5, device)
    optimizer = torch.optim.SGD(free.parameters(), lr=0.1)
    free.fit(*case.training(device))
    assert not list(fixed.parameters())
    assert_close(free.state_dict(), fixed.state_dict(), atol=0, rtol=0)
    assert_close(free(x), fixed(x))
    projection(free(x)).backward()
    optimizer.step()
    assert all(not value.equal(fixed.state_dict()[name]) for name, value in free.named_parameters())


@each_case()
def test_arguments_give_config_repr_and_clone(case):
    stage = case.fitted()
    clone = stage.clone()
    assert repr(clone) == repr(stage)
    assert json.dumps(describe(clone)) == json.dumps(describe(stage))
    assert clone.is_fitted != stage.learns
    assert_close(clone.fit(*case.training())(case.inputs()), stage(case.inputs()))


@each_case(where=learns)
@pytest.mark.parametrize("trainable", [False, True])
def test_a_fresh_instance_loads_a_fitted_state(case, device, trainable):
    source, fresh, x = case.fitted(device), case.build(trainable).to(device), case.inputs(5, device)
    with pytest.raises(torchfeat.NotFittedError, match="call fit"):
        fresh(x)
    held, expected = list(fresh.parameters()), source(x)
    fresh.load_state_dict(source.state_dict())
    assert_close(fresh(x), expected)
    assert all(before is after for before, after in zip(held, fresh.parameters(), strict=True))
    for value in fresh.state_dict().values():
        value.zero_()
    assert_close(source(x), expected)


@each_case()
def test_survives_a_model_file(case, device, tmp_path):
    stage, x = case.fitted(device), case.inputs(5, device)
    torchfeat.save(stage, tmp_path / "model.safetensors")
    loaded = torchfeat.load(tmp_path / "model.safetensors", device)
    assert repr(loaded) == repr(stage)
    assert_close(loaded.state_dict(), stage.state_dict(), atol=0, rtol=0)
    assert_close(loaded(x), stage(x))


@each_case()
def test_has_no_side_effects_and_repeats_its_fit(case, device, capsys, caplog):
    def global_state():
        flags = torch.is_grad_enabled(), torch.get_num_threads(), torch.get_float32_matmul_precision()
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), flags

    caplog.set_level(logging.INFO)
    (x, labels), before = case.training(device), global_state()
    first, second = (case.build(False).to(device).fit(x, labels) for _ in range(2))
    first(x)
    assert global_state() == before
    assert x.equal(case.training(device)[0])
    assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert capsys.readouterr() == ("", "")
    assert not caplog.records


@each_case(where=learns)
def test_a_stream_fits_as_one_tensor_does(case, device):
    (x, labels), queries = case.training(device, torch.float64), case.inputs(5, device, torch.float64)
    batches = list(zip(x.split([1, 0, 20, 9]), labels.split([1, 0, 20, 9]), strict=True))
    streamed = case.build(False).to(device).double()
    with torch.inference_mode():
        streamed.fit(batches)
    assert_close(streamed(queries.requires_grad_()), case.fitted(device, torch.float64)(queries), **LOOSE)


@each_case(where=learns)
@pytest.mark.parametrize("flaw", [torch.nan, torch.inf])
def test_bad_training_data_is_refused_and_the_old_state_stays(case, device, flaw):
    stage, (x, labels) = case.fitted(device), case.training(device)
    state = copy.deepcopy(stage.state_dict())
    x[17].view(-1)[3] = flaw
    with pytest.raises(ValueError, match="NaN or infinity"):
        stage.fit(list(zip(x.split(4), labels.split(4), strict=True)))
    with pytest.raises(ValueError, match="empty"):
        stage.fit(x[:0], labels[:0])
    assert_close(stage.state_dict(), state, atol=0, rtol=0)


@pytest.mark.slow
@each_case("tracing")
def test_compiles_without_graph_breaks(case, device):
    torch.compiler.reset()
    stage, x = case.fitted(device), case.inputs(3, device).requires_grad_()
    expected, result = stage(x), torch.compile(stage, backend="aot_eager", fullgraph=True)(x)
    assert_close(result, expected, **LOOSE)
    assert_close(torch.compile(stage, backend="eager", fullgraph=True)(x.detach()), expected, **LOOSE)
    if expected.requires_grad:  # This checks each hand-written adjoint against autograd.
        wanted, got = (torch.autograd.grad(projection(y), x)[0] for y in (expected, result))
        assert_close(got, wanted, atol=1e-4 * wanted.abs().max().item(), rtol=0)


@pytest.mark.slow
@each_case("tracing")
def test_exports_with_a_dynamic_batch(case, device):
    stage = case.fitted(device)
    program = torch.export.export(stage, (case.inputs(3, device),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert_close(program.module()(case.inputs(7, device)), stage(case.inputs(7, device)), **LOOSE)


@each_case()
def test_runs_with_deterministic_algorithms(case, device, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    expected = case.fitted(device)(case.inputs(5, device))
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(case.fitted(device)(case.inputs(5, device)), expected, **LOOSE)
    finally:
        torch.use_deterministic_algorithms(False)


@each_case()
def test_errors_say_what_came(case):
    stage = case.fitted()
    with pytest.raises(ValueError, match=r"expects .* got shape \(7,\); \w"):
        stage(torch.rand(7))
    with pytest.raises(TypeError, match=r"expects a torch\.Tensor, got ndarray; use"):
        stage(case.inputs().numpy())
