"""The vocabulary tree and hashing."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.kernels import with_kernels
from torchfeat import LLC, VLAD, BagOfWords, HardAssignment, HashedCodebook, KMeans, SoftAssignment, VocabularyTree
from torchfeat.codebooks.groups import distances_in_groups
from torchfeat.functional import nearest

measures = st.sampled_from(["euclidean", "cosine"])


def near_a_subspace(count, device):
    mixing = torch.randn(6, 16, generator=torch.Generator().manual_seed(0))
    return (torch.randn(count, 6) @ mixing + 0.1 * torch.randn(count, 16)).to(device)


def error(rows, centers, words):
    return (rows - centers[words.flatten()]).square().sum(1).mean().item()


@given(st.integers(2, 4), st.integers(2, 3), st.integers(1, 4), measures)
def test_a_search_as_wide_as_the_tree_is_exact(device, branching, depth, k, measure):
    tree = VocabularyTree(branching, depth, branching ** (depth - 1), measure=measure, max_iter=3)
    rows = tree.fit(torch.randn(1500, 4, device=device).double()).centers.new_empty(20, 4).normal_()
    filled = tree.counts[-tree.n_clusters :].nonzero()[:, 0]
    assert_close(tree.nearest(rows, k), filled[nearest(rows, tree.centers[filled], k, measure)])


def test_width_one_is_the_greedy_descent(device):
    rows = torch.randn(2000, 4, device=device)
    tree, node = VocabularyTree(3, 3, 1).fit(rows), 0
    for level in (*tree.nodes.split([3, 9]), tree.centers):
        children = 3 * node + torch.arange(3, device=device).expand(50, -1)
        node = children.gather(1, (level[children] - rows[:50, None]).norm(dim=2).argmin(1, keepdim=True))
    assert_close(tree.predict(rows[:50]), node[:, 0])


def test_a_tree_quantises_nearly_as_well_as_flat_kmeans(device):
    training, rows = near_a_subspace(6000, device), near_a_subspace(1000, device)
    tree, flat = VocabularyTree(6, 3).fit(training), KMeans(216, max_iter=10).fit(training)
    found = error(rows, tree.centers, tree.predict(rows))
    assert found < 1.02 * error(rows, tree.centers, nearest(rows, tree.centers))
    assert found < 1.15 * error(rows, flat.centers, flat.predict(rows))
    assert tree.counts[-216:].sum() == 6000


def test_empty_nodes_are_taken_last(device):
    rows = torch.tensor([[0.0]] * 30 + [[1.0], [5.0]], device=device)
    tree = VocabularyTree(3, 3).fit(rows)
    words = tree.nearest(rows, 9)
    assert_close(tree.centers[words[:, 0]], rows)
    assert tree.counts[-27:][words[:, :3]].all()
    assert words.sort().values.diff().all()


@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 6), measures)
def test_hashing_with_buckets_that_hold_all_words_is_exact(device, count, tables, k, measure):
    words = KMeans.from_centers(torch.randn(count, 5, device=device).double(), measure=measure)
    rows, k = torch.randn(20, 5, device=device).double(), min(k, count)
    assert_close(HashedCodebook(words, tables, 40).nearest(rows, k), words.nearest(rows, k))


def test_more_tables_find_nearer_words(device):
    words, rows = KMeans.from_centers(near_a_subspace(2000, device) + 100), near_a_subspace(500, device) + 100
    one, eight = (error(rows, words.centers, HashedCodebook(words, tables).predict(rows)) for tables in (1, 8))
    assert eight < min(one, 1.03 * error(rows, words.centers, words.predict(rows)))
    assert HashedCodebook(words).nearest(rows, 5).sort().values.diff().all()


def test_rehashing_follows_moved_words(device):
    hashed = HashedCodebook(KMeans.from_centers(near_a_subspace(500, device), trainable=True), bucket_size=8)
    hashed.centers.data.neg_()
    assert hashed.rehash().predict(hashed.centers).equal(torch.arange(500, device=device))


@pytest.mark.parametrize("encoder", [HardAssignment, SoftAssignment, LLC, VLAD])
@pytest.mark.parametrize("build", [lambda: VocabularyTree(3, 2, 3), lambda: HashedCodebook(9)], ids=["tree", "hashed"])
def test_they_stand_in_for_kmeans(device, encoder, build):
    x = torch.rand(2, 6, 100, device=device)
    bag = BagOfWords(encoder(build())).fit(x)
    assert_close(bag(x), BagOfWords(encoder(KMeans.from_centers(bag.encoder.codebook.centers)))(x))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
@given(st.integers(0, 30), st.integers(1, 40), st.integers(1, 9), st.integers(1, 3))
def test_the_kernel_matches_torch(threads, count, dimension, length, each):
    arguments = torch.randn(count, dimension), torch.randn(11, dimension), torch.randint(-1, 11, (5, length))
    groups = torch.randint(5, (count, each))
    with with_kernels(threads):
        result = distances_in_groups(*arguments, groups)
    assert_close(result, distances_in_groups(*arguments, groups))


@pytest.mark.slow
def test_the_fast_exact_search_is_right_among_many_words():
    words = torch.randn(20_000, 12)
    with with_kernels(1):
        assert nearest(words[::200], words)[:, 0].equal(torch.arange(0, 20_000, 200))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VocabularyTree(10, 7), "at most 1,048,576 words"),
        (lambda: VocabularyTree(4, 2).fit(torch.rand(9, 2)), "its 16 words, got 9"),
        (lambda: HashedCodebook("kmeans"), r"such as KMeans\(4096\)"),
        (lambda: HashedCodebook(4096, 256, 4096, bits=16), "fewer tables or bits"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
