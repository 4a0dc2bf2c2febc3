"""k-means on tensors."""

import warnings

from scipy.cluster.vq import kmeans2
from torch import Tensor

from .effects import TURN


def k_means(points: Tensor, centres: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The centres after some of Lloyd's steps from those given, and each point's cluster."""
    with TURN, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # Its centre stays.
        found, labels = kmeans2(points.cpu().numpy(), centres.cpu().numpy(), steps, minit="matrix")
    return points.new_tensor(found), points.new_tensor(labels).long()
