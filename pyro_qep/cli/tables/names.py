"""What a file's name says of its format."""

from importlib.util import find_spec
from pathlib import Path

_PACKED = (".gz", ".bz2", ".xz", ".zip")
_FORMATS = {
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".npy": "npy",
    ".h5ad": "h5ad",
}
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_PACKAGES = {"xlsx": "openpyxl", "parquet": "pyarrow", "h5ad": "anndata"}
_OTHERS = {".xls", ".xlsm", ".ods", ".npz", ".qep", ".tar", ".tgz", ".zst", ".json", ".feather"}
_OTHERS |= {".arrow", ".h5", ".hdf5", ".pkl", ".mat", ".rds", ".sav", ".dta"}


def _inner(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _PACKED else path


def format_of(path: Path | None) -> str:
    """Any suffix that names no other format is text, as is standard output."""
    if path is None:
        return "text"
    suffix = _inner(path).suffix.lower()
    if suffix in _OTHERS or (suffix in _FORMATS and _inner(path) != path):
        kinds = "text, compressed or not, or an uncompressed xlsx, Parquet, npy or h5ad file"
        raise ValueError(f"cannot use {path}: a table is {kinds}")
    return _FORMATS.get(suffix, "text")


def separator_of(path: Path | None) -> str | None:
    return _SEPARATORS.get(_inner(path).suffix.lower()) if path else None


def extra_for(kind: str) -> str:
    return f"install pyro_qep with the extra [{'anndata' if kind == 'h5ad' else 'tables'}]"


def check_format(path: Path | None, like: Path | None = None) -> None:
    """Whether a table can be written there, ``like`` the file that it was read from."""
    kind = format_of(path)
    if kind in ("npy", "h5ad") and kind != format_of(like):
        raise ValueError(f"cannot write {path}: only impute writes {kind}, and only from {kind}")
    if kind in _PACKAGES and not find_spec(_PACKAGES[kind]):
        raise ValueError(f"cannot write {path}: {extra_for(kind)}")


def companion(path: Path, tag: str, suffix: str | None = None) -> Path:
    """Such as ``full_std.csv.gz`` beside ``full.csv.gz``."""
    stem = _inner(path).stem
    return path.with_name(f"{stem}_{tag}{suffix or path.name.removeprefix(stem)}")
