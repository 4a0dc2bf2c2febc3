"""The output of ``impute`` is its input with the gaps filled. Here every fill is a known number."""

import gzip
import io
from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from anndata import AnnData, read_h5ad
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse

from pyro_qep.cli.tables import Filling, Layout, Roles, read, select

FILL = 7.25
# § stands for a gap.
PLAIN = "a,zip,b,long,note\n4,010,1.50,12345678901234567,-b\n§,020,2e0,3,\n+6,030,§,5,x\n"


def fill(source, target, roles=None, level=None, spreads=False, **options):
    sheet = read(source, Layout(**options))
    data = select(sheet, roles or Roles())
    values = data.values.toarray() if sparse.issparse(data.values) else data.values
    values = pd.DataFrame(values).set_axis(sheet.cells.index)
    new = {
        name: pd.Series(FILL if own.dtype.kind == "f" else level, own.index).where(own.isna())
        for name, own in values.items()
    }
    new = pd.DataFrame(new).fillna(0) if spreads else pd.DataFrame(new)
    Filling(sheet, data, new, spreads).write(target)
    return target


@pytest.mark.parametrize(
    ("text", "gap", "filled", "options"),
    [
        (PLAIN, "", "7.25", {}),
        (PLAIN, "NA", "7.25", {}),
        (PLAIN, "-999", "7.25", {"na": ["-999"]}),
        (PLAIN.replace(",", ";").replace(".", ","), "", "7,25", {}),
        ('a,b\n"1,5",§\n§,2\n', "", '"7,25"', {}),
        ("\ufeff" + PLAIN.replace("\n", "\r\n").rstrip(), "?", "7.25", {}),
        ('Title\n\nname,a,b\n,mm,kg\n"x, ""y""\nz",§, 2\n\n"w", 1.0,§\n,,\n', "", "7.25", {}),
        (PLAIN + "Source: us\n", "", "7.25", {"skip_footer": 1}),
        ('"a" "b"\n"r 1"  1.5 §\n"r 2" § 2\n', "NA", "7.25", {}),
        ("sep=;\na;b\n1.5;§\n§;2\n", "", "7.25", {}),
        ("\ufeff§,2\n1.5,3\n4,§\n", "", "7.25", {"header_row": 0}),
        ("a,b\n5 %,1\n§,2\n6.5 %,3\n", "", "7.25 %", {}),
        ("a,b\n$5,1\n§,2\n($6.50),3\n", "", "$7.25", {}),
        ("é,b\n1,§\n2,3\n", "", "7.25", {"encoding": "cp1252"}),
        ("é\tb\n1\t§\n2\t3\n", "", "7.25", {"encoding": "utf-16"}),
    ],
)
def test_text_changes_in_its_gaps_alone(tmp_path, text, gap, filled, options):
    encoding = options.get("encoding", "utf-8")
    (tmp_path / "t.csv").write_bytes(text.replace("§", gap).encode(encoding))
    found = fill(tmp_path / "t.csv", tmp_path / "out.csv", **options)
    assert found.read_bytes() == text.replace("§", filled).encode(encoding)


@settings(max_examples=40)
@given(st.sampled_from(",;\t|"), st.text('x7|;,\t "', max_size=6), st.sampled_from([0, 1]))
def test_any_text_beside_the_gaps_survives(tmp_path, sep, note, quoting):
    frame = pd.DataFrame({"a": [1.5, None, 3], "note": f"t{note}t", "b": [None, 2.5, 9]})
    frame.to_csv(tmp_path / "t.txt", sep=sep, index=False, quoting=quoting)
    for name, own in (("out.txt", sep), ("out.tsv", "\t")):
        found = pd.read_csv(fill(tmp_path / "t.txt", tmp_path / name, sep=sep), sep=own)
        pd.testing.assert_frame_equal(found, frame.fillna(FILL))


