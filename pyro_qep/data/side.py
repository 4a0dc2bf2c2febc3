"""Side information: what users know of each row, besides its cells."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from ..text import listed, warn
from . import by_row
from .arrays import to_numpy
from .frames import aligned, declared_levels, plain
from .rows import EXTRA

NAMES: tuple[str, ...] = (
    "covariates",
    "prior_mean",
    "prior_std",
    "time",
    "sequence",
    "exposure",
    "extra",
)
NAMES += ("censored",)  # It has an entry for each cell, so the table's schema encodes it.
_NAMED = ("time", "sequence", "exposure")  # A model keeps their columns' names.
MOST_LEVELS = 500
Method = TypeVar("Method", bound=Callable[..., Any])


def outside_inference_mode(method: Method) -> Method:
    """Fits and new rows need gradients, which tensors made in inference mode can never have."""
    return torch.inference_mode(False)(method)


def with_side(method: Method) -> Method:
    """Show ``**side`` as named arguments, which are all that metadata routing sees.

    The method gets them in the order of X's rows.
    """
    *given, _ = (signature := inspect.signature(method)).parameters.values()
    named = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in NAMES]
    signature = signature.replace(parameters=[*given, *named])

    @wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        X = signature.bind(*args, **kwargs).arguments.get("X")
        kwargs |= {name: aligned(kwargs[name], X, name) for name in NAMES if name in kwargs}
        return outside_inference_mode(method)(*args, **kwargs)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked  # type: ignore[return-value]


@dataclass
class Side:
    """What a fit learned of the side information, so that new rows' is encoded alike."""

    n_components: int
    covariates: "Covariates"
    given: dict[str, str] = field(default_factory=dict)  # the arguments below, and their columns
    dates: bool | str = False  # "dates" or "durations". True is either.
    extra: list[str] = field(default_factory=list)

    @classmethod
    def learn(cls, n_rows: int, n_components: int, **given: Any) -> "Side":
        used = {name: given[name] for name in _NAMED if given.get(name) is not None}
        names = {name: str(getattr(part, "name", None) or name) for name, part in used.items()}
        dates = "time" in used and by_row.times(used["time"], n_rows)[1]
        extra = [] if given.get("extra") is None else list(by_row.extras(given["extra"], n_rows))
        covariates = Covariates.learn(given.get("covariates"), n_rows)
        return cls(n_components, covariates, names, dates, extra)

    @property
    def names(self) -> dict[str, list[str]]:
        """The named columns that new rows must come with, by argument."""
        names = {"covariates": self.covariates.names} if self.covariates.columns else {}
        return names | {argument: [name] for argument, name in self.given.items()}

    @property
    def timed(self) -> bool:
        return bool(self.given.keys() & {"time", "sequence"})

    def encode(self, n_rows: int, **given: Any) -> dict[str, np.ndarray]:
        found = {"covariates": self.covariates.encode(given.get("covariates"), n_rows)}
        for name in ("prior_mean", "prior_std"):
            found[name] = check_prior(given.get(name), name, n_rows, self.n_components)
        for name in _NAMED:
            if given.get(name) is None and name in self.given and name != "sequence":
                raise ValueError(f"the model was fitted with {name}: pass it too")
            if (
                given.get(name) is not None
                and name not in self.given
                and (name != "sequence" or not self.timed)
            ):
                raise ValueError(f"the model was fitted without {name}")
        if self.timed:
            found["time"], dates = by_row.times(given.get("time"), n_rows)
            if self.dates not in (dates, bool(dates)):
                wanted = "dates" if self.dates is True else self.dates or "numbers"
                raise ValueError(f"time must hold {wanted}, as in fit")
            if "sequence" in self.given and given.get("sequence") is None and n_rows > 1:
                warn(
                    "The model was fitted with sequence, and these rows have none, so they are "
                    "taken as one sequence. Pass sequence, even if it is constant."
                )
            found["sequence"] = by_row.sequences(given.get("sequence"), n_rows)
        if "exposure" in self.given:
            found["exposure"] = by_row.exposures(given["exposure"], n_rows)
        if given.get("extra") is not None:
            own = by_row.extras(given["extra"], n_rows)
            if unknown := own.keys() - set(self.extra):
                raise ValueError(f"the model was fitted without extra {listed(sorted(unknown))}")
            found |= {EXTRA + name: part for name, part in own.items()}
        return {name: part for name, part in found.items() if part is not None}

    def for_decoding(self, n_rows: int, covariates: Any) -> dict[str, Any]:
        given = covariates is not None
        return {"covariates": self.covariates.encode(covariates, n_rows)} if given else {}


