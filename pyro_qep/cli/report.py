"""The command ``report``: the page and the figures, from a saved model and any rows."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..estimators import QEPLVM
from ..text import listed
from . import inputs, results
from .tables import Dataset
from .tables.columns import resolve


def _summary(model: Path, lvm: QEPLVM) -> dict[str, Any]:
    """That of the run which saved the model, if it is still beside it."""
    try:
        found = json.loads(model.with_name("summary.json").read_text("utf-8"))
        return found if found["relevance"] == lvm.relevance_.tolist() else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _asked_for(data: Dataset, labels: list[str], summary: dict[str, Any]) -> Dataset:
    """A column that is merely in the file may be one that the fit dropped, so it stays out."""
    known = summary.get("left_out", {})
    kept = [
        name
        for name in data.side
        if name in labels
        or data.left_out[name] not in ("not chosen", "row names or labels")
        or known.get(name, "dropped" if name else "row names") != "dropped"
    ]
    if others := [name for name in data.side if name not in kept]:
        inputs.note(f"Not in the report, unless named by --label or --id: {listed(others, 30)}")
    label = summary.get("label", data.label)
    return replace(data, side=data.side[kept], label=label if label in kept else None)


def report(arguments: Namespace) -> None:
    from ..reports.document import Report, positions
    from ..reports.findings import Findings
    from .metadata import described

    out = arguments.out
    results.check_target(out / "report.html", arguments.table, arguments.model)
    lvm = QEPLVM.load(arguments.model)
    summary = _summary(arguments.model, lvm)
    data = inputs.load(arguments, lvm)
    axes = [*lvm.get_feature_names_out(), *(f"f{k + 1}" for k in range(lvm.n_components))]
    offered = [*data.side, *data.column_names(), "doubt", "oddness", *axes]
    labels = resolve(arguments.labels, offered, "--label")
    metadata = described(_asked_for(data, labels, summary))
    table = lvm._fit.read(inputs.table(data), **data.given())
    known = set() if metadata.names is None else set(metadata.names)
    wanted = [
        n for text in arguments.name_rows for n in ([text] if text in known else text.split(","))
    ]
    named = positions(wanted, metadata.names, range(1, len(table) + 1))
    found = Findings(lvm, table, metadata.frame, metadata.names, first=1, keep=named)
    earlier = [text for text in summary.get("warnings", ()) if text not in found.warnings]
    said = [*(f"When the model was fitted: {text}" for text in earlier), *arguments.warnings]
    labels = labels or metadata.labels
    made = Report(found, arguments.table.name, labels, arguments.axes, named, warnings=said)
    with results.staged(out) as scratch:
        made.save(scratch / "report.html")
        made.save(scratch / f"report.{arguments.format}")
        made.save_figures(scratch, arguments.format)
        names = sorted(path.name for path in scratch.iterdir())
        for name in names:
            results.check_target(out / name, arguments.table, arguments.model)
    print(f"Wrote {', '.join(names)} to {out}")
