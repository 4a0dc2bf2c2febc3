"""The QEP-LVM as a scikit-learn transformer."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted
from torch import Tensor, nn

from ..files import PathLike
from ..inference import predict
from ..inference.embed import Embedder, RowPosterior
from ..inference.table import Table, read
from ..lvm import QEPLVMGuide, QEPLVMModel
from ..lvm.decoder import moments
from ..lvm.rows import Rows
from . import inputs, options, storage, training
from .inputs import Covariates


class QEPLVM(TransformerMixin, BaseEstimator):
    """The Bayesian Q-exponential-process latent variable model; the GP-LVM at ``q=2``.

    Tables are arrays, memory maps, sparse matrices, tensors or data frames, with NaN for a
    missing value. ``covariates``, ``prior_mean`` and ``prior_std`` are side information with one
    entry a row; pass them for new rows as for the training rows.

    :param n_components: latent axes to offer. Those that are not needed switch off.
    :param q: shape of the noise, in (0, 2], or ``"learn"``. Smaller is more robust.
    :param latent_q: shape of the latent prior and guide; by default the same as ``q``.
    :param coupling: ``"row"`` is robust to odd rows, ``"cell"`` to odd cells; ``"joint"`` is
        the paper's model.
    :param kernel: ``"rbf"``, ``"matern32"``, ``"matern52"``, ``"linear"`` or a torch module.
    :param standardize: divide the centred table by one number (``"global"``) or each
        ``"column"`` by its own.
    :param n_inducing: inducing inputs; more follow finer detail and cost more.
    :param noise_floor: the least noise variance, as a share of the table's variance.
    :param init: ``"auto"`` lets the bound choose among ``"pca"``, ``"isomap"`` and ``"tsne"``.
        An [N, k] array is used as it is.
    :param max_iter: most optimiser steps.
    :param tol: the fit cools and stops when the last quarter of its steps has gained less than
        ``tol * max(D + 10, 100)`` nats a row, for D columns. With 0 it takes ``max_iter`` steps.
    :param batch_size: rows a step; ``None`` is all of them.
    :param encoder: give each row's posterior by a network, so that ``transform`` is one pass.
    :param checkpoint: a file to save progress in, and to resume from.
    :param checkpoint_every: least steps between two checkpoints.
    :param distributed: share the rows among the processes of ``torch.distributed``.
    :param dtype: of the products over rows in training. The M by M algebra and new rows always
        use float64.
    :param verbose: show a progress bar.

    :ivar embedding_, embedding_std_: [N, Q], in the kernel's metric, axes sorted by relevance.
    :ivar latent_mean_, latent_std_: the same posterior in the prior's own coordinates.
    :ivar axis_order_: column i of ``embedding_`` is column ``axis_order_[i]`` of ``latent_mean_``.
    :ivar relevance_: per axis, the mean information in nats that a row's posterior holds.
    :ivar n_active_dims_: axes with a relevance above 0.35 nats.
    :ivar elbo_history_, q_history_: each step's bound in nats a standardised row, and its q.
    :ivar start_bounds_: the bound that each start had reached when one was chosen.
    """

    model_: QEPLVMModel
    guide_: QEPLVMGuide
    center_: np.ndarray
    scale_: np.ndarray
    latent_mean_: np.ndarray
    latent_std_: np.ndarray
    embedding_: np.ndarray
    embedding_std_: np.ndarray
    axis_order_: np.ndarray
    relevance_: np.ndarray
    elbo_history_: np.ndarray
    q_history_: np.ndarray
    start_bounds_: dict[str, float]
    n_active_dims_: int
    n_iter_: int
    q_: float
    latent_q_: float
    converged_: bool
    _fitted_with: dict[str, Any]
    _anchors: np.ndarray
    _lengthscale: np.ndarray
    _covariates: Covariates
    _training: Table | None
    _row_names: list[Any] | None

    def __init__(
        self,
        n_components: int = 10,
        *,
        q: float | str = "learn",
        latent_q: float | str | None = None,
        coupling: str = "row",
        kernel: str | nn.Module = "rbf",
        standardize: str = "global",
        n_inducing: int = 100,
        noise_floor: float = 1e-5,
        init: Any = "auto",
        max_iter: int = 5000,
        tol: float = 2e-3,
        batch_size: int | str | None = "auto",
        encoder: bool = False,
        checkpoint: PathLike | None = None,
        checkpoint_every: int = 500,
        distributed: bool = False,
        random_state: Any = None,
        device: str | torch.device = "cpu",
        dtype: Any = "float32",
        verbose: bool = True,
    ) -> None:
        self.n_components, self.q, self.latent_q = n_components, q, latent_q
        self.coupling, self.kernel, self.standardize = coupling, kernel, standardize
        self.n_inducing, self.init, self.max_iter, self.tol = n_inducing, init, max_iter, tol
        self.batch_size, self.encoder, self.distributed = batch_size, encoder, distributed
        self.checkpoint, self.checkpoint_every = checkpoint, checkpoint_every
        self.random_state, self.device, self.dtype = random_state, device, dtype
        self.noise_floor, self.verbose = noise_floor, verbose

    def __sklearn_tags__(self) -> Any:
        return inputs.tagged(super().__sklearn_tags__(), self.coupling)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "embedding_")

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        covariates: Any = None,
        prior_mean: Any = None,
        prior_std: Any = None,
    ) -> Self:
        """Fit the table X. ``y`` is ignored. A fit that fails leaves the last one in place.

        :param covariates: numeric or categorical columns, whose linear effects are kept out of
            the latent space.
        :param prior_mean: [N] or [N, k], the prior means of the first k axes.
        :param prior_std: their standard deviations: a number, [N] or [N, k].
        """
        fresh = type(self)(**self.get_params(deep=False))
        training.fit(fresh, X, covariates, prior_mean, prior_std)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(fresh))
        return self

    def fit_transform(self, X: Any, y: Any = None, **side: Any) -> np.ndarray:
        return self.fit(X, y, **side).embedding_.copy()

    def _table(
        self, X: Any, covariates: Any = None, prior_mean: Any = None, prior_std: Any = None
    ) -> Table:
        check_is_fitted(self)
        source = inputs.check_table(self, X, reset=False)[0]
        shape = source.shape[0], self.model_.n_components
        return Table(
            source,
            self.center_,
            self.scale_,
            self._covariates.encode(covariates, shape[0]),
            inputs.check_prior(prior_mean, "prior_mean", *shape),
            inputs.check_prior(prior_std, "prior_std", *shape),
        )

    def _for_rows(
        self, table: Table, task: Callable[[Embedder, Rows, RowPosterior], tuple[Tensor, ...]]
    ) -> list[np.ndarray]:
        """Embed the rows a block at a time, and join what ``task`` makes of each block."""
        embedder = Embedder(self.guide_, torch.tensor(self._anchors))
        results = []
        for part in embedder.blocks(len(table)):
            rows = table.rows(part, embedder.like)
            posterior = embedder.infer(rows)
            sound = (posterior.mean + posterior.std.log()).isfinite().all(
                -1
            ) & rows.squares.isfinite()
            if not sound.all():
                row = part.start + int(sound.int().argmin())
                raise ValueError(f"row {row} is too far from the training data to be embedded")
            results.append([value.cpu().numpy() for value in task(embedder, rows, posterior)])
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _to_embedding(self, latent: np.ndarray) -> np.ndarray:
        return (latent / self._lengthscale)[:, self.axis_order_]

    def transform(self, X: Any, return_std: bool = False, **side: Any) -> Any:
        """Embed rows in the coordinates of ``embedding_``; with ``return_std``, also spreads."""
        parts = self._for_rows(self._table(X, **side), lambda _, __, found: (found.mean, found.std))
        mean, std = map(self._to_embedding, parts)
        return (mean, std) if return_std else mean

    def score_samples(self, X: Any, **side: Any) -> np.ndarray:
        """A lower bound on each row's log density, in nats, in the data's own units.

        Its expectation over the latent is taken on fixed draws. The joint coupling has no density
        for one row: there it is an approximation, the gain in the table's bound from the row.
        """
        return self._scores(self._table(X, **side))

    def _scores(self, table: Table) -> np.ndarray:
        log_scale = torch.tensor(np.log(self.scale_))

        def task(embedder: Embedder, rows: Rows, posterior: RowPosterior) -> tuple[Tensor]:
            units = log_scale.sum() if rows.observed is None else rows.observed.cpu() @ log_scale
            return (predict.score(embedder, rows, posterior).cpu() - units,)

        return self._for_rows(table, task)[0]

    def score(self, X: Any, y: Any = None, **side: Any) -> float:
        """The mean of ``score_samples``."""
        return float(self.score_samples(X, **side).mean())

    def impute(self, X: Any, return_std: bool = False, **side: Any) -> Any:
        """X with its gaps filled; with ``return_std``, also spreads, which are 0 where observed.

        A data frame comes back as a data frame of the fitted columns.
        """
        table = self._table(X, **side)
        mean, std = self._for_rows(table, predict.cells)
        given = read(table.source, slice(None))
        gaps = np.isnan(given)
        filled = np.where(gaps, mean * self.scale_ + self.center_, given)
        parts = [inputs.like(self, X, part) for part in (filled, gaps * std * self.scale_)]
        return tuple(parts) if return_std else parts[0]

    def outlier_scores(self, X: Any, **side: Any) -> tuple[np.ndarray, np.ndarray]:
        """How much the model distrusts each row, [N], and each cell, [N, D].

        A cell's score is its distance from the fit in typical deviations, and NaN if it is
        missing. A row's is the root mean square of its cells'. Ordinary scores are about 1.
        """
        (cells,) = self._for_rows(
            self._table(X, **side), lambda *found: (predict.surprise(*found),)
        )
        count = np.maximum((~np.isnan(cells)).sum(1), 1)
        return np.sqrt(np.nansum(cells**2, axis=1) / count), cells

    def _features(self, latent: Tensor, covariates: Any) -> tuple[Tensor, Tensor]:
        """Without ``covariates``, those of the average training row."""
        latent = latent.to(self.model_.decoder.mean)
        design = np.zeros((len(latent), self._covariates.size))
        if covariates is not None:
            design = self._covariates.encode(covariates, len(latent))  # type: ignore[assignment]
        given = torch.tensor(design).to(latent) if self._covariates.size else None
        return self.model_.decoder.features(latent, given)

    @torch.no_grad()
    def inverse_transform(self, X: Any, return_std: bool = False, *, covariates: Any = None) -> Any:
        """Decode coordinates like ``embedding_``'s. Axes left off the end are taken as 0.

        The spread is that of the mapping at these points, without the noise.
        """
        check_is_fitted(self)
        points = check_array(inputs.to_numpy(X), dtype=float)
        if points.shape[1] > len(self.axis_order_):
            raise ValueError(f"X has {points.shape[1]} axes and the model {len(self.axis_order_)}")
        latent = np.zeros((len(points), len(self.axis_order_)))
        latent[:, self.axis_order_[: points.shape[1]]] = points
        features = self._features(torch.tensor(latent * self._lengthscale), covariates)
        mean, variance = (
            m.cpu().numpy() for m in moments(*features, self.model_.decoder.posterior)
        )
        mean = mean * self.scale_ + self.center_
        return (mean, np.sqrt(variance) * self.scale_) if return_std else mean

    @torch.no_grad()
    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, noise: bool = True
    ) -> np.ndarray:
        """Draw new rows, with latents from the prior. ``noise=False`` gives their decoded means."""
        check_is_fitted(self)
        options.check_count(n_samples, "n_samples")
        model, posterior = self.model_, self.model_.decoder.posterior
        generator = torch.Generator(posterior.mean.device).manual_seed(
            options.seed_of(random_state)
        )
        a, prior = self._features(predict.draw_prior(model, n_samples, generator), None)
        rows = predict.draw_rows(model, a, prior, generator) if noise else a @ posterior.mean
        return rows.cpu().numpy() * self.scale_ + self.center_

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"z{i + 1}" for i in range(len(self.axis_order_))], dtype=object)

    def to_arviz(
        self, X: Any = None, *, num_samples: int = 500, random_state: Any = None, **side: Any
    ) -> Any:
        """Independent draws from the fitted guide as ArviZ data, for the training rows or for X."""
        from ..diagnostics.svi import svi_to_arviz

        return svi_to_arviz(self, X, num_samples, random_state, side)

    def save(self, path: PathLike) -> None:
        """Write one file, atomically and without pickle. A small training table is part of it."""
        storage.save(self, path)

    @classmethod
    def load(
        cls, path: PathLike, *, kernel: nn.Module | None = None, device: str | torch.device = "cpu"
    ) -> Self:
        """Read a saved model. No code is saved, so pass ``kernel`` if it was your own module."""
        return storage.load(cls, path, kernel, device)