def check_prior(value: Any, name: str, n_rows: int, n_components: int) -> np.ndarray | None:
    """A number, [N] or [N, k] is for the first axes; the others keep the standard prior."""
    if value is None:
        return None
    given = np.asarray(to_numpy(value), dtype=float)
    given = np.full(n_rows, given) if given.ndim == 0 else given
    given = given[:, None] if given.ndim == 1 else given
    if given.ndim != 2 or len(given) != n_rows or given.shape[1] > n_components:
        raise ValueError(
            f"{name} must have {n_rows} rows and at most {n_components} columns, not {given.shape}"
        )
    if not np.isfinite(given).all() or (name == "prior_std" and (given <= 0).any()):
        raise ValueError(f"{name} must be finite" + " and positive" * (name == "prior_std"))
    full = np.full((n_rows, n_components), float(name == "prior_std"))
    full[:, : given.shape[1]] = given
    return full


@dataclass
class Covariates:
    """Numbers are standardised. Text, booleans and categoricals become centred indicators."""

    columns: list[dict[str, Any]]

    @classmethod
    def learn(cls, given: Any, n_rows: int) -> "Covariates":
        columns: list[dict[str, Any]] = []
        for name, column in _frame(given, n_rows).items():
            if column.dtype.kind in "fiu" or pd.api.types.infer_dtype(column) == "decimal":
                column = column if column.dtype.kind in "fiu" else column.astype(float)
                std = float(column.std(ddof=0)) or 1.0
                columns.append({"name": name, "mean": float(column.mean()), "std": std})
                continue
            shares = _texts(column).value_counts(normalize=True).sort_index()
            if len(declared := declared_levels(column)) <= MOST_LEVELS:
                shares = shares.reindex(sorted({*shares.index, *map(str, declared)}), fill_value=0)
            if len(shares) > MOST_LEVELS:
                raise ValueError(
                    f"covariate {name!r} has {len(shares)} levels; the limit is {MOST_LEVELS}"
                )
            columns.append({"name": name, "levels": list(shares.index), "mean": list(shares)})
        return cls(columns)

    @property
    def names(self) -> list[str]:
        return [column["name"] for column in self.columns]

    @property
    def size(self) -> int:
        return sum(np.size(column["mean"]) for column in self.columns)

    def encode(self, given: Any, n_rows: int) -> np.ndarray | None:
        if (given is None) != (not self.columns):
            raise ValueError(
                f"the model was fitted with the covariates {listed(self.names)}: pass them too"
                if self.columns
                else "the model was fitted without covariates"
            )
        if given is None:
            return None
        frame = _frame(given, n_rows)
        if not isinstance(to_numpy(given), pd.DataFrame) and frame.shape[1] == len(self.columns):
            frame.columns = self.names
        if missing := [name for name in self.names if name not in frame]:
            raise ValueError(f"the covariates lack {listed(missing)}")
        return np.column_stack([_encode(frame[spec["name"]], spec) for spec in self.columns])


def _frame(given: Any, n_rows: int) -> pd.DataFrame:
    if given is None:
        return pd.DataFrame()
    given = given.toarray() if sparse.issparse(given) else to_numpy(given)
    frame = pd.DataFrame(given).infer_objects().rename(columns=str)
    if len(frame) != n_rows:
        raise ValueError(f"the covariates have {len(frame)} rows and the table {n_rows}")
    for name, column in frame.items():
        if column.isna().any() or (column.dtype.kind == "f" and np.isinf(column).any()):
            raise ValueError(f"covariate {name!r} has missing or infinite values")
    return frame


def _texts(column: pd.Series, known: Any = ()) -> pd.Series:
    """1 and 1.0 are one level. A level that is known as pandas prints it stays so."""
    printed = column.astype(str)
    return printed.where(printed.isin(known), [str(plain(value)) for value in column])


def _encode(column: pd.Series, spec: dict[str, Any]) -> np.ndarray:
    if "levels" not in spec:
        return (column.to_numpy(float) - spec["mean"]) / spec["std"]
    text = _texts(column, spec["levels"]).to_numpy()
    if new := sorted(set(text) - set(spec["levels"])):
        raise ValueError(f"covariate {spec['name']!r} has levels not seen in fit: {listed(new)}")
    return (text[:, None] == np.array(spec["levels"], dtype=object)) - np.array(spec["mean"])
