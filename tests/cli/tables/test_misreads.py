"""Files that could be misread give the clean table, or a cause and an option that works."""

import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets

from pyro_qep.cli.parser import make_parser
from pyro_qep.cli.tables import Layout, Roles, formats, read, select, write_table

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(RNG.normal(5, 1, (30, 3)).round(3), columns=list("abc"))
NAMED = CLEAN.set_axis(pd.Index([f"s{i}" for i in range(30)], name="name"))
TEXT = CLEAN.to_csv(index=False)
HEAD, ROWS = TEXT.split("\n", 1)
DISTINCT = RNG.choice(np.arange(10_000, 99_999), 30, replace=False)
DAYS = pd.date_range("2024-01-05", periods=30, freq="11D")


@pytest.fixture
def load(tmp_path):
    def load(table, flags="", suffix=".csv", **roles):
        path = tmp_path / f"t{suffix}"
        if isinstance(table, str):
            path.write_text(table, "utf-8")
        else:
            write = {".xlsx": table.to_excel, ".parquet": table.to_parquet}.get(
                suffix, table.to_csv
            )
            write(path, index=table.index.name is not None)
        options = vars(make_parser().parse_args(["fit", "t", "--out", "o", *flags.split()]))
        return select(read(path, Layout(**{n: options[n] for n in vars(Layout())})), Roles(**roles))

    return load


def same(data, frame=CLEAN):
    assert data.names == list(frame)
    np.testing.assert_allclose(data.values, frame.astype(float), rtol=1e-12)


def advice(load, table, suffix=".csv"):
    """The options that the refusal names, with their values."""
    with pytest.raises(ValueError) as refusal:
        load(table, suffix=suffix)
    return re.findall(r"--[a-z-]+[ =][-\d.,e+]*\d", str(refusal.value))


def below(frame, rows):
    return pd.concat([frame, rows]).rename_axis(frame.index.name)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("frame", [CLEAN, NAMED], ids=["bare", "named"])
@pytest.mark.parametrize("kinds", ["sum", "median", "std", "mean std", "min max mean sem"])
def test_summaries_are_known_by_their_values(load, suffix, frame, kinds):
    if frame is CLEAN and "min" in kinds:
        kinds = "mean min max"
    table = below(frame, frame.agg(kinds.split()).round(2).rename(str.upper))
    skip, keep = advice(load, table, suffix)
    assert skip == f"--skip-footer {len(kinds.split())}"
    same(load(table, skip, suffix))
    same(load(table, keep, suffix), table)


SUMS = NAMED.sum().to_frame("Summe").T
SUMMARISED = {
    "describe": below(NAMED, NAMED.describe()),
    "on top": pd.concat([SUMS, NAMED]).rename_axis("name"),
    "subtotals": pd.concat(
        [NAMED[:9], NAMED[:9].agg(["sum"]), NAMED[9:], NAMED[9:].agg(["sum"])]
    ).rename_axis("name"),
    "sums and a mean": below(NAMED, SUMS.assign(c=CLEAN["c"].mean())),
    "one sum": below(NAMED, SUMS[["b"]]),
    "a note": below(NAMED, SUMS * np.nan),
    "label among numbers": TEXT + "Total (n=30),{:.1f},{:.1f}\n".format(*CLEAN.sum()[1:]),
}


@pytest.mark.parametrize("kind", SUMMARISED)
def test_other_summaries(load, kind):
    same(load(SUMMARISED[kind], advice(load, SUMMARISED[kind])[0]))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("code", [-999, -9999, 999, 99, -1, -999.25, -32768, 1e30])
def test_codes_for_missing_values(load, code, suffix):
    hidden = np.arange(90).reshape(30, 3) % 10 == 0
    table = CLEAN.mask(hidden, code)
    missing, keep = advice(load, table, suffix)
    assert missing == f"--na={code}"
    same(load(table, missing, suffix), CLEAN.mask(hidden))
    same(load(table, keep, suffix), table)


