import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pyro_qep.cli.tables import Layout, Roles, beside, formats, read, select, write_table

CLEAN = "name,a,b\nx,1.5,2\ny,-0.25,\nz,3,1250.5\n"
VALUES = pd.DataFrame({"a": [1.5, -0.25, 3], "b": [2, np.nan, 1250.5]})
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def load(folder, text, roles=None, **layout):
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return select(read(path, Layout(**layout)), roles or Roles())


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "grouped": EUROPEAN.replace("1250", "1.250"),
    "quoted groups": CLEAN.replace("1250.5", '"1,250.5"'),
    "separator line": "sep=;\n" + EUROPEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Results, May\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "true minus": CLEAN.replace("-", "\u2212"),
    "R row names": CLEAN.removeprefix("name,"),
    **{
        f"missing {word}": CLEAN.replace(",\n", f",{word}\n")
        for word in ("NA", "n/a", "NULL", "?", "-", "#N/A")
    },
}


@pytest.mark.parametrize("kind", SAME)
def test_files_as_people_save_them(tmp_path, kind):
    data = load(tmp_path, SAME[kind])
    pd.testing.assert_frame_equal(data.values, VALUES)
    assert data.side.iloc[:, 0].tolist() == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("text", "message", "settled"),
    [
        (CLEAN.replace("1.5", "oops"), "'a', row 2 holds 'oops'", {"na": ["oops"]}),
        (CLEAN.replace("1.5", "15%"), "'15%'", None),
        ("a,b\n1-,2\n3-,4\n", "'1-'", None),
        (CLEAN.replace("1.5", "-inf"), "row 2.*infinite", None),
        (CLEAN.replace("1.5", "1e999"), "infinite", None),
        ("a;b\n1,250;2\n3,500;4\n", "--decimal", {"decimal": ","}),
        ("a;b\n1.250;2\n3.500;4\n", "--decimal", {"decimal": "."}),
        ("a;b\n1,5;2.5\n3;4\n", "mixes", None),
        ("1.5,2\n3,4\n5,6\n", "--header-row 0", {"header_row": 0}),
        (CLEAN + "Total,4.25,1252.5\n", "--skip-footer", {"skip_footer": 1}),
        (CLEAN + "Source: us\n", "line 5 has 1 fields", {"skip_footer": 1}),
        (CLEAN.replace("x", "é").encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        ("x\n1,5\n2,5\n3,5\n", "--sep", {"sep": ";"}),
        ("a,a\n1,2\n3,4\n", "named 'a'", None),
        ("a,b\nx,y\nz,w\n", "no numeric column", None),
        ('a,b,c\n1,2,"x\n3,4,y\n5,6,z\n', "quot", None),
        ("a,b\n", "no rows", None),
        ("", "empty", None),
    ],
)
def test_a_doubt_names_its_cause_and_its_flag(tmp_path, text, message, settled):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, text)
    if settled:
        assert len(load(tmp_path, text, **settled).values) >= 2


def test_roles(tmp_path):
    rows = [f"{i % 2},{i + 1},00{7 * i},{'pq'[i % 2]},{i / 3},{i * i},{i % 3}" for i in range(12)]
    text = "\n".join([",number,sample id,kind,a,b,label", *rows])
    data = load(tmp_path, text)
    assert data.names == ["a", "b"] and data.label == "label"
    assert data.side["sample id"][1] == "007"
    assert "Left out (identifier): 'number', 'sample id'" in data.describe()
    assert load(tmp_path, text, Roles(columns=["b,number"])).names == ["b", "number"]
    chosen = load(tmp_path, text, Roles(drop=["a"], label="kind", covariates=["label"]))
    assert chosen.names == ["b"] and chosen.label == "kind" and "a" not in chosen.side
    with pytest.raises(ValueError, match="Did you mean 'kind'"):
        load(tmp_path, text, Roles(label="kinds"))


def test_other_formats(tmp_path):
    import anndata

    frame = VALUES.set_axis(["x", "y", "z"])
    frame.to_excel(tmp_path / "t.xlsx", startrow=2)
    frame.to_parquet(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", frame)
    cells = anndata.AnnData(frame)
    cells.X = sparse.csr_matrix(cells.X)
    cells.write_h5ad(tmp_path / "t.h5ad")
    for path in list(tmp_path.iterdir()):
        data = select(read(path, Layout()), Roles())
        np.testing.assert_array_equal(
            data.values.toarray() if path.suffix == ".h5ad" else data.values, VALUES
        )
        assert path.suffix == ".npy" or (data.names, data.side[""].tolist()) == (
            ["a", "b"],
            ["x", "y", "z"],
        )
        path.write_bytes(b"damaged")
        with pytest.raises(ValueError, match=f"cannot read .*{path.name}"):
            read(path, Layout())


def test_a_large_text_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MOST_TEXT_BYTES", 10)
    with pytest.raises(ValueError, match="npy or Parquet"):
        load(tmp_path, CLEAN)


@given(
    st.lists(st.floats(allow_infinity=False), min_size=4, max_size=4),
    st.sampled_from([",.", ";,", "\t,", "|."]),
)
def test_any_floats_survive_any_dialect(tmp_path, numbers, marks):
    frame = pd.DataFrame({"a": [0.5, *numbers[:2]], "b": [2.5, *numbers[2:]]})
    text = frame.to_csv(index=False, sep=marks[0], decimal=marks[1], na_rep="NA")
    np.testing.assert_array_equal(load(tmp_path, text).values, frame)


def test_text_stays_text(tmp_path):
    side = pd.DataFrame({"=h": ["=1+1", "@x", "-1", "+a"], "z1": list("abcd")})
    write_table(beside(side, pd.DataFrame({"z1": [-1.5] * 4})), tmp_path / "out.csv")
    lines = ["'=h,z1_,z1", "'=1+1,a,-1.5", "'@x,b,-1.5", "-1,c,-1.5", "'+a,d,-1.5"]
    assert (tmp_path / "out.csv").read_text().splitlines() == lines
