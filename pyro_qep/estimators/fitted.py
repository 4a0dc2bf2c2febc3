"""What a fit leaves on an estimator, and the way from users' rows to the pair and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..inference import predict
from ..inference.embed import Embedder, RowPosterior
from ..inference.integrals import INTEGRALS, Integral
from ..inference.table import Table
from ..lvm import QEPLVMGuide, QEPLVMModel
from ..parts import Rows
from . import inputs, options
from .side import Side

#: An axis is active above this relevance: the rows then differ by more than they are uncertain.
ACTIVE_NATS = 0.35
Task = Callable[[Embedder, Rows, RowPosterior], Any]


class Fitted(BaseEstimator):
    model_class: type[QEPLVMModel] = QEPLVMModel
    model_: QEPLVMModel
    guide_: QEPLVMGuide
    center_: np.ndarray
    scale_: np.ndarray
    latent_mean_: np.ndarray
    latent_std_: np.ndarray
    axis_order_: np.ndarray
    relevance_: np.ndarray
    elbo_history_: np.ndarray
    q_history_: np.ndarray
    start_bounds_: dict[str, float]
    converged_: bool
    interrupted_: bool
    _fitted_with: dict[str, Any]
    _anchors: np.ndarray
    _side: Side
    _total_variance: float
    _least_noise: float
    _training: Table | None
    _row_names: list[Any] | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "embedding_")

    def _derive(self) -> None:
        """Set the attributes that follow from the others, and so are not saved."""
        model = self.model_.eval()
        self._lengthscale = model.lengthscale.numpy().copy()
        self.embedding_std_ = self._to_embedding(self.latent_std_)
        self.embedding_ = self._to_embedding(self.latent_mean_)
        self.n_active_dims_ = int((self.relevance_ > ACTIVE_NATS).sum())
        self.n_iter_, self.side_names_ = len(self.elbo_history_), self._side.names
        self.q_, self.latent_q_ = model.shape().item(), model.latent_q().item()
        self.noise_ = model.noise_kind()
        self.noise_std_ = model.noise_variances().sqrt().cpu().numpy() * self.scale_

    def _to_embedding(self, latent: np.ndarray) -> np.ndarray:
        return (latent / self._lengthscale)[..., self.axis_order_]

    def _table(self, X: Any, **side: Any) -> Table:
        check_is_fitted(self)
        source = inputs.check_table(self, X, reset=False)[0]
        return Table(source, self.center_, self.scale_, self._side.encode(source.shape[0], **side))

    def _for_rows(self, table: Table, task: Task | None = None) -> list[np.ndarray]:
        """Embed the rows a block at a time, and join the tensors that ``task`` makes of each.

        With no task, those are the rows' means and standard deviations.
        """
        embedder, results = Embedder(self.guide_, torch.tensor(self._anchors)), []
        for part in embedder.blocks(len(table)):
            rows = table.rows(part, embedder.like)
            found = embedder.infer(rows)
            sound = (found.mean + found.std.log()).isfinite().all(-1) & rows.squares().isfinite()
            if not sound.all():
                row = part.start + int(sound.int().argmin())
                raise ValueError(f"row {row} is too far from the training data to be embedded")
            made = (found.mean, found.std) if task is None else task(embedder, rows, found)
            results.append([value.cpu().numpy() for value in made])
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _integrated(
        self, table: Table, task: Callable[[Embedder, Rows, Integral], Any]
    ) -> list[np.ndarray]:
        integral = INTEGRALS[options.scoring_of(self._fitted_with | {"scoring": self.scoring})]
        return self._for_rows(table, lambda e, rows, found: task(e, rows, integral(e, rows, found)))

    def _scores(self, table: Table) -> np.ndarray:
        log_scale = torch.tensor(np.log(self.scale_))

        def task(_: Embedder, rows: Rows, integral: Integral) -> list[Tensor]:
            units = log_scale.sum() if rows.observed is None else rows.observed.cpu() @ log_scale
            return [integral.score.cpu() - units]

        return self._integrated(table, task)[0]

    def _generator(self, random_state: Any) -> torch.Generator:
        return torch.Generator(self.model_.origin.device).manual_seed(options.seed_of(random_state))

    def _decode(self, latent: Any, **side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of the mapping at latent points, in the data's units."""
        like = self.model_.origin.double()
        X, *given = (torch.as_tensor(part).to(like) for part in (latent, *side.values()))
        mean, variance = predict.decode(self.model_, X, dict(zip(side, given, strict=True)))
        spread = variance.sqrt().cpu().numpy() * self.scale_
        return mean.cpu().numpy() * self.scale_ + self.center_, spread
