"""From the names of options to the parts that they stand for."""

from typing import Any

from ..parts import CellNoise, JointLatents, JointNoise, Latents, Likelihood, RowNoise
from ..parts.likelihoods.noise import Noise

COUPLINGS: dict[str, tuple[type[Latents], type[Noise]]] = {
    "row": (Latents, RowNoise),
    "cell": (Latents, CellNoise),
    "joint": (JointLatents, JointNoise),
}


def coupled(coupling: str) -> tuple[type[Latents], type[Noise]]:
    if not isinstance(coupling, str) or coupling not in COUPLINGS:
        raise ValueError(f"coupling must be one of {tuple(COUPLINGS)}, not {coupling!r}")
    return COUPLINGS[coupling]


def likelihood_of(likelihood: Any, n_columns: int, coupling: str, **noise: Any) -> Likelihood:
    if isinstance(likelihood, Likelihood):
        if coupling != "row" or noise["kind"] not in ("auto", "shared"):
            raise ValueError(
                "a likelihood of your own cannot go with the options coupling or noise"
            )
        return likelihood.double()
    if likelihood != "continuous":
        raise ValueError(f"likelihood must be 'continuous' or a Likelihood, not {likelihood!r}")
    return coupled(coupling)[1](n_columns, **noise)
