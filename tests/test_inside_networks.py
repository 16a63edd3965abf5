"""Every stage, the way a larger network meets it."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tests.memory import largest_tensor
from tests.test_contract import LOOSE, each_case, projection
from torchfeat import PCA, BagOfWords, HOGCells, KMeans, Pipeline, SoftAssignment, SpatialPyramid
from torchfeat._runtime import splitting


@each_case("vmap")
def test_vmap_gives_each_samples_value_and_gradient(case, device):
    stage, x = case.fitted(device), case.inputs(3, device).requires_grad_()

    def of_sample(sample):
        result = stage(sample[None])
        return projection(result), result[0]

    gradients, values = torch.func.vmap(torch.func.grad(of_sample, has_aux=True))(x.detach())
    expected = stage(x)
    assert_close(values, expected, **LOOSE)
    if expected.requires_grad:
        (wanted,) = torch.autograd.grad(projection(expected), x)
        assert_close(gradients, wanted, atol=1e-4 * wanted.abs().max().item(), rtol=0)


@each_case("gradient")
def test_checkpointing_autocast_and_channels_last_keep_the_gradients(case, device):
    stage, x = case.fitted(device, trainable=True), case.inputs(3, device).requires_grad_()
    inputs = [x, *(each for each in stage.parameters() if each.requires_grad)]
    expected = torch.autograd.grad(projection(stage(x)), inputs)
    stage.to(memory_format=torch.channels_last)
    with torch.autocast(device.type, torch.bfloat16):
        result = checkpoint(stage, x.movedim(1, -1).contiguous().movedim(-1, 1), use_reentrant=False)
    for got, wanted in zip(torch.autograd.grad(projection(result), inputs), expected, strict=True):
        assert_close(got, wanted, atol=1e-4 * wanted.abs().max().item(), rtol=0)


@each_case(where=lambda stage: not isinstance(stage, Pipeline))
def test_a_large_batch_needs_little_more_than_its_input_and_output(case, device, monkeypatch):
    stage, x, chunk = case.fitted(device), case.inputs(100, device), 3000
    monkeypatch.setattr(splitting, "_FLOATS_PER_CORE", chunk)
    monkeypatch.setattr(splitting, "_FLOATS_PER_GPU", chunk)
    with torch.no_grad():
        assert largest_tensor(lambda: stage(x)) <= 4 * max(x.numel(), stage(x).numel())


@pytest.mark.cuda
@each_case("tracing")
@torch.no_grad()
def test_forward_can_be_captured_in_a_cuda_graph(case):
    stage, x, graph = case.fitted("cuda"), case.inputs(3, "cuda"), torch.cuda.CUDAGraph()
    stage(x)  # Builds the tables that the stage keeps on the device.
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = stage(x)
    x.copy_(case.inputs(3, "cuda", seed=5))
    graph.replay()
    assert_close(result, stage(x), **LOOSE)


@pytest.mark.slow
def test_a_whole_network_goes_through_the_real_compiler(device):
    words = BagOfWords(SoftAssignment(KMeans(6, trainable=True), 3), SpatialPyramid((1, 2)))
    network = Pipeline(nn.Conv2d(3, 1, 3), HOGCells(4, bins=4), PCA(3, trainable=True), words, nn.Linear(30, 2))
    images = torch.rand(8, 3, 18, 18, device=device)
    network.to(device).fit(images)
    compiled = torch.compile(network, fullgraph=True)
    got, wanted = (
        torch.autograd.grad(each(images).square().sum(), [*network.parameters()]) for each in (compiled, network)
    )
    assert_close(got, wanted, atol=1e-5, rtol=1e-3)
