"""What a user should be told about a table or a fit."""

import sys
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from . import inputs
from .fitted import Fitted
from .kinds import looks_like_counts
from .scaling import Columns


class FitWarning(UserWarning):
    """Something about the table or the result that the user should know."""


def check_columns(estimator: Any, columns: Columns) -> None:
    count, spread = columns.count, columns.spread
    if not spread.any():
        rows = "1 sample" if count.max() == 1 else "no variation"
        raise ValueError(f"the table has {rows}: every column is constant or empty")
    names = inputs.column_names(estimator)
    if not count.all():
        _warn(f"Nothing is learned of these empty columns: {inputs.listed(names[count == 0])}.")
    shares = (spread / spread.max()) ** 2
    others = np.delete(shares, shares.argmax())
    if (
        columns.standardize == "global"
        and len(columns.groups[0]) == len(spread)
        and others.any()
        and others.sum() < 0.05
    ):
        _warn(
            f"Column {inputs.listed([names[shares.argmax()]])} holds {1 / shares.sum():.1%} of the "
            "variance and swamps the rest. If the columns have different units, use "
            "standardize='column' (--standardize column)."
        )


def check_kinds(lvm: Fitted, source: Any) -> None:
    kinds, side = lvm._kinds, lvm._side
    if "exposure" in side.given and not kinds.where("counts"):
        raise ValueError("exposure needs a column whose likelihood is 'counts'")
    if lvm.covariate_effect == "kernel" and not side.covariates.size:
        raise ValueError("covariate_effect='kernel' needs covariates")
    if lvm.likelihood == "continuous" and looks_like_counts(source):
        _warn("The table looks like raw counts: try likelihood='counts' (--likelihood counts).")
    if lvm.likelihood == "auto" and lvm.verbose:
        for kind in dict.fromkeys(kinds.kinds):
            names = inputs.column_names(lvm)[kinds.where(kind)]
            print(f"Taken as {kind}: {inputs.listed(names, 12)}", file=sys.stderr)


def _warn(message: str, category: type[Warning] = FitWarning) -> None:
    warnings.warn(message, category, stacklevel=7)


def review(lvm: Fitted) -> None:
    if lvm.interrupted_:
        _warn(
            f"Interrupted: kept the best state so far, from step {lvm.n_iter_}.", ConvergenceWarning
        )
    elif not lvm.converged_ and lvm.n_iter_ >= lvm.max_iter and lvm.tol > 0:
        _warn(
            f"The bound was still rising after max_iter={lvm.max_iter} steps.", ConvergenceWarning
        )
    if not lvm.hidden and lvm.n_active_dims_ == lvm.n_components < lvm.n_features_in_:
        _warn(
            f"All {lvm.n_components} latent axes are in use: a larger n_components may fit better."
        )
    decoded = lvm._decode(lvm.latent_mean_[:: max(len(lvm.embedding_) // 2000, 1)])[0]
    explained = (decoded / lvm._units).var(0).mean()
    if (explained < 0.1 and not lvm._kinds.discrete) or lvm.n_active_dims_ == 0:
        _warn(
            f"The noise explains nearly everything: the latent space holds {explained:.0%} of "
            f"the variance, in {lvm.n_active_dims_} active axes."
        )
