"""What a user should be told about a table or a fit."""

import sys

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..data.arrays import Source
from ..data.scaling import Spreads
from ..kinds.counts import is_count_matrix
from ..text import FitWarning, listed
from ..text import warn as warn_at_call
from .fit import Fit
from .schema import Schema
from .settings import Settings


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    warn_at_call(message, category)


def check_columns(columns: Spreads, names: np.ndarray) -> None:
    if not columns.spread.any():
        rows = "1 sample" if columns.count.max() == 1 else "no variation"
        raise ValueError(f"the table has {rows}: every column is constant or empty")
    if not columns.count.all():
        warn(f"Nothing is learned of these empty columns: {listed(names[columns.count == 0])}.")
    shares = (columns.spread / columns.spread.max()) ** 2
    others = np.delete(shares, shares.argmax())
    one_scale = columns.standardize == "global" and len(columns.groups[0]) == len(shares)
    if one_scale and 0 < others.sum() < 0.05:
        warn(
            f"Column {listed([names[shares.argmax()]])} holds {1 / shares.sum():.1%} of the "
            "variance and swamps the rest. If the columns have different units, use "
            "standardize='column' (--standardize column)."
        )


def name_kinds(schema: Schema, settings: Settings, source: Source) -> None:
    """For an estimator that has the option ``likelihood``."""
    if settings["likelihood"] == "continuous" and is_count_matrix(source):
        warn("The table looks like raw counts: try likelihood='counts' (--likelihood counts).")
    if settings["likelihood"] == "auto" and settings["verbose"]:
        for kind in dict.fromkeys(schema.kinds.values()):
            names = [name for name, own in schema.kinds.items() if own == kind]
            print(f"Taken as {kind}: {listed(names, 12)}", file=sys.stderr)


def review(fit: Fit) -> None:
    steps = len(fit.course.elbo_history)
    size = fit.model.n_components
    active = fit.posterior.n_active
    if not fit.course.converged and steps >= fit.settings["max_iter"] and fit.settings["tol"] > 0:
        warn(f"The bound was still rising after max_iter={steps} steps.", ConvergenceWarning)
    if not fit.settings["hidden"] and active == size < fit.model.n_columns:
        warn(
            f"All {size} latent axes are in use, so n_components may limit the dimension: a larger "
            "one may fit better."
        )
    means = fit.posterior.moments[0, :: max(fit.model.n_rows // 2000, 1), :size]
    explained = (fit.decode(means)[0] / fit.schema.units).var(0).mean()
    if (explained < 0.1 and not fit.schema.columns.raw) or not active:
        warn(
            f"The noise explains nearly everything: the latent space holds {explained:.0%} of "
            f"the variance, in {active} active axes."
        )
