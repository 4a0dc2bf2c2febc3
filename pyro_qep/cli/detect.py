"""The command ``detect``: fit or load a detector, and write the alarms for new rows."""

import zipfile
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from . import inputs, results, richer, tables
from .tables import Dataset

if TYPE_CHECKING:
    from ..estimators import QEPOutlierDetector

FILES = ("alarms.csv", "control_chart.png", "blame.png", "detector.qep")
_LEADING = 3


def _is_saved(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return path.suffix == ".qep"
    with zipfile.ZipFile(path) as archive:
        return "header.npy" in archive.namelist()


def _saved(arguments: Namespace) -> "QEPOutlierDetector":
    from ..estimators import QEPOutlierDetector

    inputs.refuse_fitting_flags(arguments, QEPOutlierDetector, "detector", "false_alarm_rate")
    given = inputs.options(arguments, QEPOutlierDetector)
    del given["random_state"]
    return QEPOutlierDetector.load(arguments.train).set_params(**given)


def _fitted(arguments: Namespace) -> "QEPOutlierDetector":
    if arguments.skip_rows:
        raise ValueError("--skip-rows cannot go with two tables, whose lines differ")
    data = inputs.load(Namespace(**vars(arguments) | {"table": arguments.train}))
    from ..estimators import QEPOutlierDetector

    given = inputs.options(arguments, QEPOutlierDetector)
    given["likelihood"] = richer.options(arguments, data)["likelihood"]
    return QEPOutlierDetector(**given).fit(inputs.table(data), **data.given())


def _alarms(detector: "QEPOutlierDetector", data: Dataset, surprise: pd.DataFrame) -> pd.DataFrame:
    scores = detector.score_samples(inputs.table(data), **data.given())
    found = {
        "row": np.arange(len(scores)) + 1,
        "p_value": detector.p_values(inputs.table(data), **data.given()),
        "alarm": (scores < detector.offset_).astype(int),
        "score": scores,
    }
    cells = surprise.to_numpy()
    for place, leading in enumerate(np.argsort(-np.abs(cells), 1).T[:_LEADING], 1):
        size = cells[np.arange(len(cells)), leading]
        found[f"column_{place}"] = np.where(np.isnan(size), "", surprise.columns[leading])
        found[f"surprise_{place}"] = size.round(2)
    return pd.DataFrame(found)


def detect(arguments: Namespace) -> None:
    saved = _is_saved(arguments.train)
    names = FILES[:-1] if saved else FILES
    for name in names:
        results.check_target(arguments.out / name, arguments.train, arguments.table)
    detector = _saved(arguments) if saved else _fitted(arguments)
    data = inputs.load(Namespace(**vars(arguments) | {"label": None, "drop": []}), detector)
    surprise = detector.explain(inputs.table(data), **data.given())
    surprise.columns = data.column_names()
    surprise.index, found = results.row_names(data), _alarms(detector, data, surprise)
    scores = found["score"].set_axis(surprise.index)
    from ..plots import alarms

    with results.staged(arguments.out) as scratch:
        tables.write_table(tables.beside(data.side, found), scratch / FILES[0])
        alarms.control_chart(scores, detector).savefig(scratch / FILES[1])
        alarms.blame(scores, surprise, detector).savefig(scratch / FILES[2])
        if not saved:
            detector.save(scratch / FILES[3])
    print(
        f"{found['alarm'].sum():,} of {len(found):,} rows raise an alarm; about "
        f"{detector.false_alarm_rate * len(found):,.1f} would if all were normal.\n"
        f"Wrote {', '.join(names)} to {arguments.out}"
    )
