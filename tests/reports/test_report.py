import html
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import curve, fitted, mixed, quick
from hypothesis import given
from hypothesis import strategies as st
from pages import AWKWARD, Page, unpacked
from scipy import sparse

from pyro_qep.reports import report
from pyro_qep.reports.columns import PageColumn, array
from pyro_qep.reports.findings import even_sample

TABLE, CLEAN, POSITION = curve(40, seed=5)  # The shared fit has not seen these.


def test_the_page_tells_of_the_rows_that_it_is_given():
    lvm = fitted()
    table = TABLE.copy()
    table[17, 2] += 3
    table[5] = np.nan
    page = Page(report(lvm, table, {"position": POSITION}).to_html())
    np.testing.assert_allclose(page.frame["z1"], lvm.transform(table)[:, 0], atol=1e-4)
    np.testing.assert_allclose(page.frame[["map1", "map2"]], lvm.map(table), atol=1e-3)
    np.testing.assert_allclose(page.frame[page.group("Table")], table, atol=1e-6)
    assert page.frame["doubt"].argmax() == 5
    assert page.text.index("This page holds data") < page.text.index("The table has dimension 1")
    assert lvm._fit.describe_axes() in page.text
    assert "fitted to 120 rows" in page.text
    way = "with" if np.corrcoef(page.frame["f1"], POSITION)[0, 1] > 0 else "against"
    assert f"(goes {way} position)" in page.text
    odd = page.text.partition("Cells to blame row 17")[2]
    value, expected = odd.partition("x3 is ")[2].partition(",")[0].split(" (the model has ")
    assert float(value) == pytest.approx(table[17, 2], rel=1e-5)
    assert abs(float(expected) - CLEAN[17, 2]) < 1.5  # Nearer to the truth than to the cell.


def test_what_is_unexplained_is_the_noise():
    table, clean, _ = curve()
    explained = report(fitted(), table).findings.explained
    np.testing.assert_allclose(explained, clean.var(0) / table.var(0), atol=0.1)


def test_text_stays_text_in_the_page_the_notebook_and_the_figures(tmp_path):
    table = pd.DataFrame(TABLE[:14], AWKWARD * 2, AWKWARD[:6])
    metadata = pd.DataFrame({AWKWARD[0] + "!": AWKWARD * 2}, table.index)
    made = report(quick(table, max_iter=3), table, metadata, name_rows=AWKWARD[5], title=AWKWARD[0])
    page = Page(made.to_html())
    assert [tag for tag, _ in page.tags].count("script") == 3
    assert not any(own.get("id") == "leak" for _, own in page.tags)
    assert page.group("Table") == AWKWARD[:6]
    assert page.frame[AWKWARD[0] + "!"].tolist() == AWKWARD * 2
    assert all(name in page.text for name in AWKWARD[:6])
    assert html.unescape(made._repr_html_().split('srcdoc="')[1].split('"')[0]) == made.to_html()
    before = dict(matplotlib.rcParams)
    with pytest.warns(UserWarning, match="Glyph"):
        paths = made.save_figures(tmp_path, "svg")
    assert dict(matplotlib.rcParams) == before
    assert {path.parent for path in paths} == {tmp_path}
    texts = [node.text for node in ElementTree.parse(paths[0]).findall(".//{*}text")]
    assert set(texts) > set(AWKWARD[:6])
    assert texts.count(AWKWARD[5]) == 3  # in the legend, and beside its two rows


