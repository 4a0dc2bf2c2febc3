"""Q-exponential distributions over scalars, vectors and matrices."""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints

from .base import Number, QExponentialBase, as_tensors, positive_finite
from .roots import ColumnRoot, DiagonalRoot, LowRankRoot, Root, VectorRoot
from .tails import NormalTails

_CONSTRAINTS = {
    "loc": constraints.real,
    "q": positive_finite,
    "scale": constraints.positive,
    "scale_diag": constraints.positive,
    "scale_tril": constraints.lower_cholesky,
    "scale_matrix": constraints.positive_definite,
    "factor": constraints.real,
    "noise": constraints.positive,
}


def _given(**parameters: Number | None) -> dict[str, Tensor]:
    given = {name: value for name, value in parameters.items() if value is not None}
    return dict(zip(given, as_tensors(*given.values()), strict=True))


def _numbers(**parameters: Number | None) -> set[str]:
    return {name for name, value in parameters.items() if not isinstance(value, Tensor)}


class QExponential(NormalTails, QExponentialBase):
    """The scalar law: ``u = loc + scale * sign(z) |z|^(2/q)``, for a standard normal z.

    At q = 1 it is not the Laplace law: its density is infinite at ``loc``. For observed values,
    use ``with_resolution``.

    :param scaling: ``"unit"`` makes ``scale`` the standard deviation. For scalars ``"process"``
        is the same as ``"none"``.
    """

    arg_constraints = {name: _CONSTRAINTS[name] for name in ("loc", "scale", "q")}  # noqa: RUF012
    scale: Tensor

    def __init__(
        self,
        loc: Number,
        scale: Number,
        q: Number,
        scaling: str = "none",
        validate_args: bool | None = None,
    ) -> None:
        given = _given(loc=loc, scale=scale, q=q)
        numbers = _numbers(loc=loc, scale=scale, q=q)
        super().__init__(given, scaling, {"scale": 0}, torch.Size(), validate_args, numbers)
        self.scale = self.scale.expand(self.batch_shape)
        if scaling == "unit" and type(self) is QExponential:
            self.__class__ = UnitQExponential

    def _root(self, parameters: dict[str, Tensor]) -> Root:
        return DiagonalRoot(parameters["scale"], 0)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        new = super().expand(batch_shape)
        new.scale = self.scale.expand(new.batch_shape)
        return new

    def _normal(self, value: Tensor) -> Tensor:
        return self.transform.inv(value)

    def icdf(self, value: Tensor) -> Tensor:
        z = torch.special.ndtri(value)
        inner = self.transform(z.nan_to_num(math.nan, 1, 1))
        centre = self.loc.detach() + (inner - inner.detach())  # The map steps aside from loc.
        return torch.where(z == 0, centre, torch.where(z.isinf(), z, inner))


