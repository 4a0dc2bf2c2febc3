"""What a fit leaves on an estimator, and the way from users' rows to the pair and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..inference import predict
from ..inference.embed import Embedder, RowPosterior
from ..inference.integrals import Integral, RowEmbedder
from ..inference.sequences import SequenceEmbedder, embedder_for
from ..inference.table import Table
from ..lvm import QEPLVMGuide, QEPLVMModel
from ..parts import Rows
from . import inputs, options
from .kinds import Kinds
from .side import Side

#: An axis is active above this relevance: the rows then differ by more than they are uncertain.
ACTIVE_NATS = 0.35
Task = Callable[[Any, Rows, RowPosterior], Any]


def relevance(mean: np.ndarray, std: np.ndarray, share: float = 1.0) -> np.ndarray:
    """The mean information, in nats, that a row's posterior holds of each axis."""
    axes = zip(mean.T, std.T, strict=True)
    return np.array([np.log1p(m.var() / share / s**2).mean() / 2 for m, s in axes])


class Fitted(BaseEstimator):
    model_class: type[QEPLVMModel] = QEPLVMModel
    model_: QEPLVMModel
    guide_: QEPLVMGuide
    center_: np.ndarray
    scale_: np.ndarray
    axis_order_: np.ndarray
    relevance_: np.ndarray
    elbo_history_: np.ndarray
    q_history_: np.ndarray
    start_bounds_: dict[str, float]
    converged_: bool
    interrupted_: bool
    _fitted_with: dict[str, Any]
    _posterior: np.ndarray  # [2, N, width]: means and deviations of all of a row's latents
    _anchors: np.ndarray
    _units: np.ndarray  # [D]: the scale or, for a column that keeps its own, its spread
    _view_relevance: np.ndarray
    _kinds: Kinds
    _side: Side
    _noise: str
    _total_variance: float
    _least_noise: float
    _training: Table | None
    _row_names: list[Any] | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "embedding_")

    def _derive(self) -> None:
        """Set the attributes that follow from the others, and so are not saved."""
        model = self.model_.eval()
        edges = np.cumsum(list(model.latents.widths.values()))[:-1]
        (self.latent_mean_, *_), (self.latent_std_, *_) = (
            np.split(p, edges, 1) for p in self._posterior
        )
        self._lengthscale, metric = model.lengthscale.numpy().copy(), model.lengthscales().numpy()
        hidden = np.split(self._posterior, edges, 2)[1:]
        means = [h[0] / own for h, own in zip(hidden, np.split(metric, edges)[1:], strict=True)]
        found = [relevance(*part) for part in hidden]
        self.hidden_relevance_ = [-np.sort(-part) for part in found]
        self.hidden_embeddings_ = [m[:, np.argsort(-r)] for m, r in zip(means, found, strict=True)]
        self.embedding_std_ = self._to_embedding(self.latent_std_)
        self.embedding_ = self._to_embedding(self.latent_mean_)
        self.n_active_dims_ = int((self.relevance_ > ACTIVE_NATS).sum())
        self.n_iter_, self.side_names_ = len(self.elbo_history_), self._side.names
        self.q_, self.latent_q_ = model.shape().item(), model.latent_q().item()
        names, kinds = inputs.column_names(self).tolist(), self._kinds.kinds
        self.likelihood_ = dict(zip(names, kinds or ["continuous"] * len(names), strict=True))
        self.noise_ = model.noise_kind()
        self.noise_std_ = model.noise_variances().sqrt().cpu().numpy() * self.scale_

    @property
    def view_relevance_(self) -> pd.DataFrame:
        """Views by axes: the mean information, in nats, that a view alone gives of an axis."""
        check_is_fitted(self)
        names = list(self._kinds.views or ["all"])
        axes = [f"z{i + 1}" for i in range(self._view_relevance.shape[1])]
        return pd.DataFrame(self._view_relevance, pd.Index(names, name="view"), axes)

    @property
    def time_scales_(self) -> np.ndarray:
        """[Q]: each axis's time scale, in the units of ``time``, or in seconds for dates."""
        check_is_fitted(self)
        scales: Any = self.model_.latents.log_time_scale
        return scales.detach().exp().cpu().numpy()[self.axis_order_]

    def _to_embedding(self, latent: np.ndarray) -> np.ndarray:
        found = latent.take(self.axis_order_, -1).astype(float, copy=False)
        return np.divide(found, self._lengthscale[self.axis_order_], out=found)

    def _embedder(self) -> RowEmbedder | SequenceEmbedder:
        return embedder_for(self.guide_, torch.tensor(self._anchors))

    def _table(self, X: Any, **side: Any) -> Table:
        check_is_fitted(self)
        source = inputs.check_table(self, X, reset=False, kinds=self._kinds)[0]
        return Table(source, self.center_, self.scale_, self._side.encode(source.shape[0], **side))

    def _for_rows(self, table: Table, task: Task | None = None) -> list[np.ndarray]:
        """Embed the rows a block at a time, and join the tensors that ``task`` makes of each.

        With no task, those are the rows' means and standard deviations.
        """
        embedder, results = self._embedder(), []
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
        how = options.scoring_of(self._fitted_with | {"scoring": self.scoring})
        return self._for_rows(
            table, lambda e, rows, found: task(e, rows, e.integrate(rows, found, how))
        )

    def _scores(self, table: Table) -> np.ndarray:
        log_scale = torch.tensor(np.log(self.scale_))

        def task(_: Embedder, rows: Rows, integral: Integral) -> list[Tensor]:
            units = log_scale.sum() if rows.observed is None else rows.observed.cpu() @ log_scale
            return [integral.score.cpu() - units]

        return self._integrated(table, task)[0]

    def _generator(self, random_state: Any) -> torch.Generator:
        return torch.Generator(self.model_.origin.device).manual_seed(options.seed_of(random_state))

    def _tensors(self, latent: Any, side: dict[str, np.ndarray]) -> tuple[Any, ...]:
        like = self.model_.origin.double()
        X, *given = (torch.as_tensor(part).to(like) for part in (latent, *side.values()))
        return self.model_, X, dict(zip(side, given, strict=True))

    def _decode(self, latent: Any, **side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of the mapping at latent points, in the data's units."""
        mean, variance = predict.decode(*self._tensors(latent, side))
        spread = variance.sqrt().cpu().numpy() * self.scale_
        return mean.cpu().numpy() * self.scale_ + self.center_, spread

    def _decoded_rows(self, latent: Any, **side: np.ndarray) -> tuple[Any, np.ndarray]:
        """The same, with the likeliest level in each column of levels."""
        mean, spread = self._decode(latent, **side)
        if levels := [j for j, own in enumerate(self._kinds.levels) if own]:
            mean[:, levels] = predict.likeliest(*self._tensors(latent, side))[:, levels].cpu()
        return self._rows_out(mean), spread

    def _rows_out(self, values: np.ndarray, X: Any = None) -> Any:
        """With levels for codes. A frame if X is one or, with no X, if named columns are levels."""
        if X is None and any(self._kinds.levels) and hasattr(self, "feature_names_in_"):
            X = pd.DataFrame(index=range(len(values)))
        names = getattr(self, "feature_names_in_", getattr(X, "columns", range(values.shape[1])))
        return self._kinds.decode(values, X, names)
