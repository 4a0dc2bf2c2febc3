import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import curve, mixed, quick
from matplotlib.figure import Figure
from scipy import linalg, optimize, stats
from sklearn.datasets import load_digits

from pyro_qep import QEPLVM, plots
from pyro_qep.jobs.factors.firmness import structure_p_value
from pyro_qep.jobs.factors.layout import layout
from pyro_qep.jobs.factors.relate import relate
from pyro_qep.jobs.factors.rotation import Rotation, random_turns
from pyro_qep.jobs.factors.space import balanced
from pyro_qep.text import FitWarning

NOISE = 0.3
CORRELATION = 0.4
SIGNS = np.tile([1, 1, 1, -1], 3)
OWNERS = np.repeat(range(3), 4)


def survey(n_rows, seed):
    """Three correlated traits, with four straight items each, and one that is a hill."""
    generator = np.random.default_rng(seed)
    covariance = CORRELATION + (1 - CORRELATION) * np.eye(3)
    traits = generator.multivariate_normal(np.zeros(3), covariance, n_rows)
    table = np.c_[traits[:, OWNERS] * SIGNS, 3 * np.exp(-(traits[:, 0] ** 2) / 2)]
    table += NOISE * generator.normal(size=table.shape)
    names = [f"{'abc'[j // 4]}{j % 4}" for j in range(12)]
    rows = [f"p{i}" for i in range(n_rows)]
    return pd.DataFrame(10 * table + 50, rows, [*names, "$hill$"]), traits


@cache
def fitted():
    table, traits = survey(300, 0)
    lvm = QEPLVM(random_state=0, verbose=False).fit(table)
    return lvm, lvm.factors(), table, traits


def matched(truth, scores):
    """The factor of each true one, and their rank correlations."""
    count = truth.shape[1]
    alike = stats.spearmanr(truth, scores).statistic[:count, count:]
    rows, columns = optimize.linear_sum_assignment(np.abs(alike), maximize=True)
    return columns, alike[rows, columns]


def quietly(lvm):
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return lvm.factors()


def linear_grams(loadings):
    return balanced(loadings[:, :, None] * loadings[:, None])


def test_the_defaults_find_the_traits():
    _, found, table, traits = fitted()
    own, alike = matched(traits, found.scores)
    assert (alike > 0.95).all()  # An item sum has 0.99. Positive, as three items in four rise.
    assert found.scores.index.equals(table.index)
    assert found.loadings.index.equals(table.columns)
    np.testing.assert_allclose(found.scores.mean(), 0, atol=1e-9)
    np.testing.assert_allclose(found.scores.cov(ddof=0), found.correlations, atol=1e-9)
    np.testing.assert_allclose(np.diag(found.correlations), 1)
    np.testing.assert_allclose(found.correlations.iloc[own, own], np.corrcoef(traits.T), atol=0.1)
    expected = np.eye(3)[OWNERS] * SIGNS[:, None] / np.hypot(1, NOISE)
    np.testing.assert_allclose(found.trends.iloc[:12, own], expected, atol=0.15)
    # A size also counts the bends of the latent space. Readers pass over loadings below 0.3.
    np.testing.assert_allclose(found.loadings.iloc[:12, own], expected, atol=0.3)
    assert list(found.summary["verdict"].iloc[own]) == ["firm"] * 3
    assert found.structure_p_value <= 0.05
    assert found.shares.sum() == pytest.approx(1 / (1 + NOISE**2), abs=0.04)
    errors = (found.scores.iloc[:, own] - stats.zscore(traits)) / found.std.iloc[:, own]
    assert errors.std().between(0.5, 2).all()


