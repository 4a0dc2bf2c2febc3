"""From the names of options to the parts that they stand for."""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any

from torch import Tensor

from ..kinds import Kind, kind_of
from ..parts import (
    CellNoise,
    CovariateMapping,
    DeepLatents,
    HiddenLayer,
    HiddenNoise,
    JointLatents,
    JointNoise,
    JumpLatents,
    Latents,
    Layer,
    Likelihood,
    RowNoise,
    SparseMapping,
    TimeLatents,
)
from ..parts.likelihoods.noise import Noise

COUPLINGS: dict[str, tuple[type[Latents], type[Noise]]] = {
    "row": (Latents, RowNoise),
    "cell": (Latents, CellNoise),
    "joint": (JointLatents, JointNoise),
}
EFFECTS = {"linear": SparseMapping, "kernel": CovariateMapping}
DYNAMICS = {"smooth": TimeLatents, "jumps": JumpLatents}
MOST_LAYERS, MOST_WIDTH = 8, 256


def coupled(coupling: str) -> tuple[type[Latents], type[Noise]]:
    if not isinstance(coupling, str) or coupling not in COUPLINGS:
        raise ValueError(f"coupling must be one of {tuple(COUPLINGS)}, not {coupling!r}")
    return COUPLINGS[coupling]


def layer_class(coupling: str) -> type[Layer]:
    return coupled(coupling)[1].layer or Layer


def widths(hidden: Any) -> tuple[int, ...]:
    sound = isinstance(hidden, tuple | list) and len(hidden) <= MOST_LAYERS
    if not sound or not all(isinstance(w, Integral) and 1 <= int(w) <= MOST_WIDTH for w in hidden):
        raise ValueError(
            f"hidden must be a tuple of at most {MOST_LAYERS} widths from 1 to {MOST_WIDTH}, "
            f"such as (10,), not {hidden!r:.60}"
        )
    return tuple(map(int, hidden))


def latents_of(
    n_rows: int,
    n_axes: int,
    coupling: str,
    hidden: tuple[int, ...],
    time: Tensor | None,
    sequence: Tensor | None,
    dynamics: str,
    **options: Any,
) -> Latents:
    plain, layer = coupled(coupling)[0], layer_class(coupling)
    if not isinstance(dynamics, str) or dynamics not in DYNAMICS:
        raise ValueError(f"dynamics must be one of {list(DYNAMICS)}, not {dynamics!r}")
    if time is None and dynamics != "smooth":
        raise ValueError(f"dynamics={dynamics!r} needs time or sequence (--time or --sequence)")
    if time is not None:
        layer.refuse("time")
        if hidden or options["prior_mean"] is not None or options["prior_std"] is not None:
            raise ValueError("time and sequence cannot go with hidden, prior_mean or prior_std")
        return DYNAMICS[dynamics](n_rows, n_axes, time, sequence, **options)
    if sequence is not None:
        raise ValueError("sequence needs time")
    if hidden:
        layer.refuse("hidden layers")
        return DeepLatents(n_rows, n_axes, hidden, **options)
    return plain(n_rows, n_axes, **options)


def hidden_layers(sizes: Sequence[int], q: Any, kernel: Any, **mapping: Any) -> list[Layer]:
    if len(sizes) > 1 and not isinstance(kernel, str):
        raise ValueError(
            "hidden cannot go with a kernel module, as each layer needs its own: name one"
        )
    found = enumerate(zip(pairwise(sizes), accumulate([0, *sizes]), strict=False), 1)
    return [
        HiddenLayer(
            SparseMapping(n_inputs, n_outputs, kernel=kernel, **mapping),
            HiddenNoise(n_outputs, q),
            f"H{number}",
            first,
        )
        for number, ((n_inputs, n_outputs), first) in found
    ]


def _likelihoods(
    kinds: list[Kind], columns: list[int], coupling: str, noise: dict[str, Any]
) -> list[tuple[list[int], Likelihood]]:
    groups: dict[Any, list[int]] = {}
    for column in columns:
        groups.setdefault(kinds[column].group, []).append(column)
    if groups.keys() - {Kind.name}:
        layer_class(coupling).refuse("a likelihood other than 'continuous'")
    usual = partial(coupled(coupling)[1], **noise)
    return [
        (own, kinds[own[0]].likelihood([kinds[j] for j in own], usual)) for own in groups.values()
    ]


def output_layers(
    n_columns: int,
    reads: slice,
    likelihood: Any,
    views: Sequence[list[int]] | None,
    coupling: str,
    covariate_effect: str,
    noise: dict[str, Any],
    **mapping: Any,
) -> list[Layer]:
    """A layer for each kind of column in each view. A view's layers share a kernel and Z."""
    if not isinstance(covariate_effect, str) or covariate_effect not in EFFECTS:
        raise ValueError(
            f"covariate_effect must be one of {list(EFFECTS)}, not {covariate_effect!r}"
        )
    if views is not None:
        layer_class(coupling).refuse("views")
    every = list(range(n_columns))
    if isinstance(likelihood, Likelihood):
        if coupling != "row" or noise["kind"] not in ("auto", "shared") or views is not None:
            raise ValueError("a likelihood of your own cannot go with coupling, noise or views")
        groups = [[(every, likelihood.double())]]
    else:
        asked = [kind_of(likelihood)] * n_columns if isinstance(likelihood, str) else likelihood
        kinds = [kind_of(kind) for kind in asked]
        groups = [_likelihoods(kinds, own, coupling, noise) for own in views or [every]]
    layers: list[Layer] = []
    several, kernel = sum(map(len, groups)) > 1, mapping.pop("kernel")
    for view, group in enumerate(groups):
        first = len(layers)
        for columns, cells in group:
            part = EFFECTS[covariate_effect](
                reads.stop - reads.start,
                cells.n_outputs(len(columns)),
                kernel=copy.deepcopy(kernel) if view else kernel,
                **mapping,
            )
            if len(layers) > first:
                part.kernel, part.inducing = (
                    layers[first].mapping.kernel,
                    layers[first].mapping.inducing,
                )
            whole = columns == every
            name = f"Y{len(layers) + 1}" if several else "Y"
            layers.append(Layer(part, cells, name, None if whole else columns, first=reads.start))
    return layers