NAMING = {
    **dict.fromkeys(["PatientId", "sample_no", "barcode", "Subject", "ID_visit", "MRN"], DISTINCT),
    "patientid": np.repeat(DISTINCT[:10], 3),
    "SampleID": np.r_[np.nan, DISTINCT[1:]],
    "tube": 4_006_381_000_000 + DISTINCT,
    "shuffled": RNG.permutation(30),
    **{
        form: DAYS.strftime(form).astype(int) for form in ("%Y%m%d", "%d%m%Y", "%Y%m", "%Y%m%d%H%M")
    },
    "visit date": 45_000 + DISTINCT // 100,
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("name", NAMING)
def test_identifiers_and_dates_are_left_out(load, name, suffix):
    table = CLEAN.assign(**{name: NAMING[name]})
    data = load(table, suffix=suffix)
    same(data)
    assert name in data.side and data.label is None and "--keep-columns" in data.describe()[-1]
    table = table.rename(columns=lambda name: name.replace(" ", "_"))
    same(load(table, f"--keep-columns {table.columns[-1]}", suffix), table)


ORDINARY = {
    "measurements": CLEAN.assign(mass=DISTINCT, price=100 * DISTINCT, lipid=DISTINCT, Id2=DISTINCT),
    "years": CLEAN.assign(
        year=range(1990, 2020), age=[99, 99, *range(60, 88)], cell_number=DISTINCT
    ),
    "levels": CLEAN.assign(sign=[-1, 1] * 15, grade=[-1, 0, 1, 2, 3, 4] * 5, constant=999),
    "zeros": CLEAN.assign(
        d=[0, 1000.5, 1001.5] * 10, e=[65535, 10, 12] * 10, f=[0] * 28 + [99] * 2
    ),
    "near the mean": below(CLEAN, CLEAN.agg(["mean"]).round(3) + 0.02),
    "a firm named Total": NAMED.rename({"s29": "Total"}),
    "tiny": pd.DataFrame({"a": [1, 2, 3, 6], "b": [2, 2, 1, 5]}),
    "ramp": pd.DataFrame(np.outer(np.linspace(0.5, 9, 6), [1, 2, 3, 4]), columns=list("abcd")),
    "grid": pd.DataFrame(np.indices((3,) * 5).reshape(5, -1).T, columns=list("abcde")),
    "pixels": datasets.load_digits(as_frame=True).data[:200] * 11,
    "iris": datasets.load_iris(as_frame=True).data,
    "wine": datasets.load_wine(as_frame=True).data,
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_data_raises_no_alarm(load, kind):
    same(load(ORDINARY[kind]), ORDINARY[kind])


def savetxt(**options):
    np.savetxt(text := io.StringIO(), CLEAN, **options)
    return text.getvalue()


READ = {
    **{
        t: CLEAN.assign(gene=t).to_csv(index=False)
        for t in ("ENSG7|TP7", "x7;y", "1|2|3|4", "a 1 b")
    },
    "commas in text": CLEAN.assign(note="1,2,x").to_csv(index=False, sep="\t"),
    "R": '"a" "b" "c"\n' + NAMED.to_csv(sep=" ", header=False, quoting=2),
    "savetxt": savetxt(header="a b c"),
    "savetxt with commas": savetxt(header="a,b,c", delimiter=","),
    "to_string": CLEAN.to_string(),
    "to_string, no index": CLEAN.to_string(index=False),
    "to_string, named index": NAMED.assign(
        **{"home town": ["New York", "Bergen"] * 15}
    ).to_string(),
    "dotted dates": CLEAN.assign(day=DAYS.strftime("%d.%m.%Y")).to_csv(index=False),
    "to_string, title": "Results\n\n" + CLEAN.assign(**{"in town": "x"}).to_string(),
    "no units": f"{HEAD}\n-,-,-\n{ROWS}",
    "units of 1": f"{HEAD}\nmg/dL,1,1\n{ROWS}",
    "units": f"{HEAD}\nmm,kg,°C\n{ROWS}",
    "units in brackets": f"{HEAD}\n[au],,(counts)\n{ROWS}",
    "joined": CLEAN[:15].to_csv(index=False) + "\ufeff" + CLEAN[15:].to_csv(index=False),
}


@pytest.mark.parametrize("kind", READ)
def test_ordinary_files_are_read(load, kind):
    same(load(READ[kind]))


def test_savetxt_needs_no_header(load):
    np.testing.assert_array_equal(load(savetxt()).values, CLEAN)


def test_two_lines_of_text_name_both_causes(load):
    for title in ("Results,May,Lab 3\n", "Run,12,2024\n"):
        same(load(title + TEXT, advice(load, title + TEXT)[0]))
    described = f"{HEAD}\nlength,width,depth\n{ROWS}"
    same(load(described, advice(load, described)[1]))
    with pytest.raises(ValueError, match="line 32 repeats the header in another order"):
        load(TEXT + "b,a,c\n" + ROWS)


@pytest.mark.parametrize("packing", [".gz", ".bz2", ".xz", ".zip"])
def test_compressed_text(load, packing):
    same(load(CLEAN, suffix=".csv" + packing))


def test_the_limit_is_on_what_a_file_unpacks_to(load, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MOST_TEXT_BYTES", 8000)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"1,2\n" * 10**6)[:-9])  # The end is never read.
    with pytest.raises(ValueError, match="npy or Parquet"):
        read(tmp_path / "t.gz", Layout())
    with pytest.raises(ValueError, match="npy or Parquet"):
        load(CLEAN, suffix=".xlsx")


@st.composite
def tables(draw, least=2):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.integers(least, 60))
    kinds = [
        lambda: rng.normal(5, 1, n).round(3),
        lambda: rng.lognormal(0, 2, n),
        lambda: rng.poisson(3, n),
        lambda: rng.integers(0, 2, n),
        lambda: rng.integers(2500, 6500, n),
    ]
    chosen = [kinds[0], *draw(st.lists(st.sampled_from(kinds), min_size=2, max_size=5))]
    return pd.DataFrame({f"v{i}": kind() for i, kind in enumerate(chosen)})


@settings(max_examples=40)
@given(tables(), st.sampled_from(",;\t| "), st.sampled_from(".,"), st.text("x7|;, ", max_size=6))
def test_any_table_survives_any_dialect_and_text(load, frame, sep, decimal, text):
    table = frame.assign(note=[f"t{text}{i}" for i in range(len(frame))])
    same(load(table.to_csv(index=False, sep=sep, decimal=decimal), f"--decimal {decimal}"), frame)


@settings(max_examples=20)
@given(tables(10), st.sampled_from(["sum", "mean", "median", "std"]), st.integers(2, 6))
def test_any_named_summary_is_found(load, frame, kind, places):
    frame = frame.rename(lambda i: f"s{i}").rename_axis("name")
    table = below(frame, frame.agg([kind]).round(places))
    same(load(table, advice(load, table)[0]), frame)


@settings(max_examples=150)
@given(st.text('ab1290,,;. \n\n\n\t"#-e', max_size=60), st.sampled_from([None, 0, 1]))
def test_any_text_gives_numbers_or_a_cause(tmp_path, text, header_row):
    (tmp_path / "t.csv").write_text(text)
    try:
        data = select(read(tmp_path / "t.csv", Layout(header_row=header_row)), Roles())
    except ValueError as error:
        assert re.search("--|line|empty|no rows|named|infinite", str(error))
    else:
        assert not np.isinf(data.values.to_numpy()).any()


@pytest.mark.parametrize(("dtype", "code"), [("i2", -999), ("f4", -999.9), ("f8", 9999)])
@pytest.mark.parametrize("suffix", [".npy", ".h5ad"])
def test_a_code_in_a_matrix_is_named_and_can_be_missing(tmp_path, suffix, dtype, code):
    clean, path = (3 * CLEAN).to_numpy(dtype), tmp_path / f"t{suffix}"
    gaps = np.arange(clean.size).reshape(clean.shape) % 10 == 0
    coded = np.where(gaps, code, clean).astype(dtype)
    np.save(path, coded) if suffix == ".npy" else AnnData(coded).write_h5ad(path)
    with pytest.raises(ValueError, match=f"--na={code}"):
        select(read(path, Layout()), Roles())
    found = select(read(path, Layout(na=[str(code)])), Roles()).values
    np.testing.assert_array_equal(found, np.where(gaps, np.nan, clean))
    kept = select(read(path, Layout(keep_value=[coded[0, 0].item()])), Roles()).values
    np.testing.assert_array_equal(kept, coded)


def annotated(*rows, first=True):
    body = [f"s{i},{'uv'[i % 2]},{row}" for i, row in enumerate(ROWS.split())]
    return "\n".join([f"name,site,{HEAD}", *([*rows, *body] if first else [*body, *rows])])


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    "rows", ["LOD,,0.1,0.5,1", "LOQ,u,5,5,5", "Grenze,,4,5,6", "blank,u,0,0,1 dilution,,10,10,20"]
)
def test_rows_that_describe_the_columns(load, rows, first):
    table = annotated(*rows.split(), first=first)
    skip, keep = advice(load, table)
    same(load(table, skip))
    assert len(load(table, keep).values) == len(CLEAN) + len(rows.split())


@pytest.mark.parametrize("row", ["control,u,4.1,5.2,6.3", "s99,,4.1,5.2,6.3", "s99,u,0.1,0.5,1"])
def test_a_row_that_is_odd_in_one_way_is_data(load, row):
    assert len(load(annotated(row)).values) == len(CLEAN) + 1


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5.77%", "-0.5 %", "NA"], [5.77, -0.5, np.nan]),
        (["$5,510.25", "-$3", "$-4", "($1,200)"], [5510.25, -3, -4, -1200]),
        (["5.510,25 €", "3 €"], [5510.25, 3]),
    ],
)
def test_a_sign_that_a_whole_column_has(load, cells, values):
    data = load(pd.DataFrame({"a": cells, "name": "x"}))
    same(data, pd.DataFrame({"a": values}))
    assert "sign: 'a'" in data.describe()[-1]