def test_a_column_that_rises_and_falls():
    _, found, _, traits = fitted()
    k = matched(traits, found.scores)[0][0]
    assert abs(found.loadings.iloc[-1, k]) > 0.8
    assert abs(found.trends.iloc[-1, k]) < 0.2
    curves = found.curves(k)
    assert curves.equals(found.curves(f"f{k + 1}"))
    at = curves.index.to_numpy() * traits[:, 0].std() + traits[:, 0].mean()
    middle = np.abs(at) < 1.5
    hill = 50 + 30 * np.exp(-(at**2) / 2)
    np.testing.assert_allclose(curves["mean"]["$hill$"][middle], hill[middle], atol=10 * NOISE)
    np.testing.assert_allclose(curves["mean"]["a3"][middle], 50 - 10 * at[middle], atol=10 * NOISE)
    assert np.ptp(curves["mean"]["c0"][middle]) < 10 * NOISE  # though its trait is correlated
    half = (curves["high"] - curves["low"])["a0"][middle].median() / 2
    assert 1 < half / (10 * NOISE / 300**0.5) < 8  # A line's band has 2 to 4 standard errors.


def test_new_rows_and_a_file_without_the_table(tmp_path):
    lvm, found, table, traits = fitted()
    new, new_traits = survey(60, 1)
    scores, std = found.transform(new, return_std=True)
    own = matched(traits, found.scores)[0]
    assert scores.index.equals(new.index)
    assert np.sqrt(np.mean((scores.iloc[:, own] - new_traits) ** 2)) < NOISE
    np.testing.assert_allclose(std.median(), found.std.median(), rtol=0.25)
    np.testing.assert_allclose(found.transform(table[:20]), found.scores[:20], atol=0.03)
    lvm.save(tmp_path / "model.qep")
    state = torch.get_rng_state()
    with torch.inference_mode():
        again = QEPLVM.load(tmp_path / "model.qep").factors()
        assert again.summary.equals(found.summary)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_allclose(again.scores, found.scores, atol=1e-9)
    np.testing.assert_allclose(again.std, found.std, atol=1e-9)
    np.testing.assert_allclose(again.loadings, found.loadings, atol=1e-9)


def test_orthogonal_factors_and_bad_input():
    lvm, found, table, _ = fitted()
    scores = lvm.factors("orthogonal").scores
    np.testing.assert_allclose(scores.cov(ddof=0), np.eye(scores.shape[1]), atol=1e-9)
    with pytest.raises(ValueError, match=r"rotation must be one of .* not 'varimax'"):
        lvm.factors("varimax")
    with pytest.raises(ValueError, match="no factor 12"):
        found.curves(12)
    with pytest.raises(ValueError, match="metadata has 5 rows and the table 300"):
        found.relate(np.arange(5))
    with pytest.raises(ValueError, match="cannot be matched"):
        found.relate(table[:5])
    with pytest.raises(ValueError, match="shape must be"):
        plots.factors(found, shape=(4, 4))


def test_relate_matches_rows_by_name():
    _, found, table, traits = fitted()
    own = found.scores.columns[matched(traits, found.scores)[0]]
    metadata = pd.DataFrame({"age": -traits[:, 1], "id": table.index}, table.index)
    metadata["group"] = np.where(traits[:, 2] > 0, "upper", "lower")
    with pytest.warns(match="left out: 'id'"):
        best = found.relate(metadata[::-1]).groupby("column").first()
    assert list(best["factor"]) == list(own[1:])
    assert best.loc["age", "effect"] < -0.95
    assert best.loc["group", "highest"] == "upper"


def test_relate_against_scipy():
    generator = np.random.default_rng(0)
    scores = pd.DataFrame(generator.normal(size=(40, 2)), columns=["f1", "f2"])
    number = (scores["f1"] + generator.normal(size=40)).round().mask(scores.index < 3)
    level = pd.Series(list("abcd") * 10)
    found = relate(scores, pd.DataFrame({"number": number, "level": level}), None)
    expected = {}
    for name, score in scores.items():
        expected["number", name] = stats.spearmanr(score[3:], number[3:])
        expected["level", name] = stats.f_oneway(*(own for _, own in score.rank().groupby(level)))
    holm = 0
    for left, line in zip(range(4, 0, -1), found.itertuples(), strict=True):
        test = expected[line.column, line.factor]
        holm = min(max(holm, left * test.pvalue), 1)
        assert line.p_value == pytest.approx(holm)
        if line.column == "number":
            assert (line.effect, line.n) == (pytest.approx(test.statistic), 37)


