"""What the commands write. A failed run leaves an earlier one's files as they were."""

import json
import os
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..text import warn
from ..version import __version__
from . import inputs
from .tables import Dataset, beside, write_table

if TYPE_CHECKING:
    from ..estimators import QEPLVM

FIT_FILES = (
    "embedding.csv",
    "factors.csv",
    "loadings.csv",
    "model.qep",
    "outliers.csv",
    "report.html",
    "report.png",
    "summary.json",
)


def check_target(path: Path | None, *sources: Path | None) -> None:
    """Fail before the work, not after it."""
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists() and any(
        given and given.exists() and path.samefile(given) for given in sources
    ):
        raise ValueError(f"{path} is the input: choose another --out")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ValueError(f"cannot write {path}: {parent} is not a folder that can be written to")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give a scratch folder, whose files move into ``folder`` once all are written.

    Each takes the permissions of the file that it replaces.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=folder) as scratch:
        yield Path(scratch)
        for file in list(Path(scratch).iterdir()):
            target = folder / file.name
            if target.exists():
                shutil.copymode(target, file)
            os.replace(file, target)


def unused(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not name.exists())


def write_one(frame: pd.DataFrame, path: Path | None) -> None:
    """To a file or, with ``None``, to standard output."""
    if path is None:
        write_table(frame, None)
        return
    with staged(path.parent) as scratch:
        write_table(frame, scratch / path.name)


def write_json(content: dict[str, Any], path: Path) -> None:
    text = json.dumps({"version": __version__} | content, indent=2, ensure_ascii=False)
    path.write_text(text + "\n", "utf-8")


def row_names(data: Dataset) -> pd.Index:
    """The first column of text that tells the rows apart or, failing that, their numbers."""
    named = (pd.Index(column) for _, column in data.side.items() if column.is_unique)
    return next(named, pd.RangeIndex(1, data.values.shape[0] + 1))


def embedding_table(data: Dataset, mean: np.ndarray, *std_and_map: np.ndarray) -> pd.DataFrame:
    names = [f"z{i + 1}" for i in range(mean.shape[1])]
    columns = [*names, *(f"{name}_std" for name in names), "map1", "map2"]
    values = np.hstack([mean, *std_and_map])
    return beside(data.side, pd.DataFrame(values, columns=columns))


def write_fit(
    lvm: "QEPLVM",
    data: Dataset,
    arguments: Namespace,
    seconds: float,
    image_shape: tuple[int, int] | None,
) -> None:
    """If the report fails or is interrupted, the model is kept, and replaces no earlier one."""
    folder = arguments.out
    try:
        with staged(folder) as scratch:
            lvm.save(scratch / "model.qep", data=arguments.save_data)
            _write_results(lvm, data, arguments, scratch, seconds, image_shape)
    except (Exception, KeyboardInterrupt) as error:
        earlier = any((folder / name).exists() for name in FIT_FILES)
        path = unused(folder / ("unreported.qep" if earlier else "model.qep"))
        lvm.save(path, data=arguments.save_data)
        kept = f"while the results were written. The fitted model is kept in {path}"
        if isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(kept) from None
        raise RuntimeError(f"{type(error).__name__}: {error}, {kept}") from error


def _write_results(
    lvm: "QEPLVM",
    data: Dataset,
    arguments: Namespace,
    scratch: Path,
    seconds: float,
    image_shape: tuple[int, int] | None,
) -> None:
    from ..reports import Report
    from ..reports.findings import Findings
    from .metadata import described

    table = lvm._fit.read(inputs.table(data), **data.given())
    metadata = described(data)
    found = Findings(lvm, table, metadata.frame, metadata.names, first=1, trained=True)
    for message in found.warnings:
        warn(message)
    factors = found.factors
    names = np.array(data.column_names())
    filled = np.nan_to_num(found.surprise)
    odd = {"row": found.numbers, "row_score": found.oddness}
    odd |= {"worst_column": names[filled.argmax(1)], "worst_cell_score": filled.max(1)}
    summary = {
        "dimension": lvm.dimension_,
        "dimension_range": lvm.dimension_range_,
        "n_rows": len(table),
        "n_columns": lvm.n_features_in_,
        "n_active_dims": lvm.n_active_dims_,
        "axis_kinds": dict(zip(lvm.get_feature_names_out(), lvm.axis_kinds_, strict=True)),
        "q": lvm.q_,
        "latent_q": lvm.latent_q_,
        "noise": lvm.noise_,
        "explained_variance_ratio": lvm.explained_variance_ratio_.tolist(),
        "relevance": lvm.relevance_.tolist(),
        "bound_per_standardised_row": float(lvm.elbo_history_[-8:].mean()) if lvm.n_iter_ else None,
        "n_iter": lvm.n_iter_,
        "converged": lvm.converged_,
        "seconds": round(seconds, 1),
        "options": {
            n: v for n, v in lvm.get_params().items() if isinstance(v, str | int | float | tuple)
        },
        "likelihood": dict(zip(names.tolist(), lvm.likelihood_.values(), strict=True)),
        "view_relevance": lvm.view_relevance_.T.to_dict("list"),
        "label": data.label,
        "columns": data.names,
        "left_out": data.left_out,
        "factors": json.loads(factors.summary.drop(columns="strongest").to_json(orient="index")),
        "warnings": arguments.warnings,
    }
    embedding = embedding_table(data, lvm.embedding_, lvm.embedding_std_, lvm.map_)
    if hasattr(lvm, "jump_proba_"):
        embedding = beside(embedding, pd.DataFrame({"jump_proba": lvm.jump_proba_}))
    write_table(embedding, scratch / "embedding.csv")
    side = data.side.iloc[found.rows].reset_index(drop=True)
    write_table(beside(side, pd.DataFrame(odd)), scratch / "outliers.csv")
    scores = pd.concat([factors.scores, factors.std.add_suffix("_std")], axis=1)
    write_table(beside(data.side, scores.reset_index(drop=True)), scratch / "factors.csv")
    loadings = factors.loadings.set_axis(names).reset_index(names="column")
    write_table(loadings, scratch / "loadings.csv")
    title = arguments.table.name if "table" in arguments else "Handwritten digits"
    made = Report(found, title, metadata.labels, shape=image_shape, warnings=arguments.warnings)
    made.save(scratch / "report.html")
    made.save(scratch / "report.png")
    write_json(summary, scratch / "summary.json")