def test_only_text_that_would_run_gets_an_apostrophe(tmp_path):
    text = 'a,b,=c\n1,,=1+1\n2,3,"@SUM(A1,A2)"\n3,-4,+44 20\n'
    (tmp_path / "t.csv").write_text(text)
    found = fill(tmp_path / "t.csv", tmp_path / "out.csv").read_text()
    assert found == text.replace(",,", ",7.25,").replace("=", "'=").replace("@", "'@")
    cell = openpyxl.load_workbook(fill(tmp_path / "t.csv", tmp_path / "out.xlsx")).active["C2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_the_output_has_the_format_of_its_name(tmp_path):
    (source := tmp_path / "t.csv").write_text(PLAIN.replace("§", ""))
    roles = Roles(ids=["zip"])
    packed = fill(source, tmp_path / "out.tsv.gz", roles).read_bytes()
    assert gzip.decompress(packed).decode() == PLAIN.replace("§", "7.25").replace(",", "\t")
    expected = {
        "a": [4, FILL, 6],
        "zip": ["010", "020", "030"],
        "b": [1.5, 2, FILL],
        "long": [12345678901234567, 3, 5],
        "note": ["-b", None, "x"],
    }
    assert parquet.read_table(fill(source, tmp_path / "o.parquet", roles)).to_pydict() == expected
    page = openpyxl.load_workbook(fill(source, tmp_path / "o.xlsx", roles)).active
    expected["long"][0] = "12345678901234567"  # A workbook's numbers have 15 digits.
    assert {name: rest for name, *rest in page.iter_cols(values_only=True)} == expected


def test_a_workbook_keeps_its_title_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    rows = [("Title", None, None), ("a", "id", "b"), (1.5, "010", None), ("NA", "020", 4)]
    for row in rows:
        book.active.append(row)
    book.active["C3"].number_format = "0.0%"
    book.create_sheet("notes")["A1"] = "kept"
    book.save(tmp_path / "t.xlsx")
    found = openpyxl.load_workbook(fill(tmp_path / "t.xlsx", tmp_path / "o.xlsx", sheet="Sheet"))
    assert list(found["Sheet"].values) == [*rows[:2], (1.5, "010", FILL), (FILL, "020", 4)]
    assert found["notes"]["A1"].value == "kept" and found["Sheet"]["C3"].number_format == "0.0%"
    text = fill(tmp_path / "t.xlsx", tmp_path / "o.csv", sheet="Sheet").read_text()
    assert text == "a,id,b\n1.5,010,7.25\n7.25,020,4\n"


def test_parquet_keeps_its_types(tmp_path):
    def table(number, whole, exact, level, answer):
        codes = pa.array([1, level, 0], pa.int8())
        return pa.table(
            {
                "a": pa.array([0.1, number, 2], pa.float32()),
                "id": pa.array([12345678901234567, None, 3]),
                "n": pa.array([4, whole, 9], pa.uint16()),
                "cost": pa.array([Decimal("1.50"), exact, Decimal(3)], pa.decimal128(5, 2)),
                "size": pa.DictionaryArray.from_arrays(codes, ["True", "L"], ordered=True),
                "ok": pa.array([True, answer, False]),
                "day": pa.array([date(2024, 1, 5)] * 3),
            }
        )

    parquet.write_table(table(*[None] * 5), source := tmp_path / "t.parquet")
    given = Roles(levels=["size", "ok"]), "True"
    found = parquet.read_table(fill(source, tmp_path / "o.parquet", *given))
    assert found.equals(table(FILL, 7, Decimal("7.25"), 0, True))
    lines = fill(source, tmp_path / "o.csv", *given).read_text().splitlines()
    assert lines[1:3] == [
        "0.1,12345678901234567,4,1.50,L,True,2024-01-05",
        "7.25,,7.25,7.25,True,True,2024-01-05",
    ]
    assert pd.read_excel(fill(source, tmp_path / "o.xlsx", *given))["a"][1] == FILL


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("other", [".csv", ".xlsx", ".parquet"])
def test_fills_and_spreads_between_any_formats(tmp_path, suffix, other):
    frame = pd.DataFrame({"a": [1.5, None, 3], "b": [4, 2, 8]}, pd.Index(list("xyz"), name="who"))
    kind = {".csv": "csv", ".xlsx": "excel", ".parquet": "parquet"}
    getattr(frame, f"to_{kind[suffix]}")(source := tmp_path / f"t{suffix}")
    for spreads, expected in ((False, frame.fillna(FILL)), (True, FILL * frame.isna())):
        path = fill(source, tmp_path / f"o{other}", spreads=spreads)
        found = getattr(pd, f"read_{kind[other]}")(path)
        found = found.set_index("who") if "who" in found else found
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_text_from_another_dialect_has_one_of_its_own(tmp_path):
    frame = pd.DataFrame({"a": ["1,5", None, "3"], "b": ["4", "2,25", "8"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    (tmp_path / "t.csv").write_text("a, b\n1.5, 4\n, 2.25\n3, 8\n")
    for name in ("t.xlsx", "t.csv"):
        found = fill(tmp_path / name, tmp_path / "o.tsv").read_text()
        assert found == "a\tb\n1.5\t4\n7.25\t2.25\n3\t8\n"


def test_a_printed_table_goes_to_standard_output_as_csv(tmp_path, capsys):
    frame = pd.DataFrame({"home town": ["New York", "Bergen"], "a": [1.5, None], "b": [2.5, 3]})
    (tmp_path / "t.txt").write_text(frame.to_string(index=False))
    fill(tmp_path / "t.txt", None)
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(found, frame.fillna(FILL))


def test_arrays_keep_their_shape_and_type(tmp_path):
    array = np.arange(12, dtype="f4").reshape(3, 2, 2)
    array[1, 0, 1] = np.nan
    expected = np.nan_to_num(array, nan=FILL)
    np.save(tmp_path / "t.npy", array)
    found = np.load(fill(tmp_path / "t.npy", tmp_path / "o.npy"))
    np.testing.assert_array_equal(found, expected, strict=True)
    for form in (np.array, sparse.csr_matrix):
        cells = AnnData(form(array.reshape(3, 4)), uns={"note": "kept"})
        cells.write_h5ad(tmp_path / "t.h5ad")
        sheet = read(tmp_path / "t.h5ad", Layout())
        new = pd.DataFrame({"1": [np.nan, FILL, np.nan]}, sheet.cells.index)
        filling = Filling(sheet, select(sheet, Roles()), new)
        filling.write(tmp_path / "o.h5ad")
        filling.write(tmp_path / "o.csv")
        found = read_h5ad(tmp_path / "o.h5ad")
        assert found.uns["note"] == "kept" and type(found.X) is type(cells.X)
        for table in (found.to_df(), pd.read_csv(tmp_path / "o.csv", index_col=0)):
            np.testing.assert_array_equal(table, expected.reshape(3, 4))
