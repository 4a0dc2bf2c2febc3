import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import curve, fitted, quick
from matplotlib.collections import EllipseCollection
from scipy import stats

from pyro_qep import plots


@pytest.fixture
def ax():
    before = dict(plt.rcParams)
    yield plt.subplots()[1]
    plt.gcf().canvas.draw()
    plt.close("all")
    assert dict(plt.rcParams) == before


def test_latent_shows_labels_as_typed_and_true_spreads(ax):
    lvm, labels = (
        quick(np.random.default_rng(0).normal(size=(30, 2)), max_iter=5),
        ["_a", "$x^$", "b"],
    )
    assert plots.latent(lvm, labels * 10, ax=ax) is ax
    texts = ax.get_legend().get_texts()
    assert {t.get_text() for t in texts} == set(labels) and not any(
        t.get_parse_math() for t in texts
    )
    (ellipses,) = (c for c in ax.collections if isinstance(c, EllipseCollection))
    np.testing.assert_allclose(
        np.sort(ellipses.get_widths()), np.sort(4 * lvm.embedding_std_[:, 0])
    )
    assert len(ax.images) == 1


def test_many_labels_are_capped(ax):
    plots.latent(fitted(), [f"n{i}" for i in range(120)], ax=ax)
    assert len(ax.get_legend().get_texts()) == 61


def test_relevance_and_history(ax):
    assert [bar.get_height() for bar in plots.relevance(fitted(), ax=ax).patches] == pytest.approx(
        fitted().relevance_
    )
    np.testing.assert_array_equal(
        plots.history(fitted()).lines[0].get_ydata(), fitted().elbo_history_
    )


def test_outliers_lists_the_odd_row_first(ax):
    table = curve()[0]
    table[17, 2] += 3
    for given, name in ((table, "17 "), (pd.DataFrame(table).rename("lot{}".format), "lot17 ")):
        assert (
            plots.outliers(fitted(), given, ax=ax).get_yticklabels()[0].get_text().startswith(name)
        )


def test_decoded_grid_and_densities(ax):
    assert plots.decoded_grid(fitted(), (2, 3), size=4, ax=ax).collections[0].get_array().shape == (
        12,
        16,
    )
    x, y = plots.densities([2]).lines[0].get_data()
    np.testing.assert_allclose(y, stats.norm.pdf(x))
