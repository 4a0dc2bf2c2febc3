"""The QEP-LVM as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .. import storage
from ..data.arrays import Result, Seed, TableLike
from ..data.frames import index_of
from ..data.side import outside_inference_mode, with_side
from ..data.table import Table
from ..diagnostics.data import ArviZData
from ..diagnostics.draws import svi_to_arviz
from ..files import PathLike
from ..fit import Fit, advice, censoring, fit_table, prepare, scripts
from ..fit.loadings import standardised_loadings
from ..jobs import gaps
from ..jobs.alarms import distrust
from ..jobs.dimension import dimension
from ..jobs.factors import Factors
from ..jobs.map import Map
from ..kinds import Bounds, Likelihoods
from ..lvm import QEPLVMGuide, QEPLVMModel
from .conventions import name_columns, tagged

_FREE = "scoring", "bounds", "checkpoint", "checkpoint_every"  # They may change after the fit.


class QEPLVM(TransformerMixin, BaseEstimator):
    """The Bayesian Q-exponential-process latent variable model; the GP-LVM at ``q=2``.

    Tables are arrays, memory maps, sparse matrices, tensors or data frames, with NaN for a
    missing value. Side information (see ``fit``) has one entry a row; pass it for new rows as
    for the training rows.

    Five options matter most:

    :param n_components: latent axes to offer. Those that are not needed switch off.
    :param likelihood: ``"continuous"``, ``"counts"``, ``"binary"``, ``"ordinal"``,
        ``"categorical"``, a ``parts.Likelihood`` of your own, a dictionary of those by column, or
        ``"auto"`` to read them from the table. In a dictionary, a list of levels means ordinal.
    :param q: shape of the noise, in (0, 2], or ``"learn"``. Smaller is more robust.
    :param n_inducing: inducing inputs; more follow finer detail and cost more.
    :param random_state: the seed.

    The model:

    :param noise: one ``"shared"`` variance, one for each ``"column"``, or a ``"full"`` covariance.
        With ``"auto"`` the residuals choose.
    :param standardize: divide the centred table by one number (``"global"``) or each
        ``"column"`` by its own. ``"auto"`` is the first for images and spectra.
    :param noise_floor: the least noise variance, as a share of the table's variance.
    :param latent_q: shape of the latent prior and guide; by default the same as ``q``.
    :param coupling: ``"row"`` is robust to odd rows, ``"cell"`` to odd cells; ``"joint"`` is
        the paper's model.
    :param kernel: a name from ``kernels.KERNELS``, or a torch module.
    :param views: names and their columns. Each view has its own lengthscales and noise.
    :param hidden: widths of hidden layers between the latent space and the table, from the top.
    :param covariate_effect: ``"linear"``, or ``"kernel"`` for an effect that differs between rows.
    :param dynamics: with ``time``, whether the latent path is ``"smooth"``, or holds still between
        ``"jumps"``.

    The results. ``bounds`` and ``scoring`` can be changed after the fit:

    :param noise_axes: give the embedding's spare axes to the leading factors of the noise.
    :param bounds: ``"auto"`` keeps fills and draws to values that their columns could hold. A
        dictionary of ``(low, high)`` by column also states limits, and ``None`` has none.
    :param scoring: how scores and gaps integrate over a row's latents: by ``"importance"``
        sampling, or under one Gaussian, with its looser ``"elbo"``. ``"auto"`` is the first.
    :param latent_prior: what scores, gaps and samples take as the prior of a new row: a
        ``"mixture"`` learned from the training rows, or the ``"standard"`` one that the fit uses.
        ``"auto"`` is the first where it can be.

    The training:

    :param init: ``"auto"`` searches: it tries ``"pca"``, ``"isomap"`` and ``"tsne"``, drops spare
        axes, and lays the rows out again. An [N, k] array is used as it is.
    :param max_iter: most optimiser steps.
    :param tol: the fit cools and stops when 24 passes over the rows gain less than
        ``tol * max(D, 100) / 3`` nats a row, for D columns. With 0 it takes ``max_iter`` steps.
    :param dtype: of the products over rows in training. The M by M algebra and new rows always
        use float64.
    :param verbose: show a progress bar.

    Large tables:

    :param batch_size: rows a step; ``None`` is all of them.
    :param encoder: give each row's posterior by a network, so that ``transform`` is one pass.
    :param checkpoint: a file to save progress in, and to resume from.
    :param checkpoint_every: least steps between two checkpoints.
    :param distributed: share the rows among the processes of ``torch.distributed``.
    :param device: that torch computes on.

    After a fit:

    :ivar embedding_, embedding_std_: [N, Q], in the kernel's metric, axes sorted by relevance.
    :ivar latent_mean_, latent_std_: the same posterior in the prior's own coordinates.
    :ivar axis_order_: column i of ``embedding_`` is column ``axis_order_[i]`` of ``latent_mean_``.
    :ivar relevance_: per axis, the mean information in nats that a row's posterior holds.
    :ivar n_active_dims_: axes with a relevance above 0.35 nats.
    :ivar n_noise_axes_: the columns of ``embedding_``, after the active ones, that hold factors.
    :ivar axis_kinds_: for each column of ``embedding_``: ``"active"``, ``"noise"`` or ``"off"``.
    :ivar noise_, noise_std_: the kind of noise, and each column's deviation in the data's units.
    :ivar likelihood_: each column's kind.
    :ivar hidden_embeddings_, hidden_relevance_: lists by hidden layer, axes sorted by relevance.
    :ivar side_names_: the columns of side information that new rows need, by argument.
    :ivar elbo_history_, q_history_: each step's bound in nats a standardised row, and its q.
    :ivar start_bounds_: the bound that each start had reached when it was judged.
    """

    model_class: type[QEPLVMModel] = QEPLVMModel

    def __init__(
        self,
        n_components: int = 10,
        *,
        q: float | str = "learn",
        latent_q: float | str | None = None,
        coupling: str = "row",
        noise: str = "auto",
        noise_axes: bool = True,
        likelihood: Likelihoods = "continuous",
        bounds: Bounds = "auto",
        views: Mapping[str, object] | None = None,
        hidden: tuple[int, ...] = (),
        covariate_effect: str = "linear",
        dynamics: str = "smooth",
        kernel: str | nn.Module = "rbf",
        standardize: str = "auto",
        scoring: str = "auto",
        latent_prior: str = "auto",
        n_inducing: int = 100,
        noise_floor: float = 1e-5,
        init: str | ArrayLike = "auto",
        max_iter: int = 5000,
        tol: float = 2e-3,
        batch_size: int | str | None = "auto",
        encoder: bool = False,
        checkpoint: PathLike | None = None,
        checkpoint_every: int = 500,
        distributed: bool = False,
        random_state: Seed = None,
        device: str | torch.device = "cpu",
        dtype: str | torch.dtype = "float32",
        verbose: bool = True,
    ) -> None:
        self.n_components = n_components
        self.q = q
        self.latent_q = latent_q
        self.coupling = coupling
        self.noise = noise
        self.noise_axes = noise_axes
        self.likelihood = likelihood
        self.bounds = bounds
        self.views = views
        self.hidden = hidden
        self.covariate_effect = covariate_effect
        self.dynamics = dynamics
        self.kernel = kernel
        self.standardize = standardize
        self.scoring = scoring
        self.latent_prior = latent_prior
        self.n_inducing = n_inducing
        self.noise_floor = noise_floor
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.batch_size = batch_size
        self.encoder = encoder
        self.checkpoint = checkpoint
        self.checkpoint_every = checkpoint_every
        self.distributed = distributed
        self.random_state = random_state
        self.device = device
        self.dtype = dtype
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        return tagged(super().__sklearn_tags__(), self.coupling)

    def __sklearn_is_fitted__(self) -> bool:
        return "_held" in vars(self)

    @with_side
    def fit(self, X: TableLike, y: object = None, **side: object) -> Self:
        """Fit the table X. ``y`` is ignored. A fit that fails leaves the last one in place.

        Ctrl-C keeps the best state so far, with ``interrupted_`` set, and is then raised again.

        :param covariates: numeric or categorical columns, whose effects are kept out of
            the latent space.
        :param prior_mean: [N] or [N, k], the prior means of the first k axes.
        :param prior_std: their standard deviations: a number, [N] or [N, k].
        :param time: numbers or dates, in any order, for a Markov prior on the latents.
        :param sequence: labels of independent sequences. Without ``time``, rows are in order.
        :param exposure: what multiplies a row's expected counts; by default the row's total.
        :param censored: shaped like X: -1 where the true value is below the given one, 1 where it
            is above, and 0 elsewhere.
        :param extra: names and values of your own, for the ``forward`` of a ``model_class``.
        """
        prepared = prepare(X, self.get_params(deep=False), self.model_class, **side)
        advice.name_kinds(prepared.schema, prepared.settings, prepared.table.source)
        self._hold(fit_table(prepared, storage.read))
        if self.interrupted_:
            raise KeyboardInterrupt
        advice.review(self._fit)
        return self

    def _hold(self, fit: Fit) -> Self:
        self._held = fit
        name_columns(self, fit.schema)
        self.model_ = fit.model.eval()
        self.guide_ = fit.guide
        self.center_ = fit.schema.center
        self.scale_ = fit.schema.scale
        self.layer_ = fit.schema.layer
        self.likelihood_ = fit.schema.kinds
        self.side_names_ = fit.schema.side.names
        self.latent_mean_, self.latent_std_ = fit.latents
        self.embedding_, self.embedding_std_ = fit.embedding
        self.hidden_embeddings_, self.hidden_relevance_ = fit.hidden_embeddings()
        self.axis_order_ = fit.posterior.axis_order
        self.relevance_ = fit.posterior.relevance
        self.n_active_dims_ = fit.posterior.n_active
        self.n_noise_axes_ = fit.posterior.n_factors
        self.axis_kinds_ = fit.axis_kinds
        self.q_ = fit.model.shape().item()
        self.latent_q_ = fit.model.latent_q().item()
        self.noise_ = fit.model.noise_kind()
        self.noise_std_ = fit.model.noise_variances().sqrt().cpu().numpy() * fit.schema.scale
        self.elbo_history_ = fit.course.elbo_history
        self.q_history_ = fit.course.q_history
        self.n_iter_ = len(fit.course.elbo_history)
        self.start_bounds_ = fit.course.start_bounds
        self.converged_ = fit.course.converged
        self.interrupted_ = fit.course.interrupted
        return self

    @property
    def _fit(self) -> Fit:
        check_is_fitted(self)
        settings = self._held.settings
        now = {name: getattr(self, name) for name in _FREE}
        if any(repr(value) != repr(settings[name]) for name, value in now.items()):
            self._held = replace(self._held, settings=settings.changed(**now))
        return self._held

    def _table(self, X: TableLike, **side: object) -> Table:
        """Checked and encoded rows, with each censored cell at its mean."""
        return censoring.settled(self._fit, self._fit.read(X, **side))

    @with_side
    def fit_transform(self, X: TableLike, y: object = None, **side: object) -> np.ndarray:
        return self.fit(X, y, **side).embedding_.copy()

    @with_side
    def transform(self, X: TableLike, return_std: bool = False, **side: object) -> Result:
        """Embed rows in the coordinates of ``embedding_``; with ``return_std``, also spreads."""
        mean, std = self._fit.embed(self._table(X, **side))
        return (mean, std) if return_std else mean

    @outside_inference_mode
    def inverse_transform(
        self, X: TableLike, return_std: bool = False, *, covariates: TableLike | None = None
    ) -> Result:
        """Decode coordinates like ``embedding_``'s. Axes left off the end are taken as 0.

        The spread is that of the mapping at these points, without the noise. Without
        ``covariates``, they are those of the average training row.
        """
        mean, std = self._fit.rows_at(X, covariates)
        return (mean, std) if return_std else mean

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # It checks them.
        return np.array([f"z{i + 1}" for i in range(len(self.axis_order_))], dtype=object)

    @with_side
    def score_samples(self, X: TableLike, **side: object) -> np.ndarray:
        """Each row's log density, in nats, in the data's own units: a lower bound in expectation.

        It is taken on fixed draws; see the option ``scoring``. The joint coupling has no density
        for one row: there it is an approximation, the gain in the table's bound from the row.
        With ``time``, a row has its share of its sequence's bound.
        """
        return censoring.scores(self._fit, self._fit.read(X, **side))

    @with_side
    def score(self, X: TableLike, y: object = None, **side: object) -> float:
        """The mean of ``score_samples``."""
        return float(self.score_samples(X, **side).mean())

    @outside_inference_mode
    def sample(
        self, n_samples: int = 1, random_state: Seed = None, *, noise: bool = True
    ) -> Result:
        """Draw new rows, with latents from the prior. ``noise=False`` gives their decoded means."""
        return self._fit.sample(n_samples, random_state, noise)

    @with_side
    def impute(self, X: TableLike, return_std: bool = False, **side: object) -> Result:
        """X with its gaps filled; with ``return_std``, also spreads, which are 0 where observed.

        A data frame comes back as one of the fitted columns, with their types. A gap or censored
        cell gets its mean, which is rounded for a count or an integer type, or its likeliest level.
        """
        filled, std = gaps.filled(self._fit, X, self._fit.read(X, **side))
        return (filled, self._fit.schema.like(X, std)) if return_std else filled

    @with_side
    def impute_proba(self, X: TableLike, **side: object) -> dict[object, pd.DataFrame]:
        """For each column of levels, each row's probability of each; 1 for an observed level."""
        return gaps.chances(self._fit, self._fit.read(X, **side), index_of(X))

    @with_side
    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None, **side: object
    ) -> list[Result]:
        """Completed copies of X, for multiple imputation: each row's gaps are drawn together."""
        return gaps.completions(self._fit, X, self._fit.read(X, **side), n_draws, random_state)

    @with_side
    def outlier_scores(self, X: TableLike, **side: object) -> tuple[np.ndarray, np.ndarray]:
        """How much the model distrusts each row, [N], and each cell, [N, D].

        A cell's score is its distance from the fit, given the other errors of its row, and NaN if
        it is missing. A row's is the root mean square of its cells'. The median training row has 1.
        """
        return distrust(self._fit, self._table(X, **side))

    @property
    def dimension_(self) -> int:
        """How many things vary. A circle has one dimension, though it needs two active axes."""
        return self._fit.derived(dimension).best

    @property
    def dimension_range_(self) -> tuple[int, int]:
        """The lowest and highest dimension that the data allow. It is no confidence interval.

        It reaches the number of columns where they cannot tell, or if ``n_components`` limits it.
        """
        found = self._fit.derived(dimension)
        return found.lowest, found.highest

    def factors(self, rotation: str = "oblique") -> Factors:
        """The active axes and the noise's, turned so that each column depends on few of them.

        :param rotation: ``"oblique"`` lets the factors be correlated; ``"orthogonal"`` does not.
        """
        return Factors(self._fit, rotation)

    @property
    def map_(self) -> np.ndarray:
        """[N, 2]: all axes in one picture, which keeps neighbours and, roughly, far distances.

        It is worked out when first asked for.
        """
        return self._fit.derived(Map).places.copy()

    @with_side
    def map(self, X: TableLike, return_std: bool = False, **side: object) -> Result:
        """Rows' places on the map; with ``return_std``, also their spreads over the posterior."""
        mean, std = self._fit.embed(self._table(X, **side))
        chart = self._fit.derived(Map).chart
        return (chart.place(mean), chart.spreads(mean, std)) if return_std else chart.place(mean)

    def decode_map(
        self, points: ArrayLike, return_std: bool = False, *, covariates: TableLike | None = None
    ) -> Result:
        """The row at each point of the map, as by ``inverse_transform``."""
        lifted = self._fit.derived(Map).lift(points)
        return self.inverse_transform(lifted, return_std, covariates=covariates)

    @property
    def view_relevance_(self) -> pd.DataFrame:
        """Views by axes: the mean information, in nats, that a view alone gives of an axis."""
        found = self._fit.posterior.view_relevance
        names = pd.Index(list(self._fit.schema.columns.views or ["all"]), name="view")
        return pd.DataFrame(found, names, [f"z{i + 1}" for i in range(found.shape[1])])

    @property
    def time_scales_(self) -> np.ndarray:
        """[Q]: each axis's time scale, in the units of ``time``, or in seconds for dates."""
        scales = self._fit.model.latents.get_parameter("log_time_scale")
        return scales.detach().exp().cpu().numpy()[self.axis_order_]

    @property
    def jump_proba_(self) -> np.ndarray:
        """[N], with ``dynamics="jumps"``: each row's probability of starting a new regime.

        That is, of some axis having moved since the row before by more than the standard deviation
        to which a typical row alone fixes that axis. It is 0 for the first row of a sequence.
        """
        return self._fit.model.latents.get_buffer("jump_proba").cpu().numpy().copy()

    @property
    def loadings_(self) -> np.ndarray:
        """[D, Q]: the signed standard deviation, in the data's units, that each axis causes."""
        return self._fit.derived(standardised_loadings) * self._fit.schema.units[:, None]

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        """[Q]: each axis's share of the standardised table's variance."""
        found = self._fit.derived(standardised_loadings)
        return (found**2).sum(0) / self._fit.schema.total_variance

    @with_side
    def to_arviz(
        self,
        X: TableLike | None = None,
        *,
        num_samples: int = 500,
        random_state: Seed = None,
        **side: object,
    ) -> ArviZData:
        """Independent draws from the fitted guide as ArviZ data, for the training rows or for X.

        The posterior also has q, the noise and the kernel's parameters, with approximate doubt.
        There is no log likelihood: to compare models, use ``kfold``.
        """
        table = None if X is None else self._table(X, **side)
        return svi_to_arviz(self._fit, num_samples, random_state, table, index_of(X))

    @with_side
    def to_pyro(
        self, X: TableLike, **side: object
    ) -> tuple[QEPLVMModel, QEPLVMGuide, torch.Tensor]:
        """The model, the guide and the standardised Y, for ``SVI(model, guide, ...).step(Y)``.

        The pair is where ``fit`` is once its search among starts has ended. The estimator itself
        does not change. ``covariates``, ``exposure`` and ``censored`` are refused.
        """
        guide, Y = scripts.started(
            prepare(X, self.get_params(deep=False), self.model_class, **side)
        )
        return guide.model, guide, Y

    @with_side
    def from_pyro(
        self, model: QEPLVMModel, guide: QEPLVMGuide, X: TableLike, **side: object
    ) -> Self:
        """Become the fit that a trained pair is, with its options. The pair is copied.

        :param X: the table that ``to_pyro`` was given, with the same side information. For a pair
            that you built, it is the Y that you trained on.
        """
        fit = scripts.adopted(model, guide, X, self.get_params(deep=False), self.model_class, side)
        return self.set_params(**fit.settings.given)._hold(fit)

    def save(self, path: PathLike, data: bool = False) -> None:
        """Write one file, atomically and without pickle.

        It tells of each training row what a PCA's scores would: its place in the latent space.

        :param data: also keep the training table and its row names, up to 250,000 cells.
        """
        storage.save_fit(path, self._fit, data)

    @classmethod
    @outside_inference_mode
    def load(
        cls,
        path: PathLike,
        *,
        kernel: nn.Module | None = None,
        likelihood: Likelihoods | None = None,
        device: str | torch.device = "cpu",
    ) -> Self:
        """Read a saved model. No code is saved, so pass a ``kernel`` or ``likelihood`` of yours."""
        supplied = {"kernel": kernel, "likelihood": likelihood, "device": device}
        return cls._of(storage.load_fit(path, cls.model_class, supplied))

    @classmethod
    def _of(cls, fit: Fit) -> Self:
        return cls(**fit.settings.given)._hold(fit)
