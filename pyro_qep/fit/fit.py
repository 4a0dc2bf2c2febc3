"""All that a fit leaves, and the way from a table to the pair and back."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from sklearn.utils.validation import check_array
from torch import Tensor

from ..data.arrays import Result, Seed, TableLike, to_numpy
from ..data.frames import aligned
from ..data.rows import Rows
from ..data.table import Table
from ..inference.rows import predict
from ..inference.rows.embed import Embedder
from ..inference.rows.integrals import Integral, RowEmbedder
from ..inference.rows.sequences import SequenceEmbedder, embedder_for
from ..kinds import Limits
from ..lvm import QEPLVMGuide, QEPLVMModel
from . import options
from .posterior import Posterior, factor_moments, relevance
from .schema import Schema
from .settings import Settings

KEPT_CELLS = 250_000  # of a training table that a fit holds on to
_BLOCK = 2**14  # rows
Derived = TypeVar("Derived")
Moments = tuple[np.ndarray, np.ndarray]  #: means, and standard deviations
Task = Callable[[Embedder, Rows, Integral], Sequence[Tensor]]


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
        converged = self.converged and not more.interrupted
        return Course(bounds, shapes, self.start_bounds, converged, more.interrupted)


@dataclass(frozen=True)
class Fit:
    schema: Schema
    settings: Settings
    guide: QEPLVMGuide
    posterior: Posterior
    course: Course
    training: Table | None = None  # if it is small enough to keep, and was not left out of a file
    row_names: list[int] | list[str] | None = None
    places: np.ndarray | None = None  # of the rows that the map lays out, if a file held them
    memo: dict[object, Any] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"memo": {}}

    def derived(self, make: "Callable[[Fit], Derived]") -> Derived:
        """``make(self)``, worked out when first asked for."""
        if make not in self.memo:
            self.memo[make] = make(self)
        return self.memo[make]

    @property
    def model(self) -> QEPLVMModel:
        return self.guide.model

    @cached_property
    def limits(self) -> Limits:
        schema = self.schema
        return Limits.of(schema.ranges, self.settings["bounds"], schema.columns, schema.labels)

    def read(self, X: TableLike, **side: object) -> Table:
        """New rows, as by ``Schema.read``, if the model can take them."""
        table = self.schema.read(X, new_level=None, **side)
        if table.gaps is not False:
            self.model.refuse("missing values (NaN)")
        return table

    def of_anchors(self) -> "Fit":
        """With the anchors as its rows, so that nothing of a training row is left."""
        anchors = self.posterior.anchors
        spread = np.broadcast_to(self.posterior.moments[1].mean(0), anchors.shape)
        guide = copy.deepcopy(self.guide)
        for part in guide.store.by_row():
            part.data.zero_()
        posterior = replace(self.posterior, moments=np.stack([anchors, spread]))
        return Fit(self.schema, self.settings, guide, posterior, self.course)

    def generator(self, random_state: Seed) -> torch.Generator:
        return torch.Generator(self.model.origin.device).manual_seed(options.seed_of(random_state))

    def embedder(self) -> RowEmbedder | SequenceEmbedder:
        """It is kept for as long as the model, which users can reach, has the same values."""
        state = list(self.model.state_dict().values())
        before, embedder = self.memo.get("embedder", ((), None))
        if len(state) != len(before) or not all(map(torch.equal, state, before)):
            embedder = embedder_for(self.guide, torch.tensor(self.posterior.anchors))
            self.memo["embedder"] = [part.clone() for part in state], embedder
        return embedder

    # The coordinates of ``embedding_``.

    @cached_property
    def lengthscale(self) -> np.ndarray:
        return self.model.lengthscale.numpy().copy()

    @property
    def noise_axes(self) -> slice:
        """The columns of the embedding that hold the noise's factors."""
        first = self.posterior.n_active
        return slice(first, first + self.posterior.n_factors)

    @property
    def axis_kinds(self) -> list[str]:
        kinds = ["active"] * self.posterior.n_active + ["noise"] * self.posterior.n_factors
        return kinds + ["off"] * (self.model.n_components - len(kinds))

    def describe_axes(self) -> str:
        words = {"active": "active", "noise": "factors of the noise", "off": "off"}
        kinds = self.axis_kinds
        parts = []
        for kind in dict.fromkeys(kinds):
            first = kinds.index(kind) + 1
            last = first + kinds.count(kind) - 1
            parts.append(f"z{first}" + f" to z{last}" * (last > first) + f": {words[kind]}")
        return "; ".join(parts)

    @cached_property
    def latents(self) -> Moments:
        """The training rows' X, in the prior's own coordinates."""
        mean, std = self.posterior.moments[..., : self.model.n_components]
        return mean, self._widened(mean, std)

    @cached_property
    def embedding(self) -> Moments:
        return self._coordinates(*self.latents, self.posterior.factor_moments)

    def hidden_embeddings(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Those of each hidden layer, and their axes' relevance, by which they are sorted."""
        edges = np.cumsum(list(self.model.latents.widths.values()))[:-1]
        layers = np.split(self.posterior.moments, edges, 2)[1:]
        metrics = np.split(self.model.lengthscales().numpy(), edges)[1:]
        nats = [relevance(*moments) for moments in layers]
        embeddings = [
            (moments[0] / metric)[:, np.argsort(-own)]
            for moments, metric, own in zip(layers, metrics, nats, strict=True)
        ]
        return embeddings, [-np.sort(-own) for own in nats]

    def embedded(self, latent: np.ndarray) -> np.ndarray:
        """From the prior's coordinates to those of the embedding."""
        found = latent.take(self.posterior.axis_order, -1).astype(float, copy=False)
        return np.divide(found, self.lengthscale[self.posterior.axis_order], out=found)

    def unembedded(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The latents at coordinates like the embedding's, and what the factors add to the row."""
        latent = points.copy()
        latent[:, self.noise_axes] = 0
        latent = latent[:, self.posterior.axis_order.argsort()] * self.lengthscale
        if self.posterior.factors is None:
            return latent, 0.0
        shift = points[:, self.noise_axes] @ self.posterior.factors.loadings.numpy()
        return latent, shift * self.schema.scale

    def _widened(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """The guide's deviations, with the rows' joint motions."""
        warp = self.posterior.warp
        if warp is None:
            return std
        like = self.model.origin.double()
        parts = zip(*(torch.as_tensor(part).split(_BLOCK) for part in (mean, std)), strict=True)
        return np.vstack([warp.widened(self.model, m.to(like), s.to(like)).cpu() for m, s in parts])

    def _coordinates(
        self, mean: np.ndarray, std: np.ndarray, factors: np.ndarray | None
    ) -> Moments:
        mean = self.embedded(mean)
        std = self.embedded(std)
        if factors is not None:
            mean[:, self.noise_axes], std[:, self.noise_axes] = factors
        return mean, std

    def factor_moments(self, table: Table, mean: np.ndarray) -> np.ndarray | None:
        own = self.posterior.factors
        return None if own is None else factor_moments(own, self.embedder(), table, mean)

    def embed(self, table: Table) -> Moments:
        table = self.schema.tamed(table)
        mean, std = self.embedder().over(table)
        return self._coordinates(mean, self._widened(mean, std), self.factor_moments(table, mean))

    # Rows' cells.

    def integrated(self, table: Table, task: Task) -> list[np.ndarray]:
        """What ``task`` makes of the integral over each block's latents, joined."""
        how = self.settings.scoring
        embedder = self.embedder().enough_for(how)
        return embedder.over(table, lambda e, rows, at: task(e, rows, e.integrate(rows, at, how)))

    def at_gaps(self, table: Table, task: Task) -> list[np.ndarray]:
        """The same, but a row with no gap may get zeros."""
        numbered = replace(table, side=table.side | {"row": np.arange(len(table))})
        near = self.embedder().around_gaps(numbered)
        if near is None:
            return self.integrated(table, task)
        parts = self.integrated(numbered.subset(near), task)
        found = [np.zeros((len(table), *part.shape[1:]), part.dtype) for part in parts]
        for whole, part in zip(found, parts, strict=True):
            whole[near] = part
        return found

    def scores(self, table: Table) -> np.ndarray:
        """Each row's log density, in the data's units."""
        log_scale = torch.tensor(np.log(self.schema.scale))

        def task(_: Embedder, rows: Rows, integral: Integral) -> list[Tensor]:
            units = log_scale.sum() if rows.observed is None else rows.observed.cpu() @ log_scale
            return [integral.score.cpu() - units]

        return self.integrated(table, task)[0]

    def _tensors(
        self, latent: np.ndarray | Tensor, side: dict[str, np.ndarray]
    ) -> tuple[QEPLVMModel, Tensor, dict[str, Tensor]]:
        like = self.model.origin.double()
        given = {name: torch.as_tensor(part).to(like) for name, part in side.items()}
        return self.model, torch.as_tensor(latent).to(like), given

    def decode(self, latent: np.ndarray | Tensor, **side: np.ndarray) -> Moments:
        """The mean and spread of the mapping at latent points, in the data's units."""
        mean, variance = (p.cpu().numpy() for p in predict.decode(*self._tensors(latent, side)))
        return self.schema.unscaled(mean), np.sqrt(variance) * self.schema.scale

    def decoded_rows(
        self, latent: np.ndarray | Tensor, shift: np.ndarray | float = 0.0, **side: np.ndarray
    ) -> tuple[Result, np.ndarray]:
        """The same, with the likeliest level in each column of levels."""
        mean, spread = self.decode(latent, **side)
        levels = self.schema.columns.with_levels
        if levels:
            mean[:, levels] = predict.likeliest(*self._tensors(latent, side))[:, levels].cpu()
        return self.schema.decode(mean + shift), spread

    def rows_at(self, X: TableLike, covariates: TableLike | None) -> tuple[Result, np.ndarray]:
        """The same at a user's coordinates, which are like the embedding's."""
        points = check_array(to_numpy(X), dtype=float)
        size = self.model.n_components
        if points.shape[1] > size:
            raise ValueError(f"X has {points.shape[1]} axes and the model {size}")
        points = np.pad(points, ((0, 0), (0, size - points.shape[1])))
        side = self.schema.side.for_decoding(len(points), aligned(covariates, X, "covariates"))
        return self.decoded_rows(*self.unembedded(points), **side)

    @torch.no_grad()
    def sample(self, count: int, random_state: Seed, noise: bool) -> Result:
        options.check_count(count, "n_samples")
        generator = self.generator(random_state)
        X = self.embedder().prior.sample(count, generator)
        if not noise:
            return self.decoded_rows(X)[0]
        rows = self.schema.unscaled(predict.generate(self.model, X, generator).cpu().numpy())
        return self.schema.decode(self.limits.possible(rows))
