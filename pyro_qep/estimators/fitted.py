"""An estimator's attributes, which all follow from the one ``Fit`` that it holds."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..data.table import Table
from ..lvm import QEPLVMModel
from . import censoring, inputs, loadings
from .fit import Fit
from .posterior import relevance


class Fitted(BaseEstimator):
    model_class: type[QEPLVMModel] = QEPLVMModel

    def __sklearn_is_fitted__(self) -> bool:
        return "_held" in vars(self)

    @property
    def _fit(self) -> Fit:
        check_is_fitted(self)
        return self._held

    def _hold(self, fit: Fit) -> Self:
        schema, posterior, course = fit.schema, fit.posterior, fit.course
        self._held, self.guide_, self.model_ = fit, fit.guide, (model := fit.model.eval())
        self.center_, self.scale_, self.n_features_in_ = (
            schema.center,
            schema.scale,
            model.n_columns,
        )
        inputs.keep_labels(self, schema.names)
        self.__dict__.pop("layer_", None)
        if schema.layer is not None:
            self.layer_: str | None = schema.layer
        kinds = [kind.name for kind in schema.columns.kinds] or ["continuous"] * model.n_columns
        self.likelihood_ = dict(zip(schema.labels.tolist(), kinds, strict=True))
        self.side_names_ = schema.side.names

        edges = np.cumsum(list(model.latents.widths.values()))[:-1]
        (mean, std), *hidden = np.split(posterior.moments, edges, 2)
        self.latent_mean_, self.latent_std_ = mean, (std := fit.widened(mean, std))
        self.embedding_, self.embedding_std_ = fit.coordinates(mean, std, posterior.factor_moments)
        self.axis_order_, self.relevance_ = posterior.axis_order, posterior.relevance
        self.n_active_dims_ = posterior.n_active
        self.n_noise_axes_ = fit.noise_axes.stop - fit.noise_axes.start
        metrics, found = (
            np.split(model.lengthscales().numpy(), edges)[1:],
            [relevance(*h) for h in hidden],
        )
        self.hidden_relevance_ = [-np.sort(-part) for part in found]
        self.hidden_embeddings_ = [
            (part[0] / metric)[:, np.argsort(-nats)]
            for part, metric, nats in zip(hidden, metrics, found, strict=True)
        ]

        self.q_, self.latent_q_ = model.shape().item(), model.latent_q().item()
        self.noise_ = model.noise_kind()
        self.noise_std_ = model.noise_variances().sqrt().cpu().numpy() * schema.scale
        self.elbo_history_, self.q_history_ = course.elbo_history, course.q_history
        self.n_iter_, self.start_bounds_ = len(course.elbo_history), course.start_bounds
        self.converged_, self.interrupted_ = course.converged, course.interrupted
        return self

    def _named(self, names: Any, layer: str | None = None) -> Self:
        """Name the columns of a table that could not carry its names, such as a sparse one."""
        schema = replace(self._fit.schema, names=np.array(names, dtype=object), layer=layer)
        return self._hold(replace(self._fit, schema=schema))

    def _table(self, X: Any, **side: Any) -> Table:
        """Checked and encoded rows, with each censored cell at its mean."""
        return censoring.settled(self._fit, self._given(X, **side), self._fit.settings["scoring"])[
            0
        ]

    def _given(self, X: Any, **side: Any) -> Table:
        schema = self._fit.schema
        return schema.table(inputs.check_table(self, X, False, schema.columns)[0], **side)

    @property
    def view_relevance_(self) -> pd.DataFrame:
        """Views by axes: the mean information, in nats, that a view alone gives of an axis."""
        found, names = self._fit.posterior.view_relevance, self._fit.schema.columns.views or ["all"]
        axes = [f"z{i + 1}" for i in range(found.shape[1])]
        return pd.DataFrame(found, pd.Index(list(names), name="view"), axes)

    @property
    def time_scales_(self) -> np.ndarray:
        """[Q]: each axis's time scale, in the units of ``time``, or in seconds for dates."""
        scales: Any = self._fit.model.latents.log_time_scale
        return scales.detach().exp().cpu().numpy()[self.axis_order_]

    @property
    def jump_proba_(self) -> np.ndarray:
        """[N], with ``dynamics="jumps"``: each row's probability of starting a new regime.

        That is, of some axis having moved since the row before by more than the standard deviation
        to which a typical row alone fixes that axis. It is 0 for the first row of a sequence.
        """
        found: Any = self._fit.model.latents.jump_proba
        return found.cpu().numpy().copy()

    @property
    def loadings_(self) -> np.ndarray:
        """[D, Q]: the signed standard deviation, in the data's units, that each axis causes."""
        return loadings.standardised_loadings(self._fit) * self._fit.schema.units[:, None]

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        """[Q]: each axis's share of the standardised table's variance."""
        found = loadings.standardised_loadings(self._fit)
        return (found**2).sum(0) / self._fit.schema.total_variance
