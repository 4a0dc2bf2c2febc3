"""The flags that name columns for an option, as the estimator takes them."""

from argparse import Namespace
from fnmatch import fnmatchcase
from typing import Any

from .tables import Dataset, Roles
from .tables.columns import resolve

_BY_ROW = ("time", "sequence", "exposure")
_NUMERIC = ("continuous", "counts")


def _kinds(arguments: Namespace) -> tuple[str | None, list[tuple[str, str]]]:
    """The kind of all columns, and the kinds of some."""
    given = [text.rpartition("=") for text in vars(arguments).get("likelihood") or ()]
    overall, named = [k for n, _, k in given if not n], [(n, k) for n, _, k in given if n]
    if len(overall) > 1 or (named and overall == ["auto"]):
        raise ValueError("--likelihood takes one KIND for all columns; 'auto' stands alone")
    return next(iter(overall), None), named


def roles(arguments: Namespace, model: Any = None) -> Roles:
    """Which columns are what: as the flags say or, for a fitted model, as they were in training."""
    given = vars(arguments)
    found = Roles(given.get("columns"), arguments.drop, arguments.id, given.get("label"))
    found.censoring = given.get("command") in ("fit", "transform", "impute", "report")
    # A row that is only judged harms no other, and a detector is there to find odd values.
    found.any_cells = given.get("command") == "detect"
    found.any_rows = given.get("command") in ("detect", "transform", "predict")
    found.by_row = {role: given[role] for role in _BY_ROW if given.get(role)}
    if model is None:
        overall, named = _kinds(arguments)
        found.covariates, found.any_levels = (
            given.get("covariate", []),
            overall not in (None, *_NUMERIC),
        )
        found.levels = [
            names for names, kind in named if kind not in _NUMERIC and not _is_pattern(names)
        ]
        found.spellings = {n: _order(k) for names, k in named if "<" in k for n in names.split(",")}
        return found
    known = dict(getattr(model, "side_names_", {}))
    found.covariates = known.pop("covariates", [])
    found.by_row = {role: names[0] for role, names in known.items()} | found.by_row
    kinds = getattr(model, "likelihood_", {}).items()
    found.levels = [name for name, kind in kinds if kind not in _NUMERIC and isinstance(name, str)]
    if hasattr(model, "side_names_"):
        schema = model._fit.schema
        levels = zip(schema.labels, (kind.levels for kind in schema.columns.kinds), strict=False)
        known = {c["name"]: c.get("levels") for c in schema.side.covariates.columns} | dict(levels)
        found.spellings = {name: list(own) for name, own in known.items() if own}
    return found


def _order(kind: str) -> list[str]:
    return [part.strip() for part in kind.split("<")]


def _is_pattern(text: str) -> bool:
    return bool(set(text) & set("*?:"))


def _columns(text: str, names: list[str], flag: str) -> list[int]:
    """Names joined by commas, FIRST:LAST, or patterns."""
    found: list[str] = []
    for part in [text] if text in names else text.split(","):
        if part not in names and ":" in part:
            first, last = (names.index(resolve([n], names, flag)[0]) for n in part.split(":", 1))
            found += names[first : last + 1]
        else:
            found += [n for n in names if part not in names and fnmatchcase(n, part)] or resolve(
                [part], names, flag
            )
    places = {name: place for place, name in enumerate(names)}
    return [places[name] for name in dict.fromkeys(found)]


def options(arguments: Namespace, data: Dataset) -> dict[str, Any]:
    names = data.column_names()
    (overall, named), views = _kinds(arguments), vars(arguments).get("views")
    likelihood: Any = overall or "continuous"
    if named:
        likelihood = dict.fromkeys(range(len(names)), likelihood)
        for text, kind in named:
            levels = _order(kind) if "<" in kind else kind
            likelihood |= dict.fromkeys(_columns(text, names, "--likelihood"), levels)
    if views and len(dict(views)) < len(views):
        raise ValueError("--views names one view twice")
    columns = {name: _columns(text, names, "--views") for name, text in views or ()}
    return {"likelihood": likelihood, "views": columns or None, "bounds": bounds(arguments, data)}


def bounds(arguments: Namespace, data: Dataset) -> str | dict[int, Any] | None:
    given = vars(arguments).get("bounds") or ["auto"]
    names = data.column_names()
    if given in (["auto"], ["none"]):
        return "auto" if given == ["auto"] else None
    found: dict[int, Any] = {}
    for text in given:
        columns, _, ends = text.rpartition("=")
        try:
            low, high = (float(end) if end else None for end in ends.split(":"))
        except ValueError:
            columns = ""
        if not columns:
            raise ValueError(f"--bounds takes auto, none or COLUMNS=LOW:HIGH, not {text!r}")
        found |= dict.fromkeys(_columns(columns, names, "--bounds"), (low, high))
    return found