class UnitQExponential(QExponential):
    """What ``QExponential(..., scaling="unit")`` gives.

    Pyro rebuilds a law as ``type(law)(**tensors)``, so the scaling has to live in the type.
    """

    def __init__(
        self,
        loc: Number,
        scale: Number,
        q: Number,
        scaling: str = "unit",
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(loc, scale, q, scaling, validate_args)


class _SeveralForms(QExponentialBase):
    @property
    def scale(self) -> Tensor:
        raise AttributeError(
            f"{type(self).__name__} has no scale. For LocScaleReparam, use QExponentialReparam."
        )

    @property
    def arg_constraints(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: rule for name, rule in _CONSTRAINTS.items() if name in vars(self)}


class MultivariateQExponential(_SeveralForms):
    """The law of vectors: ``u = loc + L z |z|^(2/q - 1)``, for a standard normal vector z.

    Give the scale matrix C = L L^T in exactly one way. C is not the covariance unless q = 2 or
    ``scaling="unit"``.

    :param scale_tril: L, [..., d, d].
    :param scale_matrix: C, [..., d, d].
    :param scale_diag: the diagonal of a diagonal L, [..., d], in the units of ``loc``.
    :param scaling: ``"none"``; ``"process"``, which multiplies u - loc by d^(1/2 - 1/q); or
        ``"unit"``, which makes C the covariance.
    """

    def __init__(
        self,
        loc: Number,
        scale_tril: Tensor | None = None,
        q: Number | None = None,
        scaling: str = "none",
        *,
        scale_matrix: Tensor | None = None,
        scale_diag: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        scales = _given(scale_tril=scale_tril, scale_matrix=scale_matrix, scale_diag=scale_diag)
        if len(scales) != 1:
            raise ValueError("give exactly one of scale_tril, scale_matrix and scale_diag")
        if q is None:
            raise TypeError("MultivariateQExponential needs q")
        given = _given(loc=loc, q=q, **scales)
        (self._form,) = scales
        scale, rank = given[self._form], 1 if scale_diag is not None else 2
        if scale.dim() < rank:
            raise ValueError(f"{self._form} must have at least {rank} dimension(s)")
        if given["loc"].shape[-1:] not in ((), (1,), scale.shape[-1:]):
            raise ValueError(
                f"loc has {given['loc'].size(-1)} coordinates and {self._form} {scale.size(-1)}"
            )
        ranks, numbers = {self._form: rank}, _numbers(loc=loc, q=q)
        super().__init__(given, scaling, ranks, scale.shape[-1:], validate_args, numbers)

    def _root(self, parameters: dict[str, Tensor]) -> Root:
        scale = parameters[self._form]
        if self._form == "scale_diag":
            return DiagonalRoot(scale, 1)
        return VectorRoot(scale if self._form == "scale_tril" else torch.linalg.cholesky(scale))

    @property
    def covariance_matrix(self) -> Tensor:
        root = self.transform.root
        matrix = (
            root.tril @ root.tril.mT
            if isinstance(root, VectorRoot)
            else root.diagonal().diag_embed()
        )
        return self._covariance_factor()[..., None, None] * matrix


class MatrixQExponential(_SeveralForms):
    """The law of N by D matrices whose cells all share one radius.

    ``loc`` is [..., N, D]. Give the scale matrix of vec(U) in exactly one way:

    :param scale_tril: L, [..., N, N], for I_D (x) L L^T.
    :param factor: F, [..., N, M], with the number ``noise``, for I_D (x) (F F^T + noise I).
    :param scale_diag: one scale a cell, [..., N, D].
    """

    def __init__(
        self,
        loc: Tensor,
        q: Number,
        scaling: str = "none",
        *,
        scale_tril: Tensor | None = None,
        factor: Tensor | None = None,
        noise: Number | None = None,
        scale_diag: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        scales = _given(scale_tril=scale_tril, factor=factor, scale_diag=scale_diag)
        if len(scales) != 1 or (factor is None) != (noise is None):
            raise ValueError("give exactly one of scale_tril, scale_diag, and factor with noise")
        given = _given(loc=loc, q=q, noise=noise, **scales)
        (self._form,) = scales
        scale = given[self._form]
        if loc.dim() < 2 or scale.dim() < 2 or scale.size(-2) != loc.size(-2):
            raise ValueError(f"loc and {self._form} must be matrices with as many rows")
        ranks, numbers = {self._form: 2, "noise": 0}, _numbers(q=q, noise=noise)
        super().__init__(given, scaling, ranks, loc.shape[-2:], validate_args, numbers)

    def _root(self, parameters: dict[str, Tensor]) -> Root:
        scale, n_columns = parameters[self._form], self.event_shape[-1]
        if self._form == "scale_diag":
            return DiagonalRoot(scale.expand(scale.shape[:-2] + self.event_shape), 2)
        if self._form == "scale_tril":
            return ColumnRoot(scale, n_columns)
        return LowRankRoot(scale, parameters["noise"], n_columns)
