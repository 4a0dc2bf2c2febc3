"""The prior over time, against a Kalman smoother, and as users meet it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import double, quick, rms
from scipy import stats

from pyro_qep import QEPLVMGuide, QEPLVMModel, plots
from pyro_qep.inference.rows import predict
from pyro_qep.inference.rows.sequences import SequenceEmbedder
from pyro_qep.parts import Rows, TimeLatents


def matern(gap, scale, kept):
    u = np.sqrt(3) * np.abs(gap) / scale
    return kept * (1 + u) * np.exp(-u)


def kalman(time, scales, kept, loading, noise, Y):
    """Smoothed means and covariances, and the log evidence, with the state (x_t, x_(t-1))."""
    size, eye = len(scales), np.eye(len(scales))
    mean, cov, steps, evidence = np.zeros(2 * size), np.eye(2 * size), [], 0
    for t, y in enumerate(Y):
        past, taps, rest = time[max(t - 2, 0) : t][::-1], np.zeros((2, size)), np.ones(size)
        for axis, scale in enumerate(scales if t else ()):
            gram = matern(past[:, None] - past, scale, kept) + (1 - kept) * np.eye(len(past))
            taps[: len(past), axis] = np.linalg.solve(
                gram, cross := matern(time[t] - past, scale, kept)
            )
            rest[axis] -= taps[: len(past), axis] @ cross
        move = np.block([[np.diag(taps[0]), np.diag(taps[1])], [eye, 0 * eye]])
        earlier = mean, cov
        mean, cov = move @ mean, move @ cov @ move.T + np.diag(np.r_[rest, 0 * rest])
        steps.append((earlier, move, mean, cov))
        if (seen := ~np.isnan(y)).any():
            view = np.c_[loading, 0 * loading][seen]
            total = view @ cov @ view.T + noise * np.eye(seen.sum())
            evidence += stats.multivariate_normal(view @ mean, total).logpdf(y[seen])
            gain = cov @ view.T @ np.linalg.inv(total)
            mean, cov = mean + gain @ (y[seen] - view @ mean), cov - gain @ view @ cov
    smoothed = []
    for (old_mean, old_cov), move, ahead, spread in reversed(steps):
        smoothed.insert(0, (mean[:size], cov[:size, :size]))
        back = old_cov @ move.T @ np.linalg.inv(spread)
        mean, cov = old_mean + back @ (mean - ahead), old_cov + back @ (cov - spread) @ back.T
    return *map(np.array, zip(*smoothed, strict=True)), evidence


TIME = np.cumsum(np.random.default_rng(0).uniform(0.2, 2, 15))
KEPT = (1 - 1e-5) / (1 + np.exp(-4.0))


def test_new_rows_match_a_kalman_smoother():
    Y = torch.randn(15, 3).double()
    Y[4:7], Y[9, 0] = np.nan, np.nan
    shuffle = torch.randperm(15)
    options = {"q": 2, "kernel": "linear", "n_inducing": 2, "jitter": 0, "noise_floor": 0}
    model = QEPLVMModel(15, 3, 2, time=double(TIME)[shuffle], **options).eval()
    model.latents.log_time_scale.data = double([2.0, 6.0]).log()
    sure = model.decoder.guide.value
    model.layers[0].adopt(type(sure)(torch.randn(2, 3).double(), 1e14 * sure.precision))
    loading = model.decoder(torch.eye(2).double()).mean.detach().numpy().T
    mean, cov, evidence = kalman(TIME, [2, 6], KEPT, loading, 0.1, Y.numpy())
    embedder, rows = (
        SequenceEmbedder(QEPLVMGuide(model), torch.zeros(1, 2)),
        model.rows(Y[shuffle], None, None),
    )
    found = embedder.infer(rows)
    np.testing.assert_allclose(found.mean, mean[shuffle], atol=1e-4)
    np.testing.assert_allclose(found.precision.inverse(), cov[shuffle], atol=1e-5)
    assert embedder.integrate(rows, found, "auto").score.sum() == pytest.approx(evidence, abs=1e-3)


def test_the_guide_is_the_smoother_and_its_gradients_are_unbiased():
    latents = TimeLatents(15, 1, double(TIME), None, q=2)
    rows = Rows(torch.zeros(15, 1), side=latents.side(slice(None)))
    local = torch.cat([torch.randn(15, 1), torch.full((15, 1), -1.0)], 1).double().requires_grad_()
    scale = latents.log_time_scale.exp().item()

    def smoothed(scale):
        return kalman(TIME, [scale], KEPT, np.eye(1), np.exp(-2), local.detach().numpy()[:, :1])

    guide = latents.guide(local, latents.q, rows)
    X, (mean, cov, _) = guide.rsample((20_000,)), smoothed(scale)
    np.testing.assert_allclose(guide.mean, mean, atol=1e-9)
    np.testing.assert_allclose(X.var(0).detach(), cov[:, 0], rtol=0.05)
    ratio = (latents.prior(rows).log_prob(X) - guide.log_prob(X)).detach()
    ratio += double(stats.norm(X.detach(), np.exp(-1)).logpdf(local.detach()[:, :1])).sum((1, 2))
    np.testing.assert_allclose(ratio, smoothed(scale)[2])
    (slope,) = torch.autograd.grad(X.square().mean(0).sum(), latents.log_time_scale)
    ends = [
        (m**2).sum() + c.sum() for m, c, _ in (smoothed(scale * np.exp(h)) for h in (-1e-4, 1e-4))
    ]
    assert slope.item() == pytest.approx((ends[1] - ends[0]) / 2e-4, rel=0.05)


def wave(time, seed=0):
    clean = np.sin(time[:, None] / 4 + np.arange(6))
    return clean + 0.05 * np.random.default_rng(seed).normal(size=clean.shape), clean


@cache
def fitted():
    return quick(wave(np.arange(120.0))[0], {"time": np.arange(120)})


def test_whole_rows_are_filled_and_a_forecast_widens():
    time = np.arange(60.0)
    table, clean = wave(time, 1)
    table[20:26], table[45:] = np.nan, np.nan
    mean, std = fitted().impute(table, return_std=True, time=time)
    line = np.linspace(table[19], table[26], 8)[1:-1]
    assert rms(mean[20:26] - clean[20:26]) < 0.6 * rms(line - clean[20:26])
    assert (np.diff(std[45:55].mean(1)) > 0).all()
    assert len(plots.trajectories(fitted(), table, time=time).lines) == 2


def test_order_company_and_dates_do_not_matter():
    time, lvm = np.r_[np.arange(20.0), 3, 3, 5, 9], fitted()
    table, sequence = wave(time, 2)[0], np.array(["a"] * 20 + ["b"] * 3 + ["alone"])
    together = lvm.transform(table, time=time, sequence=sequence)
    np.testing.assert_allclose(
        lvm.transform(table[19::-1], time=time[19::-1]), together[19::-1], atol=1e-6
    )
    np.testing.assert_allclose(lvm.transform(table[-1:], time=[0]), together[-1:], atol=1e-6)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(time, "D")
    by_day, by_date = (quick(table, {"time": t}, max_iter=20) for t in (time, dates.astype(str)))
    np.testing.assert_allclose(by_date.time_scales_, 86400 * by_day.time_scales_, rtol=1e-3)


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        ([0, 1, np.nan], "missing in row 2"),
        ([0, "x", 2], "row 1"),
        (None, "fitted with time"),
        ([1], "each of 3"),
        (pd.date_range("2024", periods=3), "numbers"),
    ],
)
def test_bad_times_are_named(time, cause):
    with pytest.raises(ValueError, match=cause):
        fitted().transform(np.zeros((3, 6)), time=time)


@pytest.mark.parametrize("period", [20 * 86400, 20])
def test_the_time_scale_starts_at_the_gaps_that_matter(period):
    """Bursts of readings a second apart: the signal moves between the bursts, or within them."""
    burst = np.arange(2 if period > 20 else 20)
    time = double(2 * 86400 * np.arange(60)[:, None] + burst).flatten()[:120]
    signal = torch.sin(2 * np.pi * time / (1.001 * period))[:, None] + torch.randn(120, 1) / 10
    latents = TimeLatents(120, 2, time, None)
    latents.start(signal, 0.1, Rows(signal, None, latents.side(slice(None))))
    assert period / 20 < latents.log_time_scale[0].exp() < 2 * period


def test_gaps_in_a_long_sequence_are_filled_from_windows():
    time, lvm = np.random.default_rng(0).permutation(1200), fitted()
    table = wave(time)[0]
    table[holed := (time >= 600) & (time < 605)] = np.nan
    assert len(lvm._fit.embedder().around_gaps(lvm._table(table, time=time))) < 300
    mean, std = lvm.impute(table, return_std=True, time=time)
    whole = lvm._fit.integrated(lvm._table(table, time=time), predict.cells)[0]
    assert (abs(mean - lvm._fit.schema.unscaled(whole)) < 0.1 * std)[holed].all()
    np.testing.assert_array_equal(mean[~holed], table[~holed])


@pytest.mark.parametrize("readings", [1, 2, 3])
def test_a_row_depends_on_the_readings_of_two_times_as_in_the_dense_process(readings):
    time = double(np.arange(5)[:, None] + 1e-4 * np.arange(readings)).flatten()
    latents = TimeLatents(len(time), 1, time, None, q=2)
    taps = latents.chain(Rows(time[:, None], None, latents.side(slice(None)))).taps.detach()
    assert len(taps) == 2 * readings + 1
    last = time[-len(taps) :].flip(0)
    apart = 3**0.5 * (last[:, None] - last).abs() / latents.log_time_scale.detach().exp()
    kept = (1 - 1e-5) * (-latents.raw_nugget.detach()).sigmoid()
    precision = (kept * (1 + apart) * (-apart).exp()).fill_diagonal_(1).inverse()
    torch.testing.assert_close(taps[:, -1, 0], precision[0] / precision[0, 0].sqrt())


@pytest.mark.parametrize("copied", [False, True])
def test_close_repeats_are_repeated_readings(copied):
    time = (2 * np.arange(50)[:, None] + 1e-6 * np.arange(3)).ravel()
    table, clean = wave(time)
    table = np.repeat(table[::3], 3, 0) if copied else table
    holed = np.arange(150) // 3 % 7 == 3
    table[holed] = np.nan
    lvm = quick(table, {"time": time})
    line = pd.DataFrame(table, time).interpolate("index").to_numpy()
    assert rms((lvm.impute(table, time=time) - clean)[holed]) < 0.7 * rms((line - clean)[holed])
    assert lvm.noise_std_.mean() == pytest.approx(0.05, rel=0.4)
