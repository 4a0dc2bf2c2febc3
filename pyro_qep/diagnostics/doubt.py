"""Approximate doubt about what a fit holds as points: q, the noise and the kernel.

Each is a Laplace approximation in logarithms, under a flat prior there. With the latents and the
mapping held, it would be far too narrow, so both are integrated out.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from ..data.rows import Rows
from ..data.table import Table
from ..fit import Fit
from ..inference.rows.embed import Embedder
from ..inference.rows.integrals import Integral
from ..kernels import evaluate
from ..parts import Layer, Marginal
from ..parts.likelihoods.noise import LOWEST_Q, Noise
from ..parts.shape import Shape

Draws = dict[str, np.ndarray]
_POINTS = 32  # in each row's integral over its latents
_PAIRS = 2  # of opposite draws of f at each
_MOST_CELLS = 2**14
_ROW_LIMITS = 100, 1000
_MOST_LEVERAGE = 0.9
_ROUNDS = 5
_LOG_Q = math.log(LOWEST_Q), math.log(1.999)


def noise_rows(table: Table) -> Table:
    """As many as the noise's doubt is worked out from."""
    most = int(np.clip(_MOST_CELLS // table.n_columns, *_ROW_LIMITS))
    if len(table) <= most:
        return table
    return table.subset(np.linspace(0, len(table) - 1, most).astype(int))


@torch.no_grad()
def noise_draws(
    fit: Fit, table: Table, seen: bool, count: int, generator: np.random.Generator
) -> Draws:
    """Each q-exponential noise's q and variance, from the rows' densities as if they were new.

    :param seen: whether the mapping has learned from these rows, and so must forget each in turn.
    """
    layers = [layer for layer in fit.model.outputs if isinstance(layer.likelihood, Noise)]
    if not layers:
        return {}
    embedder = fit.embedder()
    points, logs = (torch.tensor(part).to(embedder.like) for part in fit.integrated(table, _points))
    marginals = embedder.run(points.transpose(0, 1), table.rows(slice(None), points)).marginals
    found: Draws = {}
    for layer in layers:
        f, rows = marginals[layer]
        noise = copy.deepcopy(layer.likelihood)
        rest = logs.T - noise.log_marginal(f, rows)
        f = _forgotten(noise, f, rows, logs.T.exp()) if seen else f
        shapes, variances = _shape_and_size(layer, noise, f, rows, rest, count, generator)
        prefix = "" if len(layers) == 1 else f"{layer.name}."
        found |= {f"{prefix}q": shapes, f"{prefix}noise": variances}
    return found


def _points(embedder: Embedder, rows: Rows, integral: Integral) -> list[Tensor]:
    """Fewer points and their log weights, [n, K, ...]. They lean to the tails, where q tells."""
    chances = (integral.weights.T.log() / 2).softmax(1)
    marks = (torch.arange(_POINTS).to(chances) + 0.5) / _POINTS
    chosen = torch.searchsorted(chances.cumsum(1), marks.expand(len(rows), -1).contiguous())
    points = integral.X.transpose(0, 1).take_along_dim(chosen[..., None], 1)
    return [points, chances.gather(1, chosen).log().log_softmax(1)]


def _forgotten(noise: Noise, f: Marginal, rows: Rows, shares: Tensor) -> Marginal:
    """f at each row's points, [K, n], once the mapping has lost the row by a rank-one change."""
    guide = f.inducing
    seen = noise.see(rows)
    own = (shares[..., None] * f.a).sum(0)
    weights = (shares[..., None] * noise.weights(noise.squares(f, rows), rows)).sum(0)
    weights = weights * (1 if noise.gain is None else noise.gain)
    weights = weights * (1 if seen.mask is None else seen.mask)

    def spread(a: Tensor) -> Tensor:
        return guide.narrowing(a) + a.square().sum(-1, keepdim=True)

    cross = (spread(f.a + own) - spread(f.a - own)) / 4
    gain = cross * weights / (1 - (weights * spread(own)).clamp(max=_MOST_LEVERAGE))
    without = replace(f)
    without.mean = f.mean - gain * seen.residual(own @ guide.mean)
    without.variance = f.variance + gain * cross
    return without


def _log_weights(noise: Noise, f: Marginal, rows: Rows, normal: Tensor) -> Tensor:
    """Those of draws of f given the row. The bound is tight only at q = 2, so it favours 2."""
    mean, variance, _ = noise.condition(f, rows)
    values = mean + variance.sqrt() * normal
    spread = f.variance.clamp(min=1e-300)
    ratio = normal.square() - (values - f.mean).square() / spread + (variance / spread).log()
    return noise.log_density(values, rows) + ratio.where(f.variance > 0, 0).sum(-1) / 2


def _shape_and_size(
    layer: Layer,
    noise: Noise,
    f: Marginal,
    rows: Rows,
    rest: Tensor,
    count: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of q and of the variance. ``noise`` is a copy, whose values are changed."""
    free = noise.q.learned and layer.factorises
    start = [noise.log_typical.item(), noise.q().log().item()][: 1 + free]

    half = torch.tensor(generator.standard_normal((_PAIRS, *f.mean.shape))).to(f.mean)
    normal = torch.cat([half, -half])

    def put(logs: np.ndarray) -> None:
        noise.log_typical.fill_(logs[0])
        if free:
            noise.q = Shape(math.exp(logs[1]), LOWEST_Q).to(rest.device)

    def log_density(logs: np.ndarray) -> float:
        put(logs)
        return float((rest + _log_weights(noise, f, rows, normal)).logsumexp((0, 1)).sum())

    limits = np.array([(math.log(noise.floor or 1e-30) - 5, math.inf), _LOG_Q][: len(start)]).T
    mean, covariance = _laplace(log_density, np.array(start), limits)
    found = []
    for logs in _truncated(mean, covariance, limits[:, -1], count, generator):
        put(logs)
        found.append((noise.q().item(), noise.variance().item()))
    shapes, variances = np.array(found).T
    return shapes, variances


def _laplace(
    log_density: Callable[[np.ndarray], float], centre: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian that fits the density near its top, from values within ``limits``, [2, size].

    Its mean lies beyond a limit if the density still rises there. No deviation is above 1.
    """
    size = len(centre)
    stencil = np.indices([3] * size).reshape(size, -1).T - 1.0
    pairs = (stencil[:, :, None] * stencil[:, None]).reshape(len(stencil), -1)
    design = np.column_stack([np.ones(len(stencil)), stencil, -pairs / 2])
    step = np.full(size, 0.15)
    centre = centre.clip(limits[0] + step, limits[1] - step)
    for _ in range(_ROUNDS):
        logs = [log_density(centre + step * point) for point in stencil]
        terms = np.linalg.lstsq(design, logs)[0]
        curvature = terms[1 + size :].reshape(size, size) / np.outer(step, step)
        values, vectors = np.linalg.eigh(curvature)
        covariance = vectors / values.clip(min=1) @ vectors.T
        mean = centre + covariance @ (terms[1 : 1 + size] / step)
        step = np.sqrt(covariance.diagonal()).clip(0.03, 0.3)
        moved = mean.clip(centre - 0.7, centre + 0.7).clip(limits[0] + step, limits[1] - step)
        if (abs(moved - centre) < step).all():
            break
        centre = moved
    return mean, covariance


def _truncated(
    mean: np.ndarray,
    covariance: np.ndarray,
    ends: np.ndarray,
    count: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Normal draws whose last coordinate lies between the ``ends``."""
    std = math.sqrt(covariance[-1, -1])
    last = stats.truncnorm.rvs(
        *(ends - mean[-1]) / std, mean[-1], std, count, random_state=generator
    )
    draws = generator.multivariate_normal(mean, covariance, count)
    draws += np.outer(last - draws[:, -1], covariance[-1] / covariance[-1, -1])
    return draws


@torch.no_grad()
def kernel_draws(fit: Fit, count: int, generator: np.random.Generator) -> Draws:
    """The kernels' learned parameters, from their Fisher information with the mapping left free.

    A unit precision is added, for what the data say nothing of. A lengthscale also moves with a
    stretch of its axis, which only the prior of the N rows holds: a variance of 1 / 2N.
    """
    found = {}
    views = fit.model.views()
    for layers in [*([layer] for layer in fit.model.hidden), *views]:
        prefix = "" if views == [layers] else f"{layers[0].name}."
        kernel = copy.deepcopy(layers[0].mapping.kernel)
        free = {name: part for name, part in kernel.named_parameters() if part.requires_grad}
        if not free:
            continue
        flat = nn.utils.parameters_to_vector(free.values())
        slopes = _slopes(kernel, list(free.values()), layers[0].mapping.inducing)
        precision = sum(_information(layer, slopes) for layer in layers) + torch.eye(len(flat))
        root = np.linalg.cholesky(np.linalg.inv(precision.numpy()))
        draws = flat.cpu().numpy() + generator.standard_normal((count, len(flat))) @ root.T
        edges = np.cumsum([part.numel() for part in free.values()])[:-1]
        for (path, part), own in zip(free.items(), np.split(draws, edges, 1), strict=True):
            own = own.reshape(count, *part.shape)
            if path.endswith("log_lengthscale"):
                own = own + generator.normal(0, (2 * fit.model.n_rows) ** -0.5, own.shape)
            head, dot, name = path.rpartition(".")
            own = np.exp(own) if name.startswith("log_") else own
            found[prefix + head + dot + name.removeprefix("log_")] = own
    return found


def _slopes(kernel: nn.Module, parameters: list[nn.Parameter], Z: Tensor) -> Tensor:
    """The derivative of k(Z, Z) in each number, [P, M, M], by central differences."""
    step = 1e-4
    found = []
    for part in parameters:
        for place in np.ndindex(part.shape):
            value = part[place].item()
            ends = []
            for moved in (value + step, value - step):
                part[place] = moved
                ends.append(evaluate(kernel, Z, Z))
            part[place] = value
            found.append((ends[0] - ends[1]) / (2 * step))
    return torch.stack(found)


def _information(layer: Layer, slopes: Tensor) -> Tensor:
    """Half the sum over columns of tr((I - S_j) B_i (I - S_j) B_k), for the whitened slopes B."""
    whitener = layer.mapping.whitener()
    guide = layer.mapping.guide.value
    vectors = torch.linalg.eigh(guide.precision).eigenvectors
    known = -guide.narrowing(vectors.T).expand(-1, guide.mean.size(1))
    turn = whitener @ vectors[: len(whitener)]
    turned = turn.T @ slopes @ turn
    return ((turned * (known @ known.T)).flatten(1) @ turned.flatten(1).T / 2).cpu()
