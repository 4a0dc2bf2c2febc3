"""A fit's mapping from the embedding to numbers that can be compared across columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...data.rows import Rows
from ...fit import Fit
from ...inference.rows import predict
from ...lvm import Run, evaluate
from ...parts import Layer
from ...parts.effects import APART
from ...parts.inducing import Inducing
from ...parts.layer import BoundedRows

Mappings = Mapping[Layer, Inducing]


class Decoder:
    """A column has one output, its mean, unless its levels have no order: then each has a chance.

    :ivar owners: [F], the column of each output. The plain columns' outputs come first.
    :ivar units, center: [F], which take an output back to the data's units.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        schema = fit.schema
        kinds = enumerate(schema.columns.kinds)
        self.levels = {j: kind.levels or () for j, kind in kinds if kind.name == "categorical"}
        self.plain = np.setdiff1d(np.arange(len(schema.labels)), list(self.levels))
        nominal = [j for j, levels in self.levels.items() for _ in levels]
        self.owners = np.r_[self.plain, nominal].astype(int)
        self.center = schema.center[self.owners]
        # With even levels, a column's indicators then have a variance of 1 in all.
        spreads = [np.sqrt(1 - 1 / max(len(self.levels[j]), 2)) for j in nominal]
        self.units = np.r_[schema.units[self.plain], spreads]

    @property
    def labels(self) -> list[object]:
        names = self.fit.schema.labels
        chances = [f"{names[j]}={level}" for j, own in self.levels.items() for level in own]
        return [*names[self.plain].tolist(), *chances]

    def by_column(self, values: np.ndarray) -> np.ndarray:
        """Sums over each column's outputs, from [F, ...] to [D, ...]."""
        found = np.zeros((len(self.fit.schema.labels), *values.shape[1:]))
        np.add.at(found, self.owners, values)
        return found

    def noise_loadings(self) -> np.ndarray:
        """[m, F]: what one unit of each of the noise's axes adds."""
        own = self.fit.posterior.factors
        return (
            np.zeros((0, len(self.owners))) if own is None else own.loadings.numpy()[:, self.owners]
        )

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """[..., F], at points like the embedding's, for the average row's covariates."""
        return next(self._outputs(points, [{}]))

    def draws(self, points: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
        """The same under draws of the mapping, and of the sampling error of the noise's axes."""
        fit = self.fit
        generator = fit.generator(seed)
        mappings = [predict.mappings(fit.model, generator) for _ in range(count)]
        doubt = self._noise_doubt()
        errors = np.random.default_rng(seed).normal(size=(count, *doubt.shape)) * doubt
        for outputs, error in zip(self._outputs(points, mappings), errors, strict=True):
            yield outputs + points[..., fit.noise_axes] @ error

    def _noise_doubt(self) -> np.ndarray:
        """[m, F]: the standard errors of ``noise_loadings``, as those of a regression."""
        loadings = self.noise_loadings()
        own = self.fit.posterior.factors
        if own is None:
            return loadings
        left = own.variances * own.loadings.square().sum(1) / (own.loadings * own.weights).sum(1)
        squares = np.square(self.fit.embedding[0][:, self.fit.noise_axes]).sum(0)
        return np.sqrt(left.numpy() / squares)[:, None] * loadings.any(0)

    @torch.no_grad()
    def _outputs(self, points: np.ndarray, mappings: Sequence[Mappings]) -> Iterator[np.ndarray]:
        model = self.fit.model
        flat = points.reshape(-1, points.shape[-1])
        X = torch.as_tensor(self.fit.unembedded(flat)[0]).to(model.origin.double())
        run = evaluate(model, X, Rows.unknown(X, len(X), model.n_columns, {}), APART, fill=_mean)
        scale = self.fit.schema.scale[self.owners] / self.units
        shift = flat[:, self.fit.noise_axes] @ self.noise_loadings()
        for drawn in mappings:
            found = self._cells(run, drawn).cpu().numpy() * scale + shift
            yield found.reshape(*points.shape[:-1], -1)

    def _cells(self, run: Run, drawn: Mappings) -> Tensor:
        means = []
        chances: dict[int, Tensor] = {}
        for layer in run.model.outputs:
            f, rows = run.marginals[layer]
            f = replace(f, inducing=drawn.get(layer, f.inducing))
            predictor = layer.likelihood.predictive()
            means.append(predictor.signal(f.mean, rows))
            if self.levels:
                own = predictor.chances([(f, f.a.new_ones(1, len(rows)))], rows)
                columns = range(own.size(-1)) if layer.columns is None else layer.columns.tolist()
                chances.update(zip(columns, own.permute(2, 1, 0), strict=True))
        by_level = [chances[j][:, : len(levels)] for j, levels in self.levels.items()]
        return torch.cat([run.model.join(means)[:, self.plain], *by_level], 1)


def _mean(law: BoundedRows) -> Tensor:
    """What a hidden layer passes on."""
    return law.likelihood.predictive().decode(law.f, law.rows)[0]
