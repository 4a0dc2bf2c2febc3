"""What a fit says of some rows. The page and the figures are two views of it."""

import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.table import Table
from ..estimators import QEPLVM
from ..fit import advice, censoring
from ..jobs.alarms import distrust
from ..jobs.dimension import dimension
from ..jobs.factors.relate import relate
from ..jobs.map import Map
from ..plots.labels import MOST_LABELS, axis_name
from ..text import FitWarning
from .metadata import numbers

MOST_ROWS = 20_000


def even_sample(n_rows: int, size: int) -> np.ndarray:
    """A row at random from each of ``size`` stretches, so that no period of the table is missed."""
    edges = np.linspace(0, n_rows, min(size, n_rows) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


class Findings:
    """Past ``MOST_ROWS``, an even sample of the table stands for it.

    :param names: of the table's rows.
    :param first: the number of the first row.
    :param trained: whether these are the training rows, whose places the model has already.
    :param keep: rows that a sample must hold.

    :ivar rows: the positions in the table of the rows that the other attributes describe.
    :ivar places, spreads: rows by axes: those of the map, the factors and the embedding.
    :ivar doubt: a row's spread over the axes in use, over the spread of all the training rows.
    :ivar oddness, surprise: ``outlier_scores``, of rows and of cells.
    """

    def __init__(
        self,
        lvm: QEPLVM,
        table: Table,
        metadata: pd.DataFrame,
        names: pd.Series | None,
        *,
        first: int = 0,
        trained: bool = False,
        keep: Sequence[int] = (),
    ) -> None:
        self.lvm = lvm
        self.fit = fit = lvm._fit
        self.trained = trained
        self.n_rows = len(table)
        self.rows = np.union1d(even_sample(len(table), MOST_ROWS), np.array(keep, int))
        self.numbers = self.rows + first
        self.names = None if names is None else names.to_numpy()[self.rows]
        self.metadata = metadata.iloc[self.rows].reset_index(drop=True)
        self.table = table.subset(self.rows)
        labels = fit.schema.names
        unnamed = [f"x{j + 1}" for j in range(table.n_columns)]
        self.columns = unnamed if labels is None else [str(name) for name in labels]
        self.dimension = fit.derived(dimension)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as said:
            advice.review(fit)
            self.factors = lvm.factors()
            self.cells = fit.schema.tamed(table).subset(self.rows).cells.astype(float)
        self.warnings = [str(one.message) for one in said if issubclass(one.category, UserWarning)]

        settled = censoring.settled(fit, self.table)
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # Said above.
            mean, std = (
                [part[self.rows] for part in fit.embedding] if trained else fit.embed(settled)
            )
        self.embedding = mean, std
        self.oddness, self.surprise = distrust(fit, settled)
        used = slice(fit.noise_axes.stop or None)
        cloud = fit.embedding[0][:, used].var(0) + np.square(fit.embedding[1][:, used]).mean(0)
        self.doubt = np.sqrt(np.square(std[:, used]).sum(1) / cloud.sum())

        chart = fit.derived(Map).chart
        scores, score_std = self.factors.place(mean, std)
        axes = pd.Index(["map1", "map2", *scores, *lvm.get_feature_names_out()])
        self.places = pd.DataFrame(np.c_[chart.place(mean), scores, mean], columns=axes)
        self.spreads = pd.DataFrame(np.c_[chart.spreads(mean, std), score_std, std], columns=axes)

    @property
    def sampled(self) -> bool:
        return len(self.rows) < self.n_rows

    def name(self, row: int) -> str:
        """Of the row at this position among ``rows``."""
        return ("" if self.names is None else self.names[row]) or f"row {self.numbers[row]}"

    @cached_property
    def titles(self) -> dict[str, str]:
        """Each axis's name, with what it is unless that is plain."""
        kinds = self.fit.axis_kinds
        found = {"map1": "map1", "map2": "map2"}
        for name, verdict in self.factors.summary["verdict"].items():
            found[name] = name if verdict == "firm" else f"{name} ({verdict})"
        return found | {f"z{axis + 1}": axis_name(axis, kinds) for axis in range(len(kinds))}

    @property
    def first_axes(self) -> tuple[str, str]:
        """The map, unless two axes hold everything. A lone axis is drawn against the row."""
        used = self.fit.noise_axes.stop
        if used > 2:
            return "map1", "map2"
        return "z1", "z2" if used == 2 else "row"

    @property
    def oddest(self) -> np.ndarray:
        return np.argsort(-self.oddness, kind="stable")[:10]

    def expected(self, rows: np.ndarray) -> np.ndarray:
        """What the model decodes for these rows; NaN in columns of counts or levels."""
        latent, shift = self.fit.unembedded(self.embedding[0][rows])
        side = {name: part[rows] for name, part in self.table.side.items() if name == "covariates"}
        found = self.fit.decode(latent, **side)[0] + shift
        found[:, self.fit.schema.columns.raw] = np.nan
        return found

    @property
    def variances(self) -> np.ndarray:
        """[D]: what the factors cause in each column, in standardised units."""
        return self.factors.variances.to_numpy().sum(1)

    @cached_property
    def explained(self) -> np.ndarray:
        """[D]: the factors' share of each column's variance in these rows; NaN if it has none."""
        whole = pd.DataFrame(self.cells / self.fit.schema.units).var(ddof=0).to_numpy()
        return (self.variances / np.where(whole > 0, whole, np.nan)).clip(max=1)

    @cached_property
    def order_in_time(self) -> np.ndarray | None:
        side = self.table.side
        return np.lexsort([side["time"], side["sequence"]]) if "time" in side else None

    def relations(self) -> pd.DataFrame:
        """As ``Factors.relate``, for the columns of numbers or of few levels."""
        tested = [
            name
            for name, column in self.metadata.items()
            if numbers(column) is not None or column.nunique() <= MOST_LABELS
        ]
        scores = self.places[self.factors.loadings.columns]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of constant ones
            return relate(scores, self.metadata[tested], self.order_in_time)
