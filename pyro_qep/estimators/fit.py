"""All that a fit leaves, and the way from a table to the pair and back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.rows import Rows
from ..data.table import Table
from ..inference.rows import predict
from ..inference.rows.embed import Embedder
from ..inference.rows.integrals import Integral, RowEmbedder
from ..inference.rows.sequences import SequenceEmbedder, embedder_for
from ..lvm import QEPLVMGuide, QEPLVMModel
from . import options
from .posterior import Posterior, factor_moments
from .schema import Schema
from .settings import Settings

_BLOCK = 2**14  # rows


@dataclass(frozen=True)
class Course:
    """How the training went."""

    elbo_history: np.ndarray
    q_history: np.ndarray
    start_bounds: dict[str, float]
    converged: bool
    interrupted: bool = False

    def followed_by(self, more: "Course") -> "Course":
        bounds = np.r_[self.elbo_history, more.elbo_history]
        shapes = np.r_[self.q_history, more.q_history]
        return Course(bounds, shapes, self.start_bounds, self.converged, more.interrupted)


@dataclass(frozen=True)
class Fit:
    schema: Schema
    settings: Settings
    guide: QEPLVMGuide
    posterior: Posterior
    course: Course
    training: Table | None = None  # if it is small enough to keep
    row_names: list[Any] | None = None
    places: np.ndarray | None = None  # of the rows on the map, if a file held them
    memo: dict[str, Any] = field(default_factory=dict, init=False)  # of what follows from the rest

    @property
    def model(self) -> QEPLVMModel:
        return self.guide.model

    @cached_property
    def lengthscale(self) -> np.ndarray:
        return self.model.lengthscale.numpy().copy()

    def embedded(self, latent: np.ndarray) -> np.ndarray:
        """From the prior's coordinates to those of ``embedding_``."""
        found = latent.take(self.posterior.axis_order, -1).astype(float, copy=False)
        return np.divide(found, self.lengthscale[self.posterior.axis_order], out=found)

    @property
    def noise_axes(self) -> slice:
        """The columns of the embedding that hold the noise's factors."""
        first, factors = self.posterior.n_active, self.posterior.factors
        return slice(first, first + (0 if factors is None else len(factors.variances)))

    def widened(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """The guide's deviations, with the rows' joint motions."""
        if (warp := self.posterior.warp) is None:
            return std
        like = self.model.origin.double()
        parts = zip(*(torch.as_tensor(part).split(_BLOCK) for part in (mean, std)), strict=True)
        return np.vstack([warp.widened(self.model, m.to(like), s.to(like)).cpu() for m, s in parts])

    def coordinates(self, mean: np.ndarray, std: np.ndarray, factors: Any) -> list[np.ndarray]:
        """Means and deviations as in ``embedding_``, from the latents' and the factors'."""
        found = [self.embedded(mean), self.embedded(std)]
        for part, own in zip(found, () if factors is None else factors, strict=False):
            part[:, self.noise_axes] = own
        return found

    def factor_moments(self, table: Table, mean: np.ndarray) -> np.ndarray | None:
        own = self.posterior.factors
        return None if own is None else factor_moments(own, self.embedder(), table, mean)

    def embed(self, table: Table) -> list[np.ndarray]:
        mean, std = self.embedder().over(table := self.schema.tamed(table))
        return self.coordinates(mean, self.widened(mean, std), self.factor_moments(table, mean))

    def unembedded(self, points: np.ndarray) -> tuple[np.ndarray, Any]:
        """The latents at coordinates like ``embedding_``'s, and what the factors add to the row."""
        latent, own, factors = points.copy(), points[:, self.noise_axes], self.posterior.factors
        latent[:, self.noise_axes] = 0
        latent = latent[:, self.posterior.axis_order.argsort()] * self.lengthscale
        return (
            latent,
            0.0 if factors is None else own @ factors.loadings.numpy() * self.schema.scale,
        )

    def embedder(self) -> RowEmbedder | SequenceEmbedder:
        """It is kept for as long as the model, which users can reach, has the same values."""
        state, kept = self.model.state_dict().values(), self.memo.get("embedder")
        if kept is None or len(state) != len(kept[0]) or not all(map(torch.equal, state, kept[0])):
            embedder = embedder_for(self.guide, torch.tensor(self.posterior.anchors))
            kept = self.memo["embedder"] = [part.clone() for part in state], embedder
        return kept[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memo": {}}

    def integrated(
        self, table: Table, task: Callable[[Embedder, Rows, Integral], Any], scoring: str
    ) -> list[np.ndarray]:
        """What ``task`` makes of the integral over each block's latents, joined."""
        how = self.settings.scoring(scoring)
        return (
            self.embedder()
            .enough_for(how)
            .over(table, lambda e, rows, found: task(e, rows, e.integrate(rows, found, how)))
        )

    def at_gaps(
        self, table: Table, task: Callable[[Embedder, Rows, Integral], Any], scoring: str
    ) -> list[np.ndarray]:
        """The same, but a row with no gap may get zeros."""
        numbered = replace(table, side=table.side | {"row": np.arange(len(table))})
        if (near := self.embedder().around_gaps(numbered)) is None:
            return self.integrated(table, task, scoring)
        parts = self.integrated(numbered.subset(near), task, scoring)
        found = [np.zeros((len(table), *part.shape[1:]), part.dtype) for part in parts]
        for whole, part in zip(found, parts, strict=True):
            whole[near] = part
        return found

    def scores(self, table: Table, scoring: str) -> np.ndarray:
        log_scale = torch.tensor(np.log(self.schema.scale))

        def task(_: Embedder, rows: Rows, integral: Integral) -> list[Tensor]:
            units = log_scale.sum() if rows.observed is None else rows.observed.cpu() @ log_scale
            return [integral.score.cpu() - units]

        return self.integrated(table, task, scoring)[0]

    def generator(self, random_state: Any) -> torch.Generator:
        return torch.Generator(self.model.origin.device).manual_seed(options.seed_of(random_state))

    def _tensors(self, latent: Any, side: dict[str, np.ndarray]) -> tuple[Any, ...]:
        like = self.model.origin.double()
        X, *given = (torch.as_tensor(part).to(like) for part in (latent, *side.values()))
        return self.model, X, dict(zip(side, given, strict=True))

    def decode(self, latent: Any, **side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of the mapping at latent points, in the data's units."""
        mean, variance = (p.cpu().numpy() for p in predict.decode(*self._tensors(latent, side)))
        return self.schema.unscaled(mean), np.sqrt(variance) * self.schema.scale

    def decoded_rows(self, latent: Any, shift: Any = 0.0, **side: Any) -> tuple[Any, np.ndarray]:
        """The same, with the likeliest level in each column of levels."""
        mean, spread = self.decode(latent, **side)
        if levels := self.schema.columns.with_levels:
            mean[:, levels] = predict.likeliest(*self._tensors(latent, side))[:, levels].cpu()
        return self.schema.decode(mean + shift), spread
