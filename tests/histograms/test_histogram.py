import contextlib
import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.kernels import with_kernels
from tests.memory import largest_tensor, saved_bytes
from torchfeat import Histogram
from torchfeat.histograms.places import locate

KERNELS = ["hard", "linear", "gaussian"]
PATHS = pytest.mark.parametrize("threads", [0, *(pytest.param(count, marks=pytest.mark.slow) for count in (1, 2))])

axes = st.lists(
    st.tuples(st.integers(1, 17), st.sampled_from([(0, 1), (-0.1, 0.7), (0.2, 0.6), (-3, 40)])), min_size=1, max_size=3
)


def on_path(threads):
    return with_kernels(threads) if threads else contextlib.nullcontext()


def counts(values, *arguments, **options):
    return Histogram(*arguments, normalize=False, **options)(torch.as_tensor(values)[None, None])[0]


@PATHS
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
@given(axes, st.booleans())
def test_hard_votes_are_numpys_also_on_the_edges(device, threads, dtype, axes, drop):
    bins, ranges = zip(*axes, strict=True)
    on_edges = torch.stack([torch.from_numpy(np.resize(np.linspace(*r, n + 1), 100)) for n, r in axes])
    x = torch.cat([on_edges, torch.rand(len(axes), 5000) * 1.4 - 0.2], 1)
    x = (x.clamp(0, 1) * 255).round().byte() if dtype == torch.uint8 else x.to(dtype)
    samples = (x / 255 if dtype == torch.uint8 else x).T.double().numpy()
    expected = np.histogramdd(samples if drop else samples.clip(*np.transpose(ranges)), bins, ranges)[0]
    stage = Histogram(bins, ranges, "hard", outside="drop" if drop else "nearest", normalize=False)
    with on_path(threads):
        assert stage(x[None].to(device))[0].tolist() == expected.ravel().tolist()


@PATHS
def test_hard_votes_are_opencvs_in_each_cell_under_a_mask(device, threads):
    images, masks = torch.randint(256, (3, 3, 10, 14), dtype=torch.uint8), torch.rand(3, 10, 14) > 0.3
    with on_path(threads):
        result = Histogram([8, 4, 2], kernel="hard", grid=(1, 2), normalize=False)(images.to(device), mask=masks)
    for image, mask, cells in zip(images, masks.byte(), result.view(3, 2, 8, 4, 2), strict=True):
        for part, inside, cell in zip(image.permute(1, 2, 0).chunk(2, 1), mask.chunk(2, 1), cells, strict=True):
            assert (
                cell.tolist()
                == cv2.calcHist([part.numpy()], [0, 1, 2], inside.numpy(), [8, 4, 2], [0, 256] * 3).tolist()
            )


@pytest.mark.slow
@given(st.integers(1, 30), st.integers(0, 3), st.floats(0, 1))
def test_the_search_kernel_takes_uneven_edges_and_any_value(count, repeats, disorder):
    edges = (torch.arange(count) + disorder * 3 * torch.rand(2, count)).sort().values
    edges = torch.cat([edges, edges[:, -1:].repeat(1, repeats)], 1)
    values = torch.cat([torch.rand(2, 99) * 40 - 3, edges, torch.tensor([[torch.inf, -torch.inf]] * 2)], 1)[None]
    expected = locate(values, edges)
    with with_kernels(2):
        assert locate(values, edges).equal(expected)
        assert locate(values * torch.nan, edges).max() <= edges.shape[1]


