import numpy as np
import pandas as pd
import pytest
from helpers import curve, fitted, quick
from pages import AWKWARD
from playwright.sync_api import expect

from pyro_qep.reports import report

CELLS, _, POSITION = curve(90)
NAMES = [*AWKWARD, *(f"lot {i}" for i in range(len(AWKWARD), 90))]
TABLE = pd.DataFrame(CELLS, NAMES, AWKWARD[:6]).mask(np.eye(90, 6, dtype=bool))
KIND = np.where(np.arange(90) < len(AWKWARD), AWKWARD[0], np.where(POSITION > 0, "high", "low"))
METADATA = pd.DataFrame({"kind": KIND, "position": POSITION}, NAMES)


@pytest.fixture(scope="module")
def made():
    return report(quick(TABLE), TABLE, METADATA, axes=("z1", "z2"))


@pytest.fixture(scope="module")
def path(made, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    made.save(path)
    return path


def dots(page):
    """The centre on the screen of each row's marker, in the table's order."""
    page.locator("#plot").scroll_into_view_if_needed()
    boxes = page.locator("#plot .point").evaluate_all(
        "all => all.map(dot => dot.getBoundingClientRect()).map(b => [b.x, b.y, b.right, b.bottom])"
    )
    order = np.argsort(page.evaluate("Array.from(number.values)"))
    return np.reshape(boxes, (-1, 2, 2)).mean(1)[order]


def lasso(page, left, top, right, bottom):
    page.mouse.move(left, top)
    page.mouse.down()
    for corner in (right, top), (right, bottom), (left, bottom), (left, top + 1):
        page.mouse.move(*corner, steps=3)
    page.mouse.up()


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save their names").press("Enter")
    return pd.read_csv(download.value.path(), encoding="utf-8-sig")


def assert_effects(page, inside):
    own, rest = TABLE[inside], TABLE[~inside]
    squares = own.var(ddof=0) * own.count() + rest.var(ddof=0) * rest.count()
    d = (own.mean() - rest.mean()) / np.sqrt(squares / (TABLE.count() - 2))
    d = d.sort_values(key=np.abs, ascending=False)
    table = page.locator("#effects table").first
    assert table.locator("th[scope=row]").all_text_contents() == list(d.index)
    shown = table.locator("td:nth-of-type(3)").all_text_contents()
    np.testing.assert_allclose([float(s.replace("\u2212", "-")) for s in shown], d, atol=0.006)


def test_a_lasso_selects_the_rows_inside_it(visit, path):
    page = visit(path)
    places = dots(page)
    across = np.sort(places[:, 0])[20:70]
    cut = across[np.diff(across).argmax() :][:2].mean()
    low, high = places.min(0) - 8, places.max(0) + 8
    lasso(page, *low, cut, high[1])
    inside = places[:, 0] < cut
    expect(page.locator("#count")).to_have_text(
        f"{inside.sum()} rows against the other {(~inside).sum()}"
    )
    assert_effects(page, inside)
    assert downloaded(page)["row"].tolist() == np.flatnonzero(inside).tolist()
    page.select_option("#colour", label="position")
    page.select_option("#x", label="map1")
    assert_effects(page, inside)
    expect(page.locator('#plot .point[style*="opacity: 0.25"]')).to_have_count(
        (~inside).sum().item()
    )
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#selection")).to_be_hidden()
    expect(page.locator("#plot .selectionlayer path")).to_have_count(0)
    expect(page.locator('#plot .point[style*="opacity: 0.25"]')).to_have_count(0)
    page.locator("#legend button").first.click()
    assert_effects(page, np.quantile(POSITION, 0.1, method="nearest") >= POSITION)


def test_the_keyboard_selects_from_the_legend_and_names_stay_text(visit, path):
    page = visit(path)
    page.get_by_label("Find a row").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#legend [aria-pressed=true] bdi")).to_have_text(AWKWARD[0])
    assert_effects(page, AWKWARD[0] == KIND)
    safe = [f"'{name}" if name[0] in "=@" else name for name in AWKWARD]
    assert downloaded(page)["name"].tolist() == safe
    page.locator("#legend button").nth(1).press("Space")
    assert_effects(page, KIND != "low")
    page.select_option("#x", label=AWKWARD[0])
    page.select_option("#y", label=AWKWARD[2])
    expect(page.locator("#plot .xtitle")).to_have_text(AWKWARD[0])
    expect(page.locator("#plot .ytitle")).to_have_text(AWKWARD[2])
    expect(page.locator("#leak")).to_have_count(0)


def test_hovering_and_searching_name_a_row_and_ring_its_doubt(visit, path, made):
    page = visit(path)
    places = dots(page)
    row = places[:, 0].argmax()
    page.mouse.move(*places[row])
    expect(page.locator("#tip strong")).to_have_text(NAMES[row])
    expect(page.locator("#tip")).to_contain_text(f"doubt: {made.findings.doubt[row]:.3g}")
    page.mouse.move(0, 0)
    expect(page.locator("#tip")).to_be_hidden()
    page.get_by_label("Find a row").fill("LOT 8")
    expect(page.locator("#row strong")).to_have_text("lot 8")
    expect(page.get_by_role("button", name="Select all 11 rows")).to_be_visible()
    places = dots(page)
    box = page.locator("#ring").bounding_box()
    centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    np.testing.assert_allclose(centre, places[8], atol=1.5)
    mean, std = made.findings.lvm.transform(TABLE, return_std=True)
    width = 4 * std[8, 0] * np.ptp(places[:, 0]) / np.ptp(mean[:, 0])
    assert box["width"] == pytest.approx(max(width, 14), abs=1.5)
    page.get_by_label("Find a row").fill("nobody")
    expect(page.locator("#matches")).to_have_text("No row on this page matches.")


def test_every_axis_and_colour_can_be_chosen(visit, path, made):
    page = visit(path)
    for control in "x", "y", "colour":
        for index in range(page.locator(f"#{control} option").count()):
            page.select_option(f"#{control}", index=index)
    page.select_option("#x", label="map1")
    places = dots(page) * [1, -1]
    for drawn, known in zip(places.T, made.findings.lvm.map(TABLE).T, strict=True):
        assert np.corrcoef(drawn, known)[0, 1] > 0.999
    page.select_option("#colour", label="kind")
    shapes = page.locator("#plot .point").evaluate_all("all => all.map(d => d.getAttribute('d'))")
    assert len(set(shapes)) == 3  # Colour is never the only sign of a level.


def test_a_narrow_window_needs_no_sideways_scrolling(visit, path):
    page = visit(path, width=340)
    page.locator("#legend button").first.click()
    page.locator("#odd button").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert page.locator("#plot").bounding_box()["width"] > 280


def test_rows_in_time_are_joined_within_their_sequence(visit, tmp_path):
    days = pd.date_range("2024-01-01", periods=30)
    side = {"time": days, "sequence": list("uvw") * 10}
    report(quick(CELLS[:30], side, max_iter=5), CELLS[:30], **side).save(tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    expect(page.locator("#plot .js-line")).to_have_count(3)
    expect(page.locator("#trajectories .scatterlayer .js-line")).to_have_count(6)
    page.select_option("#x", label="time")
    page.get_by_label("Find a row").fill("12")
    places = dots(page)
    box = page.locator("#ring").bounding_box()
    assert box["x"] + box["width"] / 2 == pytest.approx(places[12, 0], abs=1.5)
    page.get_by_label("Join rows in time").uncheck()
    expect(page.locator("#plot .js-line")).to_have_count(0)


def test_many_rows_are_drawn_by_webgl_and_can_be_selected(visit, tmp_path):
    cells, _, position = curve(2600)
    report(fitted(), cells, {"position": position}).save(tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    expect(page.locator("#plot canvas").first).to_be_visible()
    page.locator("#plot").scroll_into_view_if_needed()
    box = page.locator("#lens").bounding_box()
    middle = box["x"] + box["width"] / 2
    lasso(page, box["x"] + 3, box["y"] + 3, middle, box["y"] + box["height"] - 3)
    inside = np.isin(np.arange(2600), downloaded(page)["row"])
    z1 = fitted().transform(cells)[:, 0]
    assert 500 < inside.sum() < 2100
    assert z1[inside].max() < z1[~inside].min() + 0.01 * np.ptp(z1)


def test_it_works_inside_a_notebook(visit, made, tmp_path):
    (tmp_path / "cell.html").write_text("<meta charset=utf-8>" + made._repr_html_(), "utf-8")
    frame = visit(tmp_path / "cell.html", ready=False).frame_locator("iframe")
    frame.locator("body[data-ready] #legend button").first.press("Enter")
    expect(frame.locator("#count")).to_have_text("7 rows against the other 83")