@pytest.mark.parametrize("cells", [["5%", "0.05", "7%"], ["$5", "€6", "$7"], ["0.05", "5%", "7%"]])
def test_mixed_signs_are_refused(load, cells):
    with pytest.raises(ValueError, match="one unit"):
        load(pd.DataFrame({"a": cells}))


def test_levels_that_differ_in_case(load):
    def levels(words, flags="", **roles):
        table = CLEAN.assign(d=np.resize(words.split(), len(CLEAN)))
        return set(load(table, flags, any_levels=True, **roles).values["d"])

    assert levels("yes Yes no No yes no") == {"yes", "no"}
    assert levels("YES NO", spellings={"d": ["no", "yes"]}) == {"yes", "no"}
    with pytest.raises(ValueError, match="--case ignore"):
        levels("AA Aa aa")
    assert levels("AA Aa aa", "--case keep") == {"AA", "Aa", "aa"}
    assert levels("male Male male female", "--case ignore") == {"male", "female"}


def test_our_own_files_read_back(load, tmp_path):
    table = CLEAN.set_axis(["=a", "-b", "+c"], axis=1).assign(**{"@d": ["+", "-", "+/-"] * 10})
    write_table(table, tmp_path / "own.csv")
    pd.testing.assert_frame_equal(
        load((tmp_path / "own.csv").read_text(), levels=["@d"]).values, table
    )


@pytest.mark.parametrize("roles", [{"label": "a,b"}, {"by_row": {"time": "a,b"}}])
def test_a_flag_for_one_column_refuses_two(load, roles):
    with pytest.raises(ValueError, match="takes one column, not 'a,b'"):
        load(CLEAN, **roles)


@pytest.mark.parametrize("row", ["fault,,90,80,70", "s30,u,999,999,-999", "LOD,,0.1,0.5,1"])
def test_rows_to_be_judged_are_kept_whatever_they_hold(load, row):
    with pytest.warns(UserWarning, match="taken as data"):
        data = load(annotated(row, first=False), any_rows=True, any_cells=True)
    assert data.values.iloc[-1].tolist() == [float(cell) for cell in row.split(",")[2:]]
