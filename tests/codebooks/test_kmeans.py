import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import cluster, datasets
from torch.testing import assert_close

from torchfeat import KMeans
from torchfeat.codebooks.seeding import draw


def error(kmeans, x):
    return (x - kmeans.centers[kmeans.predict(x)]).square().sum(1).mean().item()


def column(device, *values):
    return torch.tensor(values, dtype=torch.float32, device=device)[:, None]


@given(st.integers(1, 6), st.integers(1, 12), st.booleans())
def test_lloyd_takes_the_steps_of_scikit_learn(device, steps, features, weighted):
    x, weights = torch.randn(300, features, dtype=torch.float64), torch.rand(300).double() + 0.1 if weighted else None
    theirs = cluster.KMeans(5, init=x[:5].numpy(), max_iter=steps, tol=0).fit(x, sample_weight=weights)
    ours = KMeans(5, algorithm="lloyd", init=x[:5], max_iter=steps, tol=0, batch_size=64)
    assert_close(ours.fit(x.to(device), sample_weight=weights).centers.cpu(), torch.from_numpy(theirs.cluster_centers_))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_mini_batches_reach_the_error_of_scikit_learn(device, init):
    x = torch.randn(20_000, 16)
    theirs = cluster.KMeans(50, n_init=1, random_state=0).fit(x).inertia_ / len(x)
    assert error(KMeans(50, init=init, max_iter=10, batch_size=1024).fit(x.to(device)), x.to(device)) < 1.01 * theirs


@pytest.mark.parametrize("seed", range(3))
def test_seeding_finds_each_of_many_separate_blobs(device, seed):
    x = torch.from_numpy(datasets.make_blobs(5000, 20, centers=100, cluster_std=0.1, random_state=seed)[0]).to(device)
    assert error(KMeans(100, seed=seed).fit(x), x) < 20 * 0.1**2


def test_class_sorted_data_does_not_bias_the_sample(device):
    batches = [torch.randn(1000, 2, device=device) + 100 * index for index in range(8)]
    centers = KMeans(8, max_samples=200).fit(batches).centers
    assert_close(centers[:, 0].sort().values, 100 * torch.arange(8.0, device=device), atol=1, rtol=0)


def test_weights_count_in_a_sample_too(device):
    x, weights = column(device, 0, 1, 7).repeat(2000, 1), torch.tensor([1.0, 3, 0]).repeat(2000)
    assert_close(KMeans(1).fit(x, sample_weight=weights).centers, column(device, 0.75))
    assert_close(
        KMeans(1, max_samples=3000).fit(x, sample_weight=weights).centers, column(device, 0.75), atol=0.03, rtol=0
    )


def test_cosine_ignores_length(device):
    x = torch.randn(500, 4, device=device)
    plain, scaled = (
        KMeans(6, measure="cosine").fit(each) for each in (x, x * 2.0 ** torch.randint_like(x[:, :1], -9, 9))
    )
    assert_close(plain.centers, scaled.centers)
    assert_close(plain(x), 1 - torch.cosine_similarity(x[:, None], plain.centers, 2))
    assert_close(plain.centers.norm(dim=1), x.new_ones(6))


@pytest.mark.parametrize("options", [{}, {"init": "random"}, {"algorithm": "lloyd", "init": torch.full((3, 1), 50.0)}])
@pytest.mark.parametrize("points", [(0, 0, 0, 1), (4, 4, 4, 4), (0, 0, 0, 0, 0, 1, 2), (10_000, 10_001, 10_002)])
def test_empty_clusters_are_revived_until_no_error_is_left(device, options, points):
    kmeans = KMeans(3, **options).fit(column(device, *points))
    assert kmeans.centers.isfinite().all()
    assert error(kmeans, column(device, *points)) < 1e-12


def test_partial_fit_leaves_an_unseen_centre_and_keeps_running_means(device):
    kmeans = KMeans(2, init=column(device, 10, 20)).partial_fit(column(device, 9, 11))
    assert_close(kmeans.centers, column(device, 10, 20))
    assert_close(kmeans.partial_fit(column(device, 13, 22), sample_weight=[2, 1]).centers, column(device, 11.5, 22))


def test_partial_fit_follows_a_stream(device):
    x = torch.randn(20_000, 8, device=device)
    streamed, theirs = KMeans(16), cluster.MiniBatchKMeans(16, random_state=0)
    for batch in x.split(500):
        streamed.partial_fit(batch)
        theirs.partial_fit(batch.cpu())
    assert streamed.counts.sum() == len(x)
    assert error(streamed, x) < 1.01 * -theirs.score(x.cpu()) / len(x)


def test_counts_do_not_stall(device):
    kmeans = KMeans(1).fit(column(device, 0), sample_weight=[2**24]).float()
    for _ in range(100):
        kmeans.partial_fit(column(device, 0))
    assert kmeans.counts.item() == 16_777_316


def test_drawing_works_past_the_limit_of_multinomial(device):
    weights, generator = torch.zeros(2**24 + 1, device=device), torch.Generator(device).manual_seed(0)
    assert draw(weights, 3, generator).lt(len(weights)).all()
    weights[-1] = 1e-30
    assert draw(weights, 3, generator).eq(2**24).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KMeans(10**9), "from 1 to 1,048,576"),
        (lambda: KMeans(5).fit(torch.rand(4, 2)), "as its 5 words, got 4"),
        (lambda: KMeans.from_centers([[torch.nan]]), "NaN or infinity"),
        (lambda: KMeans(2, init=torch.rand(3, 2)), "2 finite centres"),
        (lambda: KMeans(2).fit(torch.rand(4, 2), sample_weight=torch.zeros(4)), "not all zero"),
        (lambda: KMeans(2).fit(torch.rand(4, 2), sample_weight=torch.ones(3)), r"shape \(4,\)"),
        (lambda: KMeans(2).load_state_dict(KMeans.from_centers(torch.eye(3)).state_dict()), "3 words"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        call()
