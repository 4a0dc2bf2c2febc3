"""One function a command. ``impute``, ``detect`` and ``report`` have files of their own."""

import os
import shlex
import shutil
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from . import inputs, results, tables
from .tables import Dataset, Layout
from .tables.levels import is_missing, spelled_alike

if TYPE_CHECKING:
    from ..estimators import QEPLVM


def _fitted_or_kept(lvm: "QEPLVM", data: Dataset, out: Path) -> "QEPLVM":
    """Ctrl-C leaves the state in the user's checkpoint or, failing that, in one under ``out``."""
    asked = {"checkpoint": lvm.checkpoint, "checkpoint_every": lvm.checkpoint_every}
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(lvm.checkpoint or Path(scratch, "state"))
        if not lvm.checkpoint and not lvm.distributed:
            lvm.set_params(checkpoint=state, checkpoint_every=lvm.max_iter + 1)
        try:
            return lvm.fit(inputs.table(data), **data.given()).set_params(**asked)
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


def _fit_and_write(
    arguments: Namespace, data: Dataset, image_shape: tuple[int, int] | None = None
) -> None:
    import torch.distributed

    from ..jobs.dimension import dimension

    shared = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if shared:
        torch.distributed.init_process_group("gloo")
    elif vars(arguments).get("distributed"):
        raise ValueError("--distributed needs several processes: start the command by torchrun")
    lvm = inputs.estimator(arguments, data).set_params(distributed=shared)
    start = time.perf_counter()
    _fitted_or_kept(lvm, data, arguments.out)
    seconds = time.perf_counter() - start
    if shared:
        rank = torch.distributed.get_rank()
        torch.distributed.destroy_process_group()
        if rank:
            return
    results.write_fit(lvm, data, arguments, seconds, image_shape)
    print(
        f"The table has {lvm._fit.derived(dimension)}.\n"
        f"{lvm.n_active_dims_} of {lvm.n_components} axes active ({lvm._fit.describe_axes()}), "
        f"q = {lvm.q_:.2f}, "
        f"{lvm.n_iter_} steps in {seconds:.1f} s.\n"
        f"Wrote {', '.join(results.FIT_FILES)} to {arguments.out}.\n"
        f"Open {arguments.out / 'report.html'} in a browser."
    )


def fit(arguments: Namespace) -> None:
    for name in results.FIT_FILES:
        results.check_target(arguments.out / name, arguments.table)
    data = inputs.load(arguments)
    if data.label is not None and arguments.label is None:
        column = repr(data.label) if data.label else "the first column"
        inputs.note(f"Colouring by {column}; --label chooses another column.")
    _fit_and_write(arguments, data)


def demo(arguments: Namespace) -> None:
    from sklearn.datasets import load_digits

    for name in results.FIT_FILES:
        results.check_target(arguments.out / name)
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    side = pd.DataFrame({"digit": digits.astype(str)})
    data = Dataset(pixels, list(pixels.columns), side, "digit", None, {"digit": "label"})
    inputs.note(f"Fitting {len(pixels):,} handwritten digits of 8 by 8 pixels.")
    _fit_and_write(arguments, data, (8, 8))


def transform(arguments: Namespace) -> None:
    from ..estimators import QEPLVM
    from ..jobs.map import Map

    tables.check_format(arguments.out)
    results.check_target(arguments.out, arguments.table, arguments.model)
    lvm = QEPLVM.load(arguments.model)
    data = inputs.load(arguments, lvm)
    mean, std = lvm.transform(inputs.table(data), return_std=True, **data.given())
    found = mean, std, lvm._fit.derived(Map).chart.place(mean)
    results.write_one(results.embedding_table(data, *found), arguments.out)
    inputs.note(f"{lvm._fit.describe_axes()}.")


def train(arguments: Namespace) -> None:
    results.check_target(arguments.out / "classifier.qep", arguments.table)
    data = inputs.load(arguments)
    if data.label is None or data.left_out[data.label] not in ("label", "row names or labels"):
        raise ValueError("name the column of classes with --label")
    labels = data.side[data.label]
    unknown = is_missing(labels) | (labels == arguments.unlabeled)
    labels = spelled_alike(labels.mask(unknown), Layout(case=arguments.case))
    from ..estimators import QEPClassifier

    classifier = QEPClassifier(**inputs.options(arguments, QEPClassifier)).set_params(unlabeled="")
    classifier.fit(inputs.table(data), labels.mask(unknown, ""))
    with results.staged(arguments.out) as scratch:
        classifier.save(scratch / "classifier.qep", data=arguments.save_data)
    print(
        f"Trained {len(classifier.classes_)} classes on {(~unknown).sum():,} labelled and "
        f"{unknown.sum():,} unlabelled rows. Wrote {arguments.out / 'classifier.qep'}"
    )


def predict(arguments: Namespace) -> None:
    from ..estimators import QEPClassifier

    tables.check_format(arguments.out)
    results.check_target(arguments.out, arguments.table, arguments.model)
    classifier = QEPClassifier.load(arguments.model)
    data = inputs.load(arguments, classifier)
    found = classifier.predict_frame(inputs.table(data))
    results.write_one(tables.beside(data.side, found), arguments.out)


def validate(arguments: Namespace) -> None:
    names = "validation.csv", "validation.png", "nuts.nc"
    for name in names:
        results.check_target(arguments.out / name, arguments.table)
    data = inputs.load(arguments)
    from .. import validation
    from ..plots.report import validation_report

    inputs.note("Sampling.")
    result = validation.validate(data.values, **inputs.options(arguments, validation.run_nuts))
    with results.staged(arguments.out) as scratch:
        table = result.table.reset_index(names="quantity").assign(trusted=result.trusted)
        tables.write_table(table, scratch / names[0])
        validation_report(result).savefig(scratch / names[1])
        result.nuts.to_netcdf(str(scratch / names[2]), engine="h5netcdf")
    print(f"{result}\nWrote {', '.join(names)} to {arguments.out}")
