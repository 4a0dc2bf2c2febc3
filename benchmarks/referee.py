"""Titsias and Lawrence's bound in closed form, so that every library is scored the same way."""

import numpy as np
from scipy.spatial.distance import cdist


def bound(Y, mean, std, inducing, lengthscale, variance, noise) -> float:
    """Nats a row, for an ARD RBF kernel, with the best guide of the inducing values."""
    (n_rows, n_columns), size = Y.shape, len(inducing)
    variance, noise, lengthscale = variance.item(), noise.item(), lengthscale.ravel()
    mu, s2, Z = mean / lengthscale, (std / lengthscale) ** 2, inducing / lengthscale
    apart = cdist(Z, Z, "sqeuclidean")

    def blurred(points: np.ndarray, k: float) -> np.ndarray:
        """E exp(-k |x - point|^2 / 2) for each row and point."""
        w = k / (1 + k * s2)
        squares = (w * mu**2).sum(1, keepdims=True) - 2 * (w * mu) @ points.T + w @ (points**2).T
        return np.exp(-(squares + np.log1p(k * s2).sum(1, keepdims=True)) / 2)

    middles = ((Z[:, None] + Z) / 2).reshape(size**2, -1)
    psi1 = variance * blurred(Z, 1)
    psi2 = variance**2 * np.exp(-apart / 4) * blurred(middles, 2).sum(0).reshape(size, size)
    white = np.linalg.inv(np.linalg.cholesky(variance * (np.exp(-apart / 2) + 1e-7 * np.eye(size))))
    gram, pull = white @ psi2 @ white.T / noise, white @ psi1.T @ Y / noise
    precision = np.eye(size) + gram
    log_det = n_rows * np.log(2 * np.pi * noise) + np.linalg.slogdet(precision)[1]
    misfit = (Y**2).sum() / noise - (pull * np.linalg.solve(precision, pull)).sum()
    unexplained = n_rows * variance / noise - np.trace(gram)
    divergence = (mean**2 + std**2 - 1 - 2 * np.log(std)).sum()
    return -(n_columns * (log_det + unexplained) + misfit + divergence) / (2 * n_rows)
