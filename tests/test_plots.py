import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import curve, fitted, quick
from matplotlib.collections import EllipseCollection
from matplotlib.text import Text
from scipy import stats

from pyro_qep import plots
from pyro_qep.plots.space import draw_rows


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
    rows = [np.abs(lvm.embedding_ - centre).sum(1).argmin() for centre in ellipses.get_offsets()]
    assert len(rows) >= 3
    np.testing.assert_allclose(ellipses.get_widths(), 4 * lvm.embedding_std_[rows, 0])
    assert len(ax.images) == 1


@pytest.mark.parametrize("spread", [0.05, 0.1, 0.2])
def test_rings_leave_the_points_in_view(ax, spread):
    points = np.random.default_rng(0).normal(size=(500, 2))
    count = draw_rows(ax, points, np.full((500, 2), spread), None, {})
    assert count >= 3
    assert count * np.pi * (2 * spread) ** 2 <= np.ptp(points, axis=0).prod() / 5


def test_names_of_rows_and_labels_never_overlap(ax):
    points = np.random.default_rng(0).normal(size=(240, 2))
    points[:25] *= 0.01
    names = {row: f"sample ${row}$" for row in range(25)}
    draw_rows(ax, points, np.zeros((240, 2)), [f"type {i % 12}" for i in range(240)], names)
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert {text.get_text() for text in ax.texts} > set(names.values())
    assert len(boxes) == 37
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 37
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_no_two_labels_look_alike(ax):
    plots.latent(fitted(), [f"n{i % 60}" for i in range(120)], ax=ax)
    assert len({(h.get_color(), h.get_marker()) for h in ax.get_legend().legend_handles}) == 60


def test_amounts_with_gaps_get_a_colour_bar(ax):
    plots.latent(fitted(), np.r_[np.nan, np.arange(119.0)], ax=ax)
    assert ax.get_legend() is None
    assert len(ax.figure.axes) == 2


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
