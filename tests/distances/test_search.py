"""Each form of the Euclidean search gives the ranking by differences in float64, on data that defeats a product."""

import contextlib
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchfeat as tf
from tests.kernels import with_kernels
from torchfeat._runtime.tracing import tracing
from torchfeat.functional import nearest

FORMS = {"definition": tracing, "torch": contextlib.nullcontext, "kernel": lambda: with_kernels(3)}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)

KINDS = {
    "normal": lambda x: x,
    "far groups": lambda x: x + 1e4 * (torch.arange(len(x)) % 2)[:, None] * (torch.arange(x.shape[1]) == 0),
    "far from zero": lambda x: x + 1e3,
    "tiny": lambda x: x * 1e-12,
    "spiky": lambda x: (3 * x).exp(),
    "few values": lambda x: x.round(),
}


def check(queries, references, k, found):
    distances = torch.cdist(queries.double(), references.double(), compute_mode="donot_use_mm_for_euclid_dist")
    torch.testing.assert_close(distances.gather(1, found), distances.topk(k, largest=False).values, rtol=1e-6, atol=0)
    assert found.sort(1).values.diff(dim=1).all()


@each_form
@pytest.mark.parametrize("kind", KINDS)
@given(
    st.integers(1, 90), st.sampled_from([1, 3, 37, 200, 1100]), st.sampled_from([1, 2, 7, 64, 130]), st.integers(1, 20)
)
def test_finds_the_nearest(form, kind, count, size, features, k):
    queries, references = (KINDS[kind](torch.randn(rows, features)) for rows in (count, size))
    with form():
        found = nearest(queries, references, min(k, size))
    check(queries, references, min(k, size), found)


@each_form
def test_finds_the_nearest_among_several_blocks(form):
    queries, references = (KINDS["far groups"](torch.randn(rows, 12)) for rows in (40, 17_000))
    with form():
        check(queries, references, 3, nearest(queries, references, 3))


@each_form
def test_training_vectors_in_far_groups_are_their_own_nearest(form, device):
    x, labels = KINDS["far groups"](torch.randn(1000, 16)).to(device), torch.arange(1000, device=device)
    model = tf.NearestNeighbors().fit(x, labels)
    with form():
        assert model.predict(x).equal(labels)
        assert model(x).argmax(1).equal(labels)
        assert torch.cat([model.predict(row[None]) for row in x[:50]]).equal(labels[:50])


@each_form
@pytest.mark.parametrize("measure", ["euclidean", "cosine"])
@pytest.mark.parametrize(("features", "words"), [(2, 37), (8, 200), (128, 5)])
@pytest.mark.parametrize("noise", [0, 1e-4])
def test_of_equal_centres_the_first_wins_in_any_batch(form, device, measure, features, words, noise):
    centers = torch.randn(words, features, device=device)
    centers[-1] = centers[0]
    codebook = tf.KMeans.from_centers(centers, measure=measure)
    queries = centers[0] + noise * torch.randn(100, features, device=device)
    with form():
        assert not codebook.predict(queries).any()
        assert not torch.cat([codebook.predict(row[None]) for row in queries[:10]]).any()


@each_form
def test_zero_vectors_are_at_right_angles_to_all(form):
    references = torch.tensor([[-1.0, 0], [0, 0], [1, 3]])
    with form():
        assert nearest(torch.tensor([[1.0, 0], [0, 0]]), references, 3, "cosine").tolist() == [[2, 1, 0], [0, 1, 2]]


@each_form
def test_a_query_that_is_not_finite_harms_no_other(form):
    queries, references = torch.randn(30, 20), torch.randn(50, 20)
    queries[0, 3], queries[1, 5] = torch.nan, torch.inf
    with form():
        found = nearest(queries, references, 2)
    assert 0 <= found.min() <= found.max() < 50
    check(queries[2:], references, 2, found[2:])


@pytest.mark.slow
@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="it pretends to be an older x86 processor")
def test_the_kernel_is_exact_without_8_bit_products():
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "kernel and not without"]
    assert subprocess.run(command, env=os.environ | older).returncode == 0


@pytest.mark.parametrize("size", [20, 70, 1050])
@pytest.mark.parametrize("kind", ["far groups", "spiky"])
def test_the_kernel_goes_on_in_floats_where_bytes_are_too_coarse(size, kind):
    queries, references = (KINDS[kind](torch.randn(rows, 16)) for rows in (600, size))
    with with_kernels(1):
        check(queries, references, 1, nearest(queries, references))