def test_rows_in_time_are_not_counted_as_independent():
    generator = np.random.default_rng(0)
    alarms = np.zeros(2)
    for _ in range(40):
        walks = generator.normal(size=(200, 2)).cumsum(0)
        order = generator.permutation(200)
        scores, metadata = (pd.DataFrame(walk[order]) for walk in walks.T)
        orders = None, order.argsort()
        alarms += [relate(scores, metadata, own)["p_value"][0] < 0.05 for own in orders]
    assert alarms[0] > 20
    assert alarms[1] <= stats.binom.ppf(0.999, 40, 0.05)


@pytest.mark.parametrize("oblique", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_rotation_against_a_general_optimiser(oblique, seed):
    generator = np.random.default_rng(seed)
    loadings = np.eye(3)[OWNERS] + 0.2 * generator.normal(size=(12, 3))
    grams = linear_grams(loadings @ random_turns((), 3, generator))
    rotation = Rotation(oblique, 0.7)
    turn, penalty = rotation.best(grams, random_turns((4,), 3, generator), 300)

    def plain(values):
        free = values.reshape(3, 3)
        rows = free / np.linalg.norm(free, axis=1)[:, None] if oblique else linalg.polar(free)[0]
        inverse = np.linalg.inv(rows)
        return (
            (np.einsum("ak,jab,bk->jk", inverse, grams, inverse) + rotation.epsilon) ** 0.35
        ).sum()

    assert plain(turn) == pytest.approx(penalty)
    assert optimize.minimize(plain, turn.ravel()).fun == pytest.approx(penalty, rel=1e-6)


def test_the_test_for_simple_structure_has_its_level_and_power():
    generator = np.random.default_rng(0)

    def rejected(loadings):
        return structure_p_value(linear_grams(loadings)) <= 0.05

    dense = sum(rejected(generator.normal(size=(12, 3)) * [3, 1, 0.5]) for _ in range(40))
    assert dense <= stats.binom.ppf(0.999, 40, 0.05)
    assert rejected(np.eye(3)[OWNERS] + 0.05 * generator.normal(size=(12, 3)))


def test_no_simple_structure_is_reported():
    angles = np.linspace(0, np.pi, 12, endpoint=False)
    generator = np.random.default_rng(0)
    table = generator.normal(size=(150, 2)) @ [np.cos(angles), np.sin(angles)]
    lvm = quick(table + 0.2 * generator.normal(size=table.shape))
    with pytest.warns(FitWarning, match="simple structure"):
        found = lvm.factors()
    assert list(found.summary["verdict"]) == ["arbitrary"] * 2
    assert "no simple structure" in plots.factors(found, ax=Figure().subplots()).get_title()


def test_noise_has_no_factors():
    table = np.random.default_rng(0).normal(size=(100, 12))
    lvm = quick(table)
    with pytest.warns(FitWarning, match="no factors"):
        found = lvm.factors()
    assert found.loadings.shape == (12, 0)
    assert found.transform(table[:3]).shape == (3, 0)
    assert found.summary.empty
    assert found.relate(table[:, 0]).empty
    assert plots.factors(found, ax=Figure().subplots()).get_title() == "No factors"


def test_a_band_is_parted_from_the_baseline_of_spectra():
    generator = np.random.default_rng(0)
    truth = generator.normal(size=(100, 3))
    channels = np.linspace(0, 1, 48)
    bands = np.exp(-(((channels - [[0.3], [0.6]]) / 0.1) ** 2))
    table = truth @ np.r_[bands, 3 * np.ones((1, 48))] + 0.02 * generator.normal(size=(100, 48))
    found = quick(table, n_components=4).factors()
    own, alike = matched(truth, found.scores)
    assert found.shape == (48,)
    assert (alike > 0.95).all()
    band = found.loadings.iloc[:, own[0]]
    np.testing.assert_allclose(band / band.max(), bands[0], atol=0.15)
    lines = plots.factors(found, ax=Figure().subplots()).lines
    assert sum(len(line.get_xdata()) == 48 for line in lines) == found.firmness.count()
    assert len(plots.factors(found, shape=(6, 8), ax=Figure().subplots()).images) == 1


def test_layouts():
    generator = np.random.default_rng(0)
    pixels = load_digits().data[:300]
    assert layout(pixels) == (8, 8)
    assert layout(pixels[:, generator.permutation(64)]) is None
    assert layout(generator.normal(size=(100, 120)).cumsum(1)) == (120,)
    traits = generator.normal(size=(100, 5)) + generator.normal(size=(100, 1))
    for items in (np.repeat(traits, 8, 1), np.tile(traits, 8)):
        assert layout(items + 0.3 * generator.normal(size=items.shape)) is None


def test_the_heat_map_has_every_column():
    _, found, table, _ = fitted()
    ax = plots.factors(found, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    names = [tick.get_text().replace("\\", "") for tick in ax.get_yticklabels()]
    assert sorted(names) == sorted(table.columns)
    drawn = found.loadings.loc[names, found.firmness.notna()]
    np.testing.assert_allclose(ax.images[0].get_array(), drawn)
    small = plots.factors(found, ax=Figure((3, 1)).subplots())
    assert len(small.images[0].get_array()) == 13
    assert "all 13 columns" in small.get_ylabel()


def test_levels_counts_gaps_and_views():
    table = mixed(120).assign(flat=1.0)
    table.iloc[::7, 0] = np.nan
    views = {"numbers": ["a", "b", "c", "flat"], "others": ["answer", "grade", "site", "visits"]}
    lvm = quick(table, n_components=1, likelihood="auto", views=views)
    found = lvm.factors()
    position = curve(120, 3, 0.1)[2]
    sign = np.sign(stats.spearmanr(found.scores["f1"], position).statistic)
    loadings = found.loadings["f1"]
    assert (sign * loadings[["answer", "grade", "visits"]] > 0.5).all()
    assert loadings["site"] > 0.5  # Its codes go 2, 0, 1 along the curve.
    assert loadings["flat"] == 0
    assert found.view_shares.loc["numbers", "f1"] > 0.85
    assert 0.4 < found.view_shares.loc["others", "f1"] < 0.9
    chances = found.curves(0)["mean"].filter(like="site=")
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    path = chances.idxmax(axis=1).unique()[:: int(sign)]
    assert list(path) == ["site=west", "site=east", "site=north"]


TABLE, _, POSITION = curve(40)
OPTIONS = {
    "joint": ({"coupling": "joint", "q": 1.5}, {}),
    "cell": ({"coupling": "cell"}, {}),
    "encoder": ({"encoder": True}, {}),
    "hidden": ({"hidden": (2,)}, {}),
    "full noise": ({"noise": "full", "n_components": 4}, {}),
    "covariates": ({"covariate_effect": "kernel"}, {"covariates": np.arange(40) % 2}),
    "prior_mean": ({}, {"prior_mean": POSITION}),
    "time": ({}, {"time": POSITION, "sequence": np.arange(40) % 2}),
    "jumps": ({"dynamics": "jumps"}, {"time": POSITION}),
    "censored": ({}, {"censored": -1 * (TABLE.min(0) == TABLE)}),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_it_goes_with_each_option(name):
    options, side = OPTIONS[name]
    lvm = quick(TABLE, side, max_iter=30, n_inducing=8, **options)
    found = quietly(lvm)
    assert found.scores.shape == (40, lvm.n_active_dims_ + lvm.n_noise_axes_)
    assert found.relate(POSITION)["effect"].abs().max() > 0.7
    np.testing.assert_allclose(found.transform(TABLE, **side), found.scores, atol=0.3)
    for part in (found.std, found.loadings, found.curves(0), found.firmness[:1]):
        assert np.isfinite(part).all(axis=None)
