"""Two axes for looking at: a layout of some rows, and the ways to it and back."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata
from torch import Tensor

from ...parts.draws import normal_points

MOST_ROWS = 1000  # that are laid out. The others are placed among them.
_PERPLEXITY = 15
_NEIGHBOURS = 10
_DRAWS = 16
_STEPS = 300
_FAR_WEIGHT = 2.0  # of the correlation of all distances, beside the neighbours' divergence


@dataclass(frozen=True)
class Chart:
    """Rows' coordinates in the embedding, [n, Q], and their places on the map, [n, 2]."""

    coordinates: np.ndarray
    places: np.ndarray

    def place(self, coordinates: np.ndarray) -> np.ndarray:
        """Among a row's neighbours or, if those lie apart on the map, among the nearest group."""
        weights, near = _neighbours(self.coordinates, coordinates, self.places)
        found = near[:, 0]
        for _ in range(5):
            pull = weights / (1 + ((near - found[:, None]) ** 2).sum(-1, keepdims=True))
            found = (pull * near).sum(1) / pull.sum(1)
        return found

    def spreads(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """How far fixed draws of the coordinates fall from the mean's place."""
        normal = normal_points(_DRAWS, mean.shape[1]).numpy()
        places = self.place(mean)
        return np.sqrt(sum((self.place(mean + std * z) - places) ** 2 for z in normal) / _DRAWS)

    def lift(self, places: np.ndarray) -> np.ndarray:
        weights, near = _neighbours(self.places, places, self.coordinates)
        return (weights * near).sum(1) / weights.sum(1)


def _neighbours(known: np.ndarray, asked: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Shepard's weights [n, k, 1], which give a known point its own value, and the values."""
    apart, which = KDTree(known).query(asked, np.arange(min(_NEIGHBOURS, len(known))) + 1)
    apart = apart + 1e-9 * apart[:, -1:] + 1e-300
    return (apart[:, :1] / apart)[..., None] ** 4, values[which]


def _affinities(squares: Tensor) -> Tensor:
    """Symmetric chances of being neighbours, at one perplexity for all rows, by bisection."""
    count = min(4 * _PERPLEXITY, len(squares) - 1)
    near, which = squares.clone().fill_diagonal_(torch.inf).topk(count, largest=False)
    near = (near - near[:, :1]) / (near[:, -1:] + 1e-30)
    sharpness = torch.zeros_like(near[:, :1])
    entropy = np.log(max(count / 4, 1))
    for step in 8 * 0.5 ** np.arange(16):
        chances = (-near * sharpness.exp()).softmax(1)
        sharpness += step * (torch.special.entr(chances).sum(1, True) - entropy).sign()
    found = torch.zeros_like(squares).scatter_(1, which, chances)
    return (found + found.T) / (2 * len(found))


def lay_out(coordinates: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Places [n, 2] that keep each row's neighbours, as t-SNE does, and the order of far rows.

    The loss is t-SNE's divergence, less the correlation between the distances on the map and the
    ranks of those between the ``rows``, [n, D]. Neighbours are by ``coordinates``.
    Nothing is random.
    """
    given = torch.tensor(coordinates - coordinates.mean(0))
    left, sizes, _ = torch.linalg.svd(torch.nn.functional.pad(given, (0, 2, 0, 2)), False)
    places = (left * sizes / (sizes[0] + 1e-300) * len(given) ** 0.5)[:-2, :2].float()
    if len(given) < 5 or not places.any():
        return places.double().numpy()
    near = _affinities(torch.cdist(given, given).square()).float()
    ranks = torch.tensor(squareform(rankdata(pdist(rows)))).float()
    ranks = (ranks - ranks.mean()) / torch.linalg.vector_norm(ranks - ranks.mean())
    move = torch.zeros_like(places)
    gains = torch.ones_like(places)
    rate = len(places) / 12
    for _ in range(_STEPS):
        lengths = torch.cdist(places, places).clamp_(min=1e-2)
        closeness = lengths.square().add_(1).reciprocal_().fill_diagonal_(0)
        pull = (near - closeness / closeness.sum()).mul_(closeness)
        centred = lengths - lengths.mean()
        size = torch.linalg.vector_norm(centred)
        slopes = centred.mul_(centred.flatten() @ ranks.flatten() / size**2).sub_(ranks)
        pull.addcdiv_(slopes, lengths, value=_FAR_WEIGHT / 2 / float(size)).fill_diagonal_(0)
        gradient = 4 * (pull.sum(1, True) * places - pull @ places)
        gains = torch.where(gradient * move < 0, gains + 0.2, gains * 0.8).clamp_(min=0.01)
        move = 0.8 * move - rate * gains * gradient
        places += move
    return places.double().numpy()
