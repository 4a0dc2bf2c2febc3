"""Titsias and Lawrence's bound in closed form, so that every library is scored the same way."""

import numpy as np
from scipy.spatial.distance import cdist


def bound(Y, mean, std, inducing, lengthscale, variance, noise, drawn=None) -> float:
    """Nats a row, for an ARD RBF kernel, with the best guide of the inducing values.

    With ``drawn``, a draw of X, that guide is the best for this draw.
    """
    (n_rows, n_columns), size = Y.shape, len(inducing)
    variance, noise, lengthscale = variance.item(), noise.item(), lengthscale.ravel()
    mu, s2, Z = mean / lengthscale, (std / lengthscale) ** 2, inducing / lengthscale
    if drawn is not None:
        mu, s2 = drawn / lengthscale, 0 * s2
    apart = cdist(Z, Z, "sqeuclidean")

    def blurred(points: np.ndarray, k: float) -> np.ndarray:
        """E exp(-k |x - point|^2 / 2) for each row and point."""
        w = k / (1 + k * s2)
        squares = (w * mu**2).sum(1, keepdims=True) - 2 * (w * mu) @ points.T + w @ (points**2).T
        return np.exp(-(squares + np.log1p(k * s2).sum(1, keepdims=True)) / 2)

    middles = ((Z[:, None] + Z) / 2).reshape(size**2, -1)
    psi1 = variance * blurred(Z, 1)
    if drawn is None:
        psi2 = variance**2 * np.exp(-apart / 4) * blurred(middles, 2).sum(0).reshape(size, size)
    else:
        psi2 = psi1.T @ psi1
    white = np.linalg.inv(np.linalg.cholesky(variance * (np.exp(-apart / 2) + 1e-7 * np.eye(size))))
    gram, pull = white @ psi2 @ white.T / noise, white @ psi1.T @ Y / noise
    precision = np.eye(size) + gram
    log_det = n_rows * np.log(2 * np.pi * noise) + np.linalg.slogdet(precision)[1]
    misfit = (Y**2).sum() / noise - (pull * np.linalg.solve(precision, pull)).sum()
    unexplained = n_rows * variance / noise - np.trace(gram)
    divergence = (mean**2 + std**2 - 1 - 2 * np.log(std)).sum()
    return -(n_columns * (log_det + unexplained) + misfit + divergence) / (2 * n_rows)


def collapsed(Y, mean, std, *rest) -> float:
    """The tighter bound that pyro_qep trains, over 40 draws of X."""
    normal = np.random.default_rng(0).normal(size=(20, *mean.shape))
    return np.mean([bound(Y, mean, std, *rest, mean + std * z) for z in (*normal, *-normal)])