def test_a_pdf_has_real_fonts(tmp_path):
    report(fitted(), TABLE).save(tmp_path / "r.pdf")
    content = (tmp_path / "r.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


def test_a_large_table_is_sampled_and_the_page_says_so(monkeypatch):
    monkeypatch.setattr("pyro_qep.reports.findings.MOST_ROWS", 60)
    monkeypatch.setattr("pyro_qep.reports.page.MOST_COLUMNS", 4)
    monkeypatch.setattr("pyro_qep.reports.page._MOST_BYTES", 3000)
    table = curve()[0]
    names = pd.Series([f"lot{i:03}" for i in range(120)], name="lot")
    made = report(fitted(), sparse.csr_array(table), names, name_rows=["lot076", 77])
    text = made.to_html()
    page = Page(text)
    rows = page.frame["row"].astype(int)
    assert 10 < len(rows) < 40
    assert f"sample of {len(rows)} of the 120 rows in the 4 best explained of the 6" in page.text
    assert [name for name in names if name in text] == names[rows].tolist()
    for name in page.group("Table"):
        np.testing.assert_allclose(page.frame[name], table[rows, int(name[1:]) - 1], atol=1e-6)
    drawn = made.figures()["latent"].axes[0]
    assert [text.get_text() for text in drawn.texts] == ["lot076", "lot077"]


@pytest.mark.parametrize("period", [2, 5, 10])
def test_a_sample_misses_no_group_that_comes_in_turn(period):
    rows = even_sample(100_000, 20_000)
    assert len(set(rows)) == 20_000
    expected = 20_000 / period
    assert np.abs(np.bincount(rows % period) - expected).max() < 5 * expected**0.5


def test_levels_covariates_and_time_are_taken_from_the_metadata():
    table = mixed(24)
    days = pd.Series(pd.date_range("2024-01-01", periods=24)[::-1], name="day")
    metadata = pd.DataFrame({"day": days, "ward": list("uv") * 12, "dose": np.arange(24.0) % 5})
    side = {"time": days, "sequence": metadata["ward"], "covariates": metadata[["dose"]]}
    lvm = quick(table, side, likelihood="auto", max_iter=3, n_inducing=6)
    made = report(lvm, table, metadata, label=["site", "day"])
    page = Page(made.to_html())
    assert page.frame["site"].tolist() == table["site"].tolist()
    assert pd.to_datetime(page.frame["time"], unit="s").tolist() == days.tolist()
    steps = page.frame["row"].reindex(unpacked(page.data["paths"]))
    np.testing.assert_array_equal(steps, [*range(22, -1, -2), np.nan, *range(23, -1, -2)])
    assert list(made.figures()) == ["latent_site", "latent_day", "factors", "oddest", "paths"]
    with pytest.raises(ValueError, match="fitted with time"):
        report(lvm, table, metadata[["dose"]])


def test_metadata_is_matched_by_index_and_may_be_of_any_library():
    table = pd.DataFrame(TABLE, [f"r{i}" for i in range(40)])
    position = pd.Series(POSITION, table.index, name="position")
    for metadata in position[::-1], pl.DataFrame({"position": POSITION}):
        found = report(fitted(), table, metadata).findings
        np.testing.assert_array_equal(found.metadata["position"], POSITION)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metadata": [1, 2]}, "metadata has 2 rows and the table 3"),
        ({"label": "age"}, "no column 'age'"),
        ({"axes": ("z1", "z1")}, "axes must be"),
        ({"name_rows": [3]}, "no row has the name or the number '3'"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        report(fitted(), TABLE[:3], **options)


def test_one_row_has_a_page_and_an_unknown_format_no_file(tmp_path):
    made = report(fitted(), TABLE[:1])
    assert "values of 1 row in 6 columns" in Page(made.to_html()).text
    with pytest.raises(ValueError, match=r"\.html, \.pdf"):
        made.save(tmp_path / "r.docx")
    assert not list(tmp_path.iterdir())


@given(st.sampled_from([0, 1.7e9, 1e300]), st.sampled_from([1e-60, 1, 1e6]), st.integers(0, 9))
def test_packing_keeps_values_apart_at_any_scale(offset, scale, seed):
    values = offset + scale * np.random.default_rng(seed).normal(size=20)
    values[seed] = np.nan
    span = np.nanmax(values) - np.nanmin(values)
    np.testing.assert_allclose(unpacked(array(values)), values, rtol=0, atol=1e-6 * span)


@pytest.mark.parametrize(
    ("values", "levels", "codes"),
    [
        (["t10", None, "t9"], ["t9", "t10"], [1, np.nan, 0]),
        (pd.Categorical(["low", "high"], ["low", "mid", "high"]), ["low", "high"], [0, 1]),
        (pd.array([3, None, -1], "Int64"), ["-1", "3"], [1, np.nan, 0]),
        ([0.5, np.inf], None, [0.5, np.nan]),
        ([None, None], [], [np.nan, np.nan]),
    ],
)
def test_a_column_is_levels_in_their_order_or_numbers(values, levels, codes):
    column = PageColumn.of(pd.Series(values), "Metadata")
    assert column.levels == levels
    np.testing.assert_array_equal(column.values, codes)
