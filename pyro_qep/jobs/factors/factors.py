"""The factors of a fit, as labelled frames."""

from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd

from ...data.arrays import TableLike
from ...data.frames import index_of, to_pandas
from ...data.side import outside_inference_mode, with_side
from ...fit import Fit, censoring
from ...text import FitWarning, listed, warn
from . import firmness
from .curves import curves
from .loadings import Loadings
from .relate import relate
from .rotation import Rotation, random_turns
from .space import Space

ROTATIONS = ("oblique", "orthogonal")
FIRM = 0.9  #: the firmness from which a factor can be named
LEVEL = 0.05  #: of the test for simple structure
_STARTS = 12
_STEPS = 300
_LONE = 2 / 3  # of a factor's share, in one column


class Factors:
    """A fit's active axes and the noise's, turned so that each column depends on few of them.

    The factors ``f1``, ``f2``, ... come in the order of their shares, with any minor ones last.
    Each points the way in which its strongest columns rise.

    :param rotation: ``"oblique"`` lets factors be correlated, and ``"orthogonal"`` does not.
    :param q: the shape of the prior on the columns' slopes, in (0, 2]. At 2 it favours no zeros.

    :ivar scores, std: rows by factors. Each factor has mean 0 and variance 1.
    :ivar loadings: columns by factors: by how many of its standard deviations a column moves with
        one of the factor's. The size counts rises and falls alike; the sign is the trend's.
    :ivar trends: the same for the mean slope alone, in which rises and falls cancel.
    :ivar variances: columns by factors: the variance that each causes, in standardised units.
    :ivar correlations: factors by factors.
    :ivar shares: each factor's share of the standardised table's variance.
    :ivar view_shares: views by factors: the same for each view.
    :ivar structure_p_value: of the test for simple structure; NaN if nothing is rotated.
    :ivar shape: ``(D,)`` for a spectrum, ``(height, width)`` for images, and otherwise ``None``.
    """

    @outside_inference_mode
    def __init__(self, fit: Fit, rotation: str = "oblique", *, q: float = 1.0) -> None:
        if not isinstance(rotation, str) or rotation not in ROTATIONS:
            raise ValueError(f"rotation must be one of {listed(ROTATIONS)}, not {rotation!r}")
        if not 0 < q <= 2:
            raise ValueError(f"q must be in (0, 2], not {q!r}")
        self.rotation = rotation
        self._fit = fit
        self._space = space = fit.derived(Space)
        self._rotation = Rotation(rotation == "oblique", q)
        self._turn, self.structure_p_value = _turned(space, self._rotation)
        found = Loadings.of(space, self._turn)
        self.shape = space.shape

        schema = fit.schema
        names = [f"f{k + 1}" for k in range(len(self._turn))]
        self._names = pd.Index(names, dtype=object, name="factor")
        rows = None if fit.row_names is None else pd.Index(fit.row_names)
        columns = pd.Index(schema.labels.tolist(), name="column", tupleize_cols=False)
        self.scores, self.std = self.place(*fit.embedding, rows)
        self.loadings = pd.DataFrame(found.signed, columns, self._names)
        self.trends = pd.DataFrame(found.trends, columns, self._names)
        self.variances = pd.DataFrame(found.variances, columns, self._names)
        self.correlations = pd.DataFrame(self._turn @ self._turn.T, self._names, self._names)
        self.shares = pd.Series(found.shares(schema.total_variance), self._names, name="share")
        views = {
            view: found.shares(len(set(own) - set(fit.settings.constant)), own)
            for view, own in (schema.columns.views or {}).items()
        }
        self.view_shares = pd.DataFrame(views or {"all": self.shares}, self._names).T
        self.view_shares.index.name = "view"

        if not names:
            warn("The fit has no active axis, so there are no factors.", FitWarning)
        if self.structure_p_value > LEVEL:
            warn(
                f"The table shows no simple structure (p = {self.structure_p_value:.2f}): its "
                "columns favour these factors no more than chance could. Other axes may do as "
                "well, so do not name them on this evidence.",
                FitWarning,
            )

    def place(
        self, mean: np.ndarray, std: np.ndarray, index: pd.Index | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Scores and spreads from an embedding's, whose doubts are taken as independent."""
        weights = self._space.whitener @ self._turn.T
        scores = pd.DataFrame((mean - self._space.center) @ weights, index, self._names)
        return scores, pd.DataFrame(np.sqrt(std**2 @ weights**2), index, self._names)

    @with_side
    def transform(
        self, X: TableLike, return_std: bool = False, **side: object
    ) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
        """New rows' scores; with ``return_std``, also spreads. Side information is as in fit."""
        table = censoring.settled(self._fit, self._fit.read(X, **side))
        scores, std = self.place(*self._fit.embed(table), index_of(X))
        return (scores, std) if return_std else scores

    @cached_property
    @outside_inference_mode
    def firmness(self) -> pd.Series:
        """Each factor's mean correlation with its match, over resampled rows, columns and mappings.

        It is NaN for a minor factor, which is not rotated.
        """
        major = slice(self._space.n_major)
        found = pd.Series(np.nan, self._names, name="firmness")
        if major.stop:
            turn = self._turn[major, major]
            found.iloc[major] = firmness.agreement(self._space, self._rotation, turn).clip(max=1)
        return found

    @property
    def summary(self) -> pd.DataFrame:
        """Each factor's share, firmness, verdict and strongest columns. Name only a firm one."""
        parts = self.variances.to_numpy()
        verdicts = {
            "minor": self.firmness.isna(),
            "one column": parts.max(0) > _LONE * parts.sum(0),
            "arbitrary": self.structure_p_value > LEVEL,
            "loose": self.firmness < FIRM,
        }
        found = pd.concat([self.shares, self.firmness], axis=1)
        found["verdict"] = np.select(list(verdicts.values()), list(verdicts), "firm")
        strongest = np.argsort(-self.loadings.abs().to_numpy(), 0, kind="stable")[:3].T
        found["strongest"] = [", ".join(map(str, self.loadings.index[own])) for own in strongest]
        return found

    @outside_inference_mode
    def curves(self, k: int | str) -> pd.DataFrame:
        """Each column along one factor, with the others held still, in the data's units.

        ``found["mean"]``, ``found["low"]`` and ``found["high"]`` are frames of the factor's values
        by columns. The band holds 95% of the mapping's doubt, and no noise. Ordered levels give
        their mean code; unordered ones give each level's chance, as ``column=level``.

        :param k: a name, such as ``"f1"``, or a position from 0.
        """
        names = list(self._names)
        name = (
            names[int(k)] if isinstance(k, Integral) and -len(names) <= int(k) < len(names) else k
        )
        if name not in names:
            raise ValueError(f"there is no factor {k!r}: give a position from 0, or one of {names}")
        space = self._space
        place = names.index(name)
        scores = (space.points - space.center) @ space.whitener @ self._turn[place]
        direction = np.linalg.inv(self._turn)[:, place] @ space.directions
        return curves(space, scores, direction, names[place])

    def relate(self, metadata: TableLike) -> pd.DataFrame:
        """A line for each factor and each column of ``metadata``, with the clearest first.

        For numbers, dates and ordered levels, ``effect`` is the rank correlation. For other levels
        it is the correlation ratio of the ranks, less chance's, and ``highest`` is the level with
        the highest scores. ``p_value`` has Holm's correction for all the lines. ``n`` counts the
        rows that have a value. Rows are matched by name if they can be, and otherwise by position.
        """
        given = to_pandas(metadata)
        frame = pd.DataFrame(given)
        if self._fit.row_names is not None and isinstance(given, pd.DataFrame | pd.Series):
            frame = _matched(frame, self.scores.index)
        if len(frame) != len(self.scores):
            raise ValueError(f"metadata has {len(frame)} rows and the table {len(self.scores)}")
        return relate(self.scores, frame, self._order_in_time())

    def _order_in_time(self) -> np.ndarray | None:
        if not self._fit.schema.side.timed:
            return None
        side = self._fit.model.latents.side(slice(None))
        return np.lexsort([side["time"].cpu().numpy(), side["sequence"].cpu().numpy()])

    def __repr__(self) -> str:
        head = f"{len(self._names)} {self.rotation} factors of {len(self.loadings)} columns"
        return f"{head}\n{self.summary.round(3).to_string()}" if len(self._names) else head


def _turned(space: Space, rotation: Rotation) -> tuple[np.ndarray, float]:
    """The factors as rows of weights on z, sorted and signed, and their structure's p-value."""
    turn = np.eye(len(space.directions))
    p_value = np.nan
    if space.n_major > 1:
        major = slice(space.n_major)
        grams = space.grams(space.slopes[major])
        starts = random_turns((_STARTS,), space.n_major, np.random.default_rng(0))
        leader = rotation.best(grams, starts, _STEPS // 5)[0]
        turn[major, major] = rotation.best(grams, leader[None], _STEPS)[0]
        p_value = firmness.structure_p_value(grams)
    found = Loadings.of(space, turn)
    order = np.lexsort([-found.variances.sum(0), np.arange(len(turn)) >= space.n_major])
    signs = np.where((found.trends**3).sum(0) < 0, -1, 1)
    return (turn * signs[:, None])[order], p_value


def _matched(frame: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """In the order of the table's row names, which are whole numbers or text."""
    own = pd.Index([str(name) for name in frame.index])
    wanted = names.astype(str)
    shared = wanted.isin(own)
    if own.equals(wanted) or not shared.any():
        return frame
    if shared.all() and own.is_unique:
        return frame.iloc[own.get_indexer(wanted)]
    if len(own) == len(wanted) and any(
        i.equals(pd.RangeIndex(len(i))) for i in (frame.index, names)
    ):
        return frame
    raise ValueError(
        "the index of metadata differs from the table's, and their rows cannot be matched by "
        "label. Give them one index or, to match them by position, pass metadata with none."
    )
