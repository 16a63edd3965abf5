"""The Triton kernel: interpreted and compiled on any machine, and run where there is a GPU."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import torchfeat
from torchfeat.functional import nearest, pairwise

triton = pytest.importorskip("triton")

SIZES = [(1, 1, 1, 1), (130, 200, 70, 1), (5, 65, 33, 5), (7, 16, 9, 16), (3, 3, 40, 3)]


def check_against_torch(device):
    from torchfeat.distances.search_triton import smallest

    generator = torch.Generator().manual_seed(0)
    for count, words, features, k in SIZES:
        shapes = (count + 1, features), (words, features), (words,)
        queries, weight, bias = (
            torch.randint(-3, 4, shape, generator=generator).float().to(device) for shape in shapes
        )
        queries[-1] = torch.nan
        found, scores = smallest(queries, weight, bias, k), (queries @ weight.T + bias)[:-1]
        assert scores.gather(1, found[:-1]).equal(scores.topk(k, largest=False).values)
        assert found.sort(1).values.diff(dim=1).all()
        assert 0 <= found.min() <= found.max() < words


@pytest.mark.slow
def test_the_interpreter_finds_what_topk_does():
    code = "from tests.distances.test_triton import check_against_torch; check_against_torch('cpu')"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "k", "precision"), [(80, 1, "tf32x3"), (90, 1, "tf32"), (90, 5, "tf32x3"), (80, 5, "tf32")]
)
def test_compiles_to_tensor_core_code_that_fits(architecture, k, precision):
    from triton.backends.compiler import GPUTarget

    from torchfeat.distances import search_triton as module

    constants = {"K": k, "SLOTS": triton.next_power_of_2(k), "PRECISION": precision}
    constants |= {name: getattr(module, name) for name in ("ROWS", "WORDS", "FEATURES")}
    types = ["*fp32"] * 3 + ["*i64"] + ["i32"] * 3 + ["constexpr"] * len(constants)
    signature = dict(zip(module.smallest_of_product.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(module.smallest_of_product, signature, constants)
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": 8})
    assert "mma" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= 99 << 10  # The least that any GPU since Ampere gives a block.


@pytest.mark.cuda
@pytest.mark.parametrize("measure", ["euclidean", "cosine"])
def test_search_on_a_gpu_finds_the_nearest(measure):
    check_against_torch("cuda")
    a, b = torch.rand(5000, 128, device="cuda") + 100, torch.rand(1000, 128, device="cuda") + 100
    with torchfeat.fusion("on"):
        found = nearest(a, b, 5, measure)
    distances = pairwise(a.double(), b.double(), measure)
    assert_close(distances.gather(1, found), distances.topk(5, largest=False).values, atol=1e-6, rtol=1e-3)
