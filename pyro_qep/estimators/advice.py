"""What a user should be told about a table or a fit."""

import sys
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..data.scaling import Spreads
from ..kinds.counts import is_count_matrix
from ..text import listed
from ..text import warn as warn_at_call
from . import inputs
from .fit import Fit
from .schema import Schema


class FitWarning(UserWarning):
    """Something about the table or the result that the user should know."""


def check_columns(estimator: Any, columns: Spreads) -> None:
    count, spread = columns.count, columns.spread
    if not spread.any():
        rows = "1 sample" if count.max() == 1 else "no variation"
        raise ValueError(f"the table has {rows}: every column is constant or empty")
    names = inputs.column_names(estimator)
    if not count.all():
        warn(f"Nothing is learned of these empty columns: {listed(names[count == 0])}.")
    shares = (spread / spread.max()) ** 2
    others = np.delete(shares, shares.argmax())
    if (
        columns.standardize == "global"
        and len(columns.groups[0]) == len(spread)
        and others.any()
        and others.sum() < 0.05
    ):
        warn(
            f"Column {listed([names[shares.argmax()]])} holds {1 / shares.sum():.1%} of the "
            "variance and swamps the rest. If the columns have different units, use "
            "standardize='column' (--standardize column)."
        )


def name_wild_cells(source: Any, places: np.ndarray, names: Any, masked: bool) -> None:
    cells = [
        f"row {i} of column {listed([names[j]])} holds {source[i, j]:g}" for i, j in places[:5]
    ]
    more = f", and {len(places) - 5:,} more cells are as odd" * (len(places) > 5)
    done = " The fit takes such a cell as missing; bounds=None keeps it." * masked
    if cells:
        warn(f"Far from all other values: {'; '.join(cells)}{more}.{done}")


def check_kinds(lvm: Any, schema: Schema, source: Any) -> None:
    kinds = np.array([kind.name for kind in schema.columns.kinds], dtype=object)
    if "exposure" in schema.side.given and not {"counts", "own"} & set(kinds):
        raise ValueError("exposure needs a column whose likelihood is 'counts'")
    if lvm.covariate_effect == "kernel" and not schema.side.covariates.size:
        raise ValueError("covariate_effect='kernel' needs covariates")
    if lvm.likelihood == "continuous" and is_count_matrix(source):
        warn("The table looks like raw counts: try likelihood='counts' (--likelihood counts).")
    for kind in dict.fromkeys(kinds) if lvm.likelihood == "auto" and lvm.verbose else ():
        print(f"Taken as {kind}: {listed(schema.labels[kinds == kind], 12)}", file=sys.stderr)


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    warn_at_call(message, category)


def review(fit: Fit) -> None:
    course, settings, size = fit.course, fit.settings, fit.model.n_components
    steps, active = len(course.elbo_history), fit.posterior.n_active
    if course.interrupted:
        warn(f"Interrupted: kept the best state so far, from step {steps}.", ConvergenceWarning)
    elif not course.converged and steps >= settings["max_iter"] and settings["tol"] > 0:
        warn(f"The bound was still rising after max_iter={steps} steps.", ConvergenceWarning)
    if not fit.model.hidden and active == size < fit.model.n_columns:
        warn(f"All {size} latent axes are in use: a larger n_components may fit better.")
    means = fit.posterior.moments[0, :: max(fit.model.n_rows // 2000, 1), :size]
    explained = (fit.decode(means)[0] / fit.schema.units).var(0).mean()
    if (explained < 0.1 and not fit.schema.columns.raw) or not active:
        warn(
            f"The noise explains nearly everything: the latent space holds {explained:.0%} of "
            f"the variance, in {active} active axes."
        )
