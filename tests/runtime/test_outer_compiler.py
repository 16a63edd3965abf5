"""Under an outer `torch.compile`, an operation on a CPU is one custom operator that runs as it does outside."""

import pytest
import torch
from torch.testing import assert_close

import torchfeat as tf
from tests.kernels import with_kernels
from tests.test_contract import LOOSE, each_case, projection

pytestmark = pytest.mark.slow


@each_case("tracing")
def test_values_and_gradients_agree_without_a_graph_break(case):
    torch.compiler.reset()
    stage = case.fitted(trainable=True)
    compiled = torch.compile(stage, backend="aot_eager", fullgraph=True)
    with with_kernels(1):
        with torch.no_grad():
            for x in (case.inputs(3), case.inputs(4)):  # The second call makes the batch size symbolic.
                assert_close(compiled(x), stage(x), **LOOSE)
        inputs = [x.requires_grad_(), *(parameter for parameter in stage.parameters() if parameter.requires_grad)]
        if (expected := stage(x)).requires_grad:
            wanted, got = (
                torch.autograd.grad(projection(y), inputs, allow_unused=True) for y in (expected, compiled(x))
            )
            for a, b in zip(got, wanted, strict=True):
                assert b is None or (a - b).abs().max() <= 1e-4 * b.abs().max()


def test_kernels_are_kept_and_export_sees_the_definition():
    graphs, x = [], torch.rand(2, 3, 8, 8)
    with with_kernels(1):
        for sigma in (1.0, 2.0, 3.0):  # From the second, the compiler would like to make the taps symbolic.
            stage = tf.Pipeline(tf.GaussianDerivatives(sigma=sigma), tf.Histogram(4, (-0.1, 0.1)))
            compiled = torch.compile(stage, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
            assert_close(compiled(x), stage(x))
        exported = [torch.export.export(stage, (x,), strict=strict) for strict in (False, True)]
    assert all("torchfeat.forward" in graph.code and "scatter" not in graph.code for graph in graphs)
    assert not any("torchfeat" in str(node.target) for program in exported for node in program.graph.nodes)
