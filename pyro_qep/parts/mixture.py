"""A Gaussian mixture that says where the training rows lie in the latent space.

The standard prior spreads its mass over the holes between clusters. Once a model is fitted, a
mixture of the rows' posteriors is a better prior for new rows: one step of empirical Bayes.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import solve_triangular, vecdot
from torch.nn.functional import linear, one_hot, pad

from ..distributions.radial import LOG_2PI
from .clusters import k_means
from .draws import Generator, choose, normal_like

MOST_AXES = 64
MOST_ROWS = 6000
_SIZES = 2, 4, 8, 16, 32, 64
_ROWS_A_PART = 8
_LLOYD_STEPS = 5
_STEPS = 8  # of EM
_FOLDS = 3
_SHARPENING = 3  # steps
_ENOUGH_HELD = 1000  # rows in one fold, for the others to be left out


@dataclass(eq=False)
class Standard:
    """No mixture."""


@dataclass(eq=False)
class Mixture:
    log_weights: Tensor  # [C]
    means: Tensor  # [C, Q]
    precisions: Tensor  # [C, Q, Q]

    @cached_property
    def _natural(self) -> tuple[Tensor, Tensor]:
        pull = (self.precisions @ self.means[..., None]).squeeze(-1)
        size = self.precisions.logdet() - vecdot(pull, self.means) - pull.size(1) * LOG_2PI
        return pull, self.log_weights + size / 2

    def log_terms(self, first: Tensor, second: Tensor) -> Tensor:
        """E log(weight times density) of each part, from E x and the flattened E x x^T."""
        pull, constant = self._natural
        slopes = torch.cat([pull, self.precisions.flatten(1) / -2], 1)
        return linear(torch.cat([first, second], -1), slopes, constant)

    def log_density(self, X: Tensor) -> Tensor:
        X = X[..., : self.means.size(1)]
        return self.log_terms(X, (X[..., None] * X[..., None, :]).flatten(-2)).logsumexp(-1)

    def times(self, pull: Tensor, precision: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The parts times exp(pull x - x precision x / 2), for each of n rows.

        Gives their means [n, C, Q], their precisions' Cholesky factors, and their log masses.
        """
        (own, constant), more = self._natural, pull.size(1) - self.means.size(1)
        tril = torch.linalg.cholesky_ex(precision[:, None] + pad(self.precisions, (0, more) * 2)).L
        half = solve_triangular(tril, (pull[:, None] + pad(own, (0, more)))[..., None], upper=False)
        masses = constant + (half.square().sum((-2, -1)) + pull.size(1) * LOG_2PI) / 2
        masses = masses - tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return solve_triangular(tril.mT, half, upper=True).squeeze(-1), tril, masses

    def sample(self, count: int, generator: Generator) -> Tensor:
        which = choose(self.log_weights.expand(count, -1), generator)
        normal, X = (
            normal_like(self.means, (count, self.means.size(1)), generator),
            self.means[which],
        )
        for part, tril in enumerate(torch.linalg.cholesky(self.precisions)):
            X[which == part] += solve_triangular(
                tril, normal[which == part], upper=False, left=False
            )
        return X


def standard(like: Tensor) -> Mixture:
    """The standard normal law, for points like ``like``, [Q]."""
    eye = torch.eye(len(like)).to(like)
    return Mixture(like.new_zeros(1), 0 * eye[:1], eye[None])


def _maximise(shares: Tensor, first: Tensor, second: Tensor) -> Mixture:
    """Each covariance is shrunk towards the parts' average, by the weight of one row."""
    counts, size = shares.sum(0) + 1e-9, first.size(1)
    means = shares.T @ first / counts[:, None]
    scatter = (shares.T @ second).view(-1, size, size)
    scatter = scatter - counts[:, None, None] * means[:, :, None] * means[:, None]
    covariance = (scatter + scatter.sum(0) / len(first)) / (counts + 1)[:, None, None]
    covariance.diagonal(dim1=-2, dim2=-1).add_(1e-8)
    return Mixture((counts / len(first)).log(), means, torch.linalg.inv(covariance).contiguous())


