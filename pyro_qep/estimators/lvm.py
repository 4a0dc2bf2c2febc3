"""The QEP-LVM as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
import torch
from torch import nn

from ..data.side import outside_inference_mode, with_side
from ..files import PathLike
from . import inputs, storage, training
from .maps import Mapped


class QEPLVM(Mapped):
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

    The results:

    :param noise_axes: give the embedding's spare axes to the leading factors of the noise.
    :param bounds: ``"auto"`` keeps fills and draws to values that their columns could hold, and
        leaves wild cells out of the fit. A dictionary of ``(low, high)`` by column also states
        limits. ``None`` gives the model's own predictions.
    :param scoring: how scores and gaps integrate over a row's latents: by ``"importance"``
        sampling, or under one Gaussian, with its looser ``"elbo"``. ``"auto"`` is the first, except
        with ``noise="shared", standardize="global"``.
    :param latent_prior: what scores, gaps and samples take as the prior of a new row: a
        ``"mixture"`` learned from the training rows, or the ``"standard"`` one that the fit uses.
        ``"auto"`` is the first where it can be, with the same exception.

    The training:

    :param init: ``"auto"`` lets the bound choose among ``"pca"``, ``"isomap"`` and ``"tsne"``.
        An [N, k] array is used as it is.
    :param max_iter: most optimiser steps.
    :param tol: the fit cools and stops when the last quarter of its steps has gained less than
        ``tol * max(D + 10, 100)`` nats a row, for D columns. With 0 it takes ``max_iter`` steps.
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
    :ivar noise_, noise_std_: the kind of noise, and each column's deviation in the data's units.
    :ivar likelihood_: each column's kind.
    :ivar hidden_embeddings_, hidden_relevance_: lists by hidden layer, axes sorted by relevance.
    :ivar side_names_: the columns of side information that new rows need, by argument.
    :ivar elbo_history_, q_history_: each step's bound in nats a standardised row, and its q.
    :ivar start_bounds_: the bound that each start had reached when one was chosen.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        q: float | str = "learn",
        latent_q: float | str | None = None,
        coupling: str = "row",
        noise: str = "auto",
        noise_axes: bool = True,
        likelihood: Any = "continuous",
        bounds: Any = "auto",
        views: dict[str, Any] | None = None,
        hidden: tuple[int, ...] = (),
        covariate_effect: str = "linear",
        dynamics: str = "smooth",
        kernel: str | nn.Module = "rbf",
        standardize: str = "auto",
        scoring: str = "auto",
        latent_prior: str = "auto",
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
        self.noise_floor, self.verbose, self.scoring = noise_floor, verbose, scoring
        self.views, self.hidden, self.covariate_effect = views, hidden, covariate_effect
        self.noise, self.likelihood, self.latent_prior = noise, likelihood, latent_prior
        self.noise_axes = noise_axes
        self.dynamics, self.bounds = dynamics, bounds

    def __sklearn_tags__(self) -> Any:
        return inputs.tagged(super().__sklearn_tags__(), self)

    @with_side
    def fit(self, X: Any, y: Any = None, **side: Any) -> Self:
        """Fit the table X. ``y`` is ignored. A fit that fails leaves the last one in place.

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
        fresh = type(self)(**self.get_params(deep=False))
        fresh.model_class = self.model_class
        return self._hold(training.fit(fresh, X, side))

    @with_side
    def fit_transform(self, X: Any, y: Any = None, **side: Any) -> np.ndarray:
        return self.fit(X, y, **side).embedding_.copy()

    def save(self, path: PathLike) -> None:
        """Write one file, atomically and without pickle. A small training table is part of it."""
        storage.save(self, path)

    @classmethod
    @outside_inference_mode
    def load(
        cls,
        path: PathLike,
        *,
        kernel: nn.Module | None = None,
        likelihood: Any = None,
        device: str | torch.device = "cpu",
    ) -> Self:
        """Read a saved model. No code is saved, so pass a ``kernel`` or ``likelihood`` of yours."""
        return storage.load(cls, path, device, kernel=kernel, likelihood=likelihood)