@pytest.mark.slow
@given(st.lists(st.integers(1, 6), min_size=2, max_size=2), st.booleans(), st.integers(1, 3))
def test_the_linear_kernel_equals_its_torch_form(bins, circular, count):
    stage = Histogram(bins, circular=[circular, False], group=2, grid=2, trainable=True)
    x, weights = torch.rand(count, 4, 50, 50) * 1.4 - 0.2, torch.rand(count, 50, 50)
    x[-1, 3, 0, :2], x[0, 0, -1, -1] = torch.tensor([torch.inf, -torch.inf]), torch.nan if count == 3 else 0
    with torch.no_grad():
        stage.centers += torch.randn_like(stage.centers) * 0.1
        expected = stage(x, weights)
        with with_kernels(2):
            result = stage(x, weights)
    assert result.isnan().any(1).tolist() == [count == 3, False, False][:count]
    assert_close(result[count // 3 :], expected[count // 3 :])


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
@given(axes, st.booleans(), st.floats(0.2, 1.2))
def test_soft_votes_equal_the_dense_formula(device, kernel, axes, circular, sigma):
    (bins, ranges), x = zip(*axes, strict=True), torch.rand(len(axes), 50, dtype=torch.float64) * 1.4 - 0.2
    weights = torch.rand(50, dtype=torch.float64)
    expected = weights[:, None]
    for values, (count, (low, high)) in zip(x, axes, strict=True):
        place = (values - low) / (high - low) * count - 0.5
        rim = 0.5 * (kernel == "gaussian")
        place = place % count if circular else place.clamp(-rim, count - 1 + rim)
        copies = torch.arange(-9, 10) if circular else torch.zeros(1)
        distances = place[:, None, None] - torch.arange(count)[:, None] - count * copies
        shares = ((1 - distances.abs()).relu() if kernel == "linear" else (-((distances / sigma) ** 2) / 2).exp()).sum(
            2
        )
        expected = (expected[:, :, None] * (shares / shares.sum(1, keepdim=True))[:, None]).flatten(1)
    stage = Histogram(bins, ranges, kernel, circular=circular, sigma=sigma)
    assert_close(stage(x[None].to(device), weights[None])[0].cpu(), expected.sum(0) / weights.sum(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kernel", KERNELS)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 5), st.sampled_from([1e-6, 0.5, 2]))
def test_mass_is_conserved(device, kernel, height, width, grid, sigma):
    x = torch.randn(2, 4, height, width, device=device) * 3
    x[0, 0, 0, 0], x[1, 3, -1, -1] = torch.inf, -torch.inf
    result = Histogram(5, kernel=kernel, group=2, grid=grid, sigma=sigma, normalize=False)(x)
    assert_close(result.view(2, grid * grid, 2, 25).sum((1, 3)), torch.full_like(x[:, :2, 0, 0], height * width))


@pytest.mark.parametrize("kernel", KERNELS)
def test_groups_are_histograms_of_their_own_channels(kernel):
    x, ranges = torch.rand(2, 4, 30), [(0, 1), (0.2, 0.8)]
    pairs = [Histogram([3, 5], ranges, kernel)(pair) for pair in x.split(2, 1)]
    assert_close(Histogram([3, 5], ranges, kernel, group=2)(x), torch.cat(pairs, 1))
    singles = [Histogram((3, 5)[c % 2], ranges[c % 2], kernel)(x[:, c : c + 1]) for c in range(4)]
    assert_close(Histogram([3, 5], ranges, kernel, group=1)(x), torch.cat(singles, 1))


def test_a_value_between_two_centres_has_both_slopes():
    def shares(x):
        return counts(x, 2, (-0.125, 0.375))

    assert shares(torch.tensor([0.125])).tolist() == [0.5, 0.5]
    for value in (0.125, 0.0, 0.25):
        assert torch.autograd.functional.jacobian(shares, torch.tensor([value])).flatten().tolist() == [-4, 4]


def test_angles_wrap():
    assert_close(counts([178.0], 9, (0, 180), circular=True)[[8, 0]], torch.tensor([0.6, 0.4]))
    assert counts([-1e-8, math.tau, 7.0, -1.0], 4, (0, math.tau), "hard", circular=True, outside="drop").sum() == 4
    assert counts([-10.0, 370.0, 360.0], 4, (0, 360), "hard", circular=True).tolist() == [2, 0, 0, 1]


def test_counts_do_not_stall(device):
    with torch.autocast(device.type, torch.bfloat16):
        assert counts(torch.full((4096,), 0.25, device=device).half(), 2).tolist() == [4096, 0]
    many = torch.zeros(2**24 + 100, dtype=torch.uint8, device=device)
    assert counts(many, 1, kernel="hard").item() == 16_777_316
    assert Histogram(256).bfloat16().centers.unique().numel() == 256


@pytest.mark.parametrize("kernel", KERNELS)
def test_masked_samples_may_be_anything(device, kernel):
    x, stage = torch.rand(3, 2, 20, device=device), Histogram(4, kernel=kernel)
    mask = torch.stack([torch.arange(20) < count for count in (12, 0, 20)])
    x[:, :, 12:] = torch.nan
    weights = torch.ones(3, 1, 20, device=device, requires_grad=True)
    result = stage(x.requires_grad_(), weights, mask)
    assert_close(result[0], stage(x[:1, :, :12])[0])
    assert not result[1].any()
    assert result[2].isnan().any()
    assert torch.autograd.grad(result[:2].square().sum(), weights)[0][:2].isfinite().all()
    with pytest.raises(ValueError, match=r"one value a position, as \(3, 20\)"):
        stage(x, mask=mask[:, :5])


@pytest.mark.parametrize("kernel", KERNELS)
def test_weights_have_a_gradient(kernel):
    x, weights = torch.rand(2, 2, 9).double(), torch.rand(2, 9).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda weights: Histogram(3, kernel=kernel)(x, weights), weights)


def test_memory_is_samples_plus_bins():
    x, stage = torch.rand(1, 2, 200_000, requires_grad=True), Histogram(256)
    assert largest_tensor(lambda: stage(x).square().sum().backward()) <= x.numel()
    assert saved_bytes(lambda: stage(x)) < 1.1 * x.nbytes


def test_ranges_are_fitted_where_they_are_not_given():
    ramp = torch.linspace(-50, 50, 1001)
    x = torch.stack([ramp, ramp * 0 + 3, (ramp > 49.9).float(), ramp])[None]
    stage = Histogram(4, [None, None, None, (0, 7)], group=1, coverage=0.9).fit(x)
    assert_close(stage.limits, torch.tensor([[-45, 45], [1.5, 4.5], [0, 1], [0, 7]]), atol=0.11, rtol=0)
    assert_close(stage(x), Histogram(4, stage.limits.tolist(), group=1)(x))


def test_trained_bins_move_to_the_data_and_load_into_a_fixed_histogram():
    x, stage = torch.rand(1, 1, 2000) ** 2, Histogram(4, kernel="gaussian", trainable=True)
    optimizer, before = torch.optim.Adam(stage.parameters(), 0.01), stage(x).std()
    for _ in range(60):
        optimizer.zero_grad()
        stage(x).var().backward()
        optimizer.step()
    assert stage(x).std() < before / 5
    fixed = Histogram(4, kernel="gaussian")
    fixed.load_state_dict(stage.state_dict())
    assert_close(fixed(x), stage(x))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bins": [64] * 6}, "68,719,476,736 numbers .* group=1"),
        ({"bins": 64, "group": 6}, "68,719,476,736"),
        ({"bins": 256, "group": 3, "grid": 2}, "67,108,864"),
        ({"bins": 8, "group": 6, "kernel": "gaussian"}, "46,656 bins"),
        ({"bins": [4, 4], "range": [(0, 1)] * 3}, "same channels"),
        ({"range": (1, 1)}, "low below high"),
        ({"range": 3}, "pair"),
        ({"range": (1e6, 1e6 + 1)}, "cannot tell apart"),
        ({"range": None, "circular": True}, "period"),
        ({"kernel": "hard", "trainable": True}, "no gradient"),
    ],
)
def test_bad_arguments_are_refused_in_the_constructor(arguments, message):
    with pytest.raises(ValueError, match=message):
        Histogram(**arguments)


def test_opencvs_range_for_bytes_is_not_taken_silently():
    pixels, stage = torch.arange(256, dtype=torch.uint8)[None, None], Histogram(4, np.array([0, 256]), "hard")
    assert stage(pixels.float()).tolist() == [[0.25] * 4]
    with pytest.raises(ValueError, match="count as 0 to 1"):
        stage(pixels)


def test_channels_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match="group=1"):
        Histogram(16)(torch.rand(1, 48, 9))
    with pytest.raises(ValueError, match="expects 2 channels, got 4"):
        Histogram([4, 4])(torch.rand(1, 4, 9))
    with pytest.raises(ValueError, match="multiple of 2 channels, got 3"):
        Histogram(group=2)(torch.rand(1, 3, 9))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("options", [{"circular": [True, False], "grid": 2}, {"group": 1}])
def test_the_kernels_gradients_are_torchs(threads, options):
    stage, weights = Histogram([4, 1 + len(options)], **options), torch.rand(2, 40, 60, dtype=torch.float64)
    x = torch.randint(-2, 19, (2, 2, 40, 60)).double() / 16  # Many lie on a centre, and some outside the range.
    x[1] += torch.rand(2, 40, 60) / 16

    def gradients():
        loss = stage(x.requires_grad_(), weights).square().sum()
        (first,) = torch.autograd.grad(loss, x, create_graph=True)
        return *torch.autograd.grad(loss, x, retain_graph=True), *torch.autograd.grad(first.square().sum(), x)

    with with_kernels(threads):
        result = gradients()
    torch.testing.assert_close(result, gradients(), atol=1e-14, rtol=1e-7)
