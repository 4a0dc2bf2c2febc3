"""One function a command. Notes go to standard error, so that a table can be piped."""

import inspect
import os
import shlex
import shutil
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch.distributed

from .. import validation
from ..data.arrays import Named, TableLike
from ..estimators import QEPLVM, QEPClassifier
from ..jobs.map import Map
from . import results, richer, tables
from .tables import Dataset, Layout
from .tables.levels import is_missing, spelled_alike


def _note(*lines: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(*lines, sep="\n", file=sys.stderr)


def _options(arguments: Namespace, target: Any) -> dict[str, Any]:
    names = inspect.signature(target).parameters
    return {n: v for n, v in vars(arguments).items() if n in names and v is not None}


def _load(arguments: Namespace, model: Any = None) -> Dataset:
    """The table as the options describe it or, for a fitted model, the columns that it needs."""
    given = vars(arguments)
    layout = Layout(**{part.name: given[part.name] for part in fields(Layout)})
    sheet = tables.read(arguments.table, layout)
    roles, flag = richer.roles(arguments, model), "--columns"
    if hasattr(model, "feature_names_in_") and (sheet.matrix is None or sheet.matrix_names):
        roles.columns, flag = list(model.feature_names_in_), "the model"
    data = tables.select(sheet, roles, flag)
    if flag == "the model" and isinstance(data.values, pd.DataFrame):
        data.values.columns = roles.columns  # as the model spells them
        if data.censored is not None:
            data.censored.columns = roles.columns
    _note(*data.describe())
    return data


def _table(data: Dataset) -> TableLike:
    """With the names of a sparse matrix's columns."""
    if data.names is None or isinstance(data.values, pd.DataFrame):
        return data.values
    return Named(data.values, data.names)


def _estimator(arguments: Namespace, data: Dataset, **more: Any) -> QEPLVM:
    return QEPLVM(**_options(arguments, QEPLVM) | richer.options(arguments, data) | more)


def _fitted(lvm: QEPLVM, data: Dataset) -> QEPLVM:
    return lvm.fit(_table(data), **data.given())


def _fitted_or_kept(lvm: QEPLVM, data: Dataset, out: Path) -> QEPLVM:
    """Ctrl-C leaves the state in the user's checkpoint or, failing that, in one under ``out``."""
    asked = {"checkpoint": lvm.checkpoint, "checkpoint_every": lvm.checkpoint_every}
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(lvm.checkpoint or Path(scratch, "state"))
        if not lvm.checkpoint and not lvm.distributed:
            lvm.set_params(checkpoint=state, checkpoint_every=lvm.max_iter + 1)
        try:
            return _fitted(lvm, data).set_params(**asked)
        except KeyboardInterrupt:
            if not state.exists():
                raise KeyboardInterrupt("before there was any state to keep") from None
            if not asked["checkpoint"]:
                out.mkdir(parents=True, exist_ok=True)
                state = Path(shutil.move(state, results.unused(out / "interrupted.ckpt")))
            raise KeyboardInterrupt(
                f"with the fit's state kept in {state} and no result replaced. To resume, run the "
                f"same command with --checkpoint {shlex.quote(str(state))}"
            ) from None


def _fit_and_write(arguments: Namespace, data: Dataset, image_shape: Any = None) -> None:
    shared = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if shared:
        torch.distributed.init_process_group("gloo")
    elif vars(arguments).get("distributed"):
        raise ValueError("--distributed needs several processes: start the command by torchrun")
    lvm, start = _estimator(arguments, data, distributed=shared), time.perf_counter()
    _fitted_or_kept(lvm, data, arguments.out)
    seconds = time.perf_counter() - start
    if shared:
        rank = torch.distributed.get_rank()
        torch.distributed.destroy_process_group()
        if rank:
            return
    results.write_fit(lvm, data, arguments.out, seconds, image_shape)
    print(
        f"{lvm.n_active_dims_} of {lvm.n_components} axes active, q = {lvm.q_:.2f}, "
        f"{lvm.n_iter_} steps in {seconds:.1f} s.\n"
        f"Wrote {', '.join(results.FIT_FILES)} to {arguments.out}"
    )


def fit(arguments: Namespace) -> None:
    for name in results.FIT_FILES:
        results.check_target(arguments.out / name, arguments.table)
    data = _load(arguments)
    if data.label is not None and arguments.label is None:
        column = repr(data.label) if data.label else "the first column"
        _note(f"Colouring by {column}; --label chooses another column.")
    _fit_and_write(arguments, data)


def demo(arguments: Namespace) -> None:
    from sklearn.datasets import load_digits

    for name in results.FIT_FILES:
        results.check_target(arguments.out / name)
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    side = pd.DataFrame({"digit": digits.astype(str)})
    data = Dataset(pixels, list(pixels.columns), side, "digit", None, {"digit": "label"})
    _note(f"Fitting {len(pixels):,} handwritten digits of 8 by 8 pixels.")
    _fit_and_write(arguments, data, (8, 8))


def transform(arguments: Namespace) -> None:
    results.check_target(arguments.out, arguments.table, arguments.model)
    lvm = QEPLVM.load(arguments.model)
    data = _load(arguments, lvm)
    mean, std = lvm.transform(data.values, return_std=True, **data.given())
    found = mean, std, lvm._fit.derived(Map).chart.place(mean)
    results.write_tables({arguments.out: results.embedding_table(data, *found)})


def impute(arguments: Namespace) -> None:
    out = arguments.out
    paths = [out, out.with_stem(f"{out.stem}_std")] if out else [None]
    if (count := arguments.draws or 0) and not out:
        raise ValueError("--draws writes several files, so it needs --out")
    paths += [out.with_stem(f"{out.stem}_{k + 1:0{len(str(count))}}") for k in range(count)]
    picture = out.with_name(f"{out.stem}_draws.png") if count else None
    for path in [*paths, picture]:
        results.check_target(path, arguments.table, arguments.model)
    lvm = QEPLVM.load(arguments.model) if arguments.model else None
    data = _load(arguments, lvm)
    lvm = lvm or _fitted(_estimator(arguments, data), data)
    parts = lvm.impute(data.values, return_std=True, **data.given())
    given = data.values, count, arguments.random_state
    drawn = lvm.sample_imputations(*given, **data.given()) if count else []
    names = data.names or [f"x{i + 1}" for i in range(lvm.n_features_in_)]
    frames = [pd.DataFrame(part).set_axis(names, axis=1) for part in (*parts, *drawn)]
    beside = (tables.beside(data.side, frame) for frame in frames)
    results.write_tables(dict(zip(paths, beside, strict=False)))
    where = f" Wrote {paths[0]}, and their spreads to {paths[1]}" if out else ""
    where += f". The draws are {paths[2]} to {paths[-1].name}" if count else ""  # type: ignore[union-attr]
    if picture:
        results.write_draws(frames[0].mask(frames[1] > 0), frames[2:], picture)
    _note(f"Filled {np.count_nonzero(parts[1]):,} cells.{where}")


def train(arguments: Namespace) -> None:
    results.check_target(arguments.out / "classifier.qep", arguments.table)
    data = _load(arguments)
    if data.label is None or data.left_out[data.label] not in ("label", "row names or labels"):
        raise ValueError("name the column of classes with --label")
    labels = data.side[data.label]
    unknown = is_missing(labels) | (labels == arguments.unlabeled)
    labels = spelled_alike(labels.mask(unknown), Layout(case=arguments.case))
    classifier = QEPClassifier(**_options(arguments, QEPClassifier)).set_params(unlabeled="")
    classifier.fit(_table(data), labels.mask(unknown, ""))
    with results.staged(arguments.out) as scratch:
        classifier.save(scratch / "classifier.qep")
    print(
        f"Trained {len(classifier.classes_)} classes on {(~unknown).sum():,} labelled and "
        f"{unknown.sum():,} unlabelled rows. Wrote {arguments.out / 'classifier.qep'}"
    )


def predict(arguments: Namespace) -> None:
    results.check_target(arguments.out, arguments.table, arguments.model)
    classifier = QEPClassifier.load(arguments.model)
    data = _load(arguments, classifier)
    found = classifier.predict_frame(data.values)
    results.write_tables({arguments.out: tables.beside(data.side, found)})


def validate(arguments: Namespace) -> None:
    from ..plots.report import validation_report

    names = "validation.csv", "validation.png", "nuts.nc"
    for name in names:
        results.check_target(arguments.out / name, arguments.table)
    data = _load(arguments)
    _note("Sampling.")
    result = validation.validate(data.values, **_options(arguments, validation.run_nuts))
    with results.staged(arguments.out) as scratch:
        table = result.table.reset_index(names="quantity").assign(trusted=result.trusted)
        tables.write_csv(table, scratch / names[0])
        validation_report(result).savefig(scratch / names[1])
        result.nuts.to_netcdf(str(scratch / names[2]), engine="h5netcdf")
    print(f"{result}\nWrote {', '.join(names)} to {arguments.out}")