def _fitted(size: int, mean: Tensor, variance: Tensor, sharpen: bool = False) -> Mixture:
    """EM shares the rows out, in units of their doubt, which no part can be narrower than."""
    from sklearn.cluster import kmeans_plusplus

    doubt = variance.mean(0)
    points = mean / doubt.sqrt()
    seeds = kmeans_plusplus(points.cpu().numpy(), size, random_state=0)[1]
    shares = one_hot(k_means(points, points[seeds], _LLOYD_STEPS)[1], size).to(mean)
    outer = (mean[:, :, None] * mean[:, None]).flatten(1)
    blurred = outer + doubt.diag().flatten()
    for _ in range(_STEPS):
        shares = _maximise(shares, mean, blurred).log_terms(mean, outer).softmax(-1)
    second = outer + variance.diag_embed().flatten(1)
    found = _maximise(shares, mean, second)
    return _deconvolved(found, shares, variance) if sharpen else found


def _deconvolved(blurred: Mixture, shares: Tensor, variance: Tensor) -> Mixture:
    """Take out the rows' own doubt, by EM in which a part's rows share one Gaussian likelihood."""
    doubt = (shares.T @ variance + variance.mean(0)) / (shares.sum(0) + 1)[:, None]
    covariance, means, precisions = blurred.precisions.inverse(), blurred.means, blurred.precisions
    values, vectors = torch.linalg.eigh(covariance - doubt.diag_embed())
    root = vectors * values.clamp(min=0).sqrt()[:, None] / doubt[:, :, None]
    evidence, pull = (1 / doubt - 1).clamp(min=0).diag_embed(), blurred.means / doubt
    for _ in range(_SHARPENING):
        posterior = (evidence + precisions).inverse()
        means = (posterior @ (pull[..., None] + precisions @ means[..., None])).squeeze(-1)
        precisions = (posterior + (posterior @ root) @ (posterior @ root).mT).inverse()
    return Mixture(blurred.log_weights, means, precisions.contiguous())


def learn(mean: Tensor, variance: Tensor) -> Mixture | Standard:
    """Stack mixtures of several sizes and the standard normal, by cross-validation over the rows.

    The rows are in random order. ``Standard`` if they gain nothing on those held out.
    """
    n_rows, n_axes = mean.shape
    sizes = [size for size in _SIZES if size * _ROWS_A_PART <= n_rows]
    if n_axes > MOST_AXES or not sizes:
        return Standard()
    generator = torch.Generator().manual_seed(0)
    normal = torch.randn(4, *mean.shape, generator=generator, dtype=torch.float64).to(mean)
    draws = mean + variance.sqrt() * normal
    plain = standard(mean[0])
    folds = torch.arange(n_rows) % _FOLDS
    held = [folds == fold for fold in range(1 if n_rows >= _FOLDS * _ENOUGH_HELD else _FOLDS)]
    scores = [torch.cat([plain.log_density(draws[:, out]) for out in held], 1)]
    for size in sizes:
        fits = ((_fitted(size, mean[~out], variance[~out]), out) for out in held)
        scores.append(torch.cat([fit.log_density(draws[:, out]) for fit, out in fits], 1))
        if len(scores) > 3 and scores[-1].mean() < scores[-2].mean() - 0.3:
            break
    logs, weights = torch.stack(scores, -1).flatten(0, 1), mean.new_ones(len(scores))
    for _ in range(30):
        weights = (logs + weights.log()).softmax(-1).mean(0)
    if ((logs + weights.log()).logsumexp(-1) - logs[:, 0]).mean() < 0.02:
        return Standard()
    kept = [
        (w, _fitted(k, mean, variance, sharpen=True))
        for w, k in zip(weights[1:], sizes, strict=False)
        if w > 0.04
    ]
    kept.append((weights[0] + 0.01, plain))
    log_weights = torch.cat([part.log_weights + math.log(weight) for weight, part in kept])
    rest = (torch.cat([getattr(part, n) for _, part in kept]) for n in ("means", "precisions"))
    return Mixture(log_weights.log_softmax(0), *rest)
