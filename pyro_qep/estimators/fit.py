"""All that a fit leaves, and the way from a table to the pair and back."""

from collections.abc import Callable
from dataclasses import dataclass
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
from .posterior import Posterior
from .schema import Schema
from .settings import Settings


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

    def embedder(self) -> RowEmbedder | SequenceEmbedder:
        return embedder_for(self.guide, torch.tensor(self.posterior.anchors))

    def integrated(
        self, table: Table, task: Callable[[Embedder, Rows, Integral], Any], scoring: str
    ) -> list[np.ndarray]:
        """What ``task`` makes of the integral over each block's latents, joined."""
        how = self.settings.scoring(scoring)
        return self.embedder().over(
            table, lambda e, rows, found: task(e, rows, e.integrate(rows, found, how))
        )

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

    def decoded_rows(self, latent: Any, **side: np.ndarray) -> tuple[Any, np.ndarray]:
        """The same, with the likeliest level in each column of levels."""
        mean, spread = self.decode(latent, **side)
        if levels := self.schema.columns.with_levels:
            mean[:, levels] = predict.likeliest(*self._tensors(latent, side))[:, levels].cpu()
        return self.schema.decode(mean), spread
