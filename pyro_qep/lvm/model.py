"""The sparse QEP-LVM as a Pyro model."""

import inspect
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import pyro
import torch
from pyro.poutine.runtime import effectful
from torch import Tensor, nn
from torch.distributions import constraints, transform_to

from ..parameters import announce
from ..parts import Latents, Layer, Rows, SparseMapping
from ..parts.effects import APART, purpose
from ..parts.likelihoods.covariance import KINDS
from ..parts.shape import LEARN
from ..parts.weights import weighed
from ..private import has_forward_hooks
from . import assembly
from .own import OwnSites
from .renaming import rename

_DECLARED = "param_"


class RowAxis(NamedTuple):
    """Where a site has the rows: in its log density, if it does, and among its plates."""

    dim: int | None
    plates: tuple[str, ...]


class QEPLVMModel(nn.Module):
    """Latents and a layer, with the latent site ``"X"`` and the observed site ``"Y"``.

    Centre and scale Y first. The parameters live in the module, not in Pyro's store. Each
    optimiser step also brings a natural step for the inducing values (see ``Layer.forward``);
    ``model.eval()`` holds them fixed.

    :param q: the noise's shape, in (0, 2], or ``"learn"``.
    :param latent_q: the shape of the prior on X; by default the same as ``q``.
    :param coupling: which cells share one radius: ``"row"``, ``"cell"`` or ``"joint"``.
    :param noise: ``"shared"``, ``"column"``, ``"full"`` or ``"auto"``.
    :param likelihood: ``"continuous"``, ``"counts"``, a ``Likelihood``, or a list by column of
        those, ``("ordinal", n_levels)`` and ``("categorical", n_levels)``.
    :param views: lists of columns. With several layers, their sites are ``"Y1"``, ``"Y2"``, ...
    :param hidden: widths of the hidden layers, whose sites are ``"H1"``, ``"H2"``, ...
    :param time, sequence: [N] each, for a Markov prior on X.
    :param dynamics: that prior: ``"smooth"``, or ``"jumps"``, which only ``QEPLVM`` can train.
    :param kernel: a name, or a torch module.
    :param prior_mean: [N, Q], the mean of each row's prior.
    :param prior_std: [N, Q], its standard deviations.
    :param noise_floor: the least noise variance.
    :param jitter: added to K_mm's diagonal, as a share of its mean.
    :param dtype: of X and of the products over rows.
    """

    latents: Latents
    hidden: list[Any]
    outputs: list[Any]
    layers: Any  # a ModuleList of Layer: the hidden ones from the top down, then the outputs
    coupling = "row"
    options: dict[str, Any] | None = None  #: as the estimator has them, for continuous columns
    source: Any = None  #: what ``to_pyro`` knew of the table
    stock = True  #: whether the shortcuts that assume the built-in prior hold; see ``inspect``

    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        n_components: int = 10,
        *,
        q: float | str = LEARN,
        latent_q: float | str | None = None,
        coupling: str = "row",
        noise: str = "shared",
        likelihood: Any = "continuous",
        views: list[list[int]] | None = None,
        hidden: tuple[int, ...] = (),
        time: Tensor | None = None,
        sequence: Tensor | None = None,
        dynamics: str = "smooth",
        covariate_effect: str = "linear",
        kernel: str | nn.Module = "rbf",
        n_inducing: int = 50,
        n_covariates: int = 0,
        prior_mean: Tensor | None = None,
        prior_std: Tensor | None = None,
        noise_floor: float = 1e-6,
        jitter: float = 1e-6,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        if min(n_rows, n_columns, n_components, n_inducing) < 1:
            raise ValueError("n_rows, n_columns, n_components and n_inducing must be at least 1")
        sizes = n_components, *assembly.widths(hidden)
        prior: dict[str, Any] = {"prior_mean": prior_mean, "prior_std": prior_std, "dtype": dtype}
        prior["q"] = q if latent_q is None else latent_q
        latents = assembly.latents_of(
            n_rows, sizes[0], coupling, sizes[1:], time, sequence, dynamics, **prior
        )
        mapping: dict[str, Any] = {"kernel": kernel, "n_inducing": n_inducing, "jitter": jitter}
        outputs = assembly.output_layers(
            n_columns,
            slice(sum(sizes[:-1]), sum(sizes)),
            likelihood,
            views,
            coupling,
            covariate_effect,
            {"q": q, "kind": noise, "floor": noise_floor},
            n_covariates=n_covariates,
            **mapping,
        )
        self._join(latents, [*assembly.hidden_layers(sizes, q, **mapping), *outputs], n_columns)
        self.coupling = coupling
        if isinstance(likelihood, str) and likelihood == "continuous" and views is None:
            self.options = {
                "n_components": n_components,
                "q": q,
                "latent_q": latent_q,
                "coupling": coupling,
                "noise": noise,
                "hidden": tuple(hidden),
                "kernel": kernel,
                "n_inducing": n_inducing,
                "noise_floor": noise_floor,
                "dtype": dtype,
            }

    @classmethod
    def from_parts(cls, latents: Latents, layers: list[Layer], n_columns: int) -> Self:
        """A model of your own parts. A column that no output takes is constant, at 0."""
        model = cls.__new__(cls)
        model._join(latents, layers, n_columns)
        return model

    def _join(self, latents: Latents, layers: list[Layer], n_columns: int) -> None:
        nn.Module.__init__(self)
        self.latents, self.layers = latents, nn.ModuleList(layers)
        self.own = OwnSites()
        self.n_rows, self.n_columns, self.n_components = latents.n_rows, n_columns, latents.n_axes
        self.row_axes: dict[str, RowAxis] = {}  # of a user's sites, as ``evaluate`` meets them
        self.n_covariates = max(layer.mapping.n_covariates for layer in layers)
        if self.n_covariates or not latents.exchangeable:
            self.refuse("covariates or a prior for each row")
        depth = len(latents.widths) - 1
        self.hidden, self.outputs = layers[:depth], layers[depth:]
        taken = [
            range(n_columns) if x.columns is None else x.columns.tolist() for x in self.outputs
        ]
        self.constant = sorted(set(range(n_columns)).difference(*taken))
        self.register_load_state_dict_pre_hook(rename)
        self.register_load_state_dict_pre_hook(_declare_saved)

    def __setattr__(self, name: str, value: Any) -> None:
        """A ``PyroModule`` would keep a prior under a property's name, and never draw it."""
        if name == "lengthscale":
            raise AttributeError("set the lengthscale, or its prior, on self.decoder.kernel")
        super().__setattr__(name, value)

    def forward(
        self,
        Y: Tensor | None = None,
        index: Tensor | None = None,
        covariates: Tensor | None = None,
        exposure: Tensor | None = None,
        extra: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """Score Y, or generate a table. For a minibatch, ``index`` says which rows Y holds.

        ``extra`` is for subclasses: the rows' own data, as given to ``QEPLVM.fit``.
        """
        if not purpose():
            announce("model", self)
        rows = self.rows(Y, index, covariates, exposure)
        with self.latents.within(plate := self.latents.plate(rows), rows):
            X = pyro.sample("X", self.latents.prior(rows)).to(rows.values)
        if self.hidden and Y is not None:
            weighed(rows, _refuse_with_hidden)
        for layer in self.hidden:
            X = layer(X, rows, Y, plate)
        parts = [layer(X, rows, Y, plate) for layer in self.outputs]
        if self.constant and purpose() == APART:
            pyro.factor("constant", self.departures(rows).sum(-1))
        return self.join(parts) if Y is None else Y

    def rows(
        self,
        Y: Tensor | None,
        index: Tensor | None,
        covariates: Tensor | None = None,
        exposure: Tensor | None = None,
    ) -> Rows:
        """Check the arguments of one call, and gather what belongs to its rows.

        A model that has stopped learning takes a table of any length, as new rows.
        """
        return self._rows(Y, index, covariates, exposure, name="rows_of_table")

    @effectful(type="rows")
    def _rows(self, Y: Any, index: Any, covariates: Any, exposure: Any) -> Rows:
        new = Y is not None and index is None and len(Y) != self.n_rows and not self.learning
        n_table = len(Y) if new else self.n_rows
        shape = (n_table if index is None else len(index), self.n_columns)
        if Y is not None and Y.shape != shape:
            raise ValueError(f"Y must have the shape {shape}, not {tuple(Y.shape)}")
        if Y is not None and Y.isinf().any():
            raise ValueError("Y holds an infinite value")
        if (0 if covariates is None else covariates.size(-1)) != self.n_covariates:
            raise ValueError(f"the model was made with n_covariates={self.n_covariates}")
        side = {} if new else self.latents.side(slice(None) if index is None else index)
        side |= {} if covariates is None else {"covariates": covariates.to(self.origin)}
        side |= {} if exposure is None else {"exposure": exposure.double()}
        table = Rows.of(self.origin.new_zeros(()).expand(shape) if Y is None else Y.to(self.origin))
        if table.observed is not None:
            self.refuse("missing values")
        if index is not None:
            self.refuse("minibatches")
        return Rows(table.values, table.observed, side, index, n_table=n_table)

    @property
    def plain(self) -> bool:
        """Whether ``forward`` is the one above."""
        return type(self).forward is _FORWARD and not has_forward_hooks(self)

    @property
    def kernel_priors(self) -> bool:
        parts = (part for layer in self.layers for part in layer.mapping.kernel.modules())
        return not all(getattr(part, "plain", True) for part in parts)

    @contextmanager
    def kernels_drawn(self) -> Iterator[None]:
        """Draw the kernels' priors, once for layers that share one. They keep the last draw."""
        with ExitStack() as stack:
            for layer in self.layers:
                stack.enter_context(layer.kernel_drawn())
            yield

    def widen(self, by_row: dict[str, Tensor]) -> None:
        """Make room among the rows' latents for these sites, before a guide is made."""
        self.own.by_row = by_row
        self.latents.origin = nn.functional.pad(self.origin, (0, self.own.width))

    @property
    def permutable(self) -> bool:
        """Whether axes can be exchanged: nothing but the built-in parameters tells them apart."""
        alike = self.stock and self.latents.exchangeable and not self.kernel_priors
        return alike and all(layer.mapping.permutable for layer in self.layers)

    @property
    def mirrorable(self) -> bool:
        """Whether an axis of X can change its sign, with Z's, and the model stay the same."""
        centred = self.stock and self.latents.prior_mean is None
        return centred and all(layer.mapping.permutable for layer in self.layers)

    @property
    def rowwise(self) -> bool:
        """Whether a row's cells and side information are all that places it."""
        return self.stock and self.latents.independent

    @property
    def takes_mixture(self) -> bool:
        """Whether a mixture of the training rows' posteriors can be the prior of new rows."""
        return self.stock and self.latents.alike

    @property
    def takes_extra(self) -> bool:
        given = inspect.signature(self.forward).parameters
        return "extra" in given or any(p.kind is p.VAR_KEYWORD for p in given.values())

    @staticmethod
    def key_of(name: str) -> str:
        """The attribute that holds a ``pyro.param``, unconstrained."""
        return _DECLARED + name.replace(".", "/")

    def declared(self, name: str, first: Any, constraint: Any = constraints.real, **_: Any) -> Any:
        """The value of a ``pyro.param`` in ``forward``, which is kept in this module."""
        key, transform = self.key_of(name), transform_to(constraint)
        if not hasattr(self, key):
            value = transform.inv(first() if callable(first) else first).detach().clone()
            self.register_parameter(key, nn.Parameter(value.to(self.origin.device)))
        return transform(getattr(self, key))

    def join(self, parts: list[Tensor]) -> Tensor:
        """The layers' columns, side by side in the table's order. A constant one is 0."""
        if self.layers[-1].columns is None:
            return parts[-1]
        found = parts[0].new_zeros(*parts[0].shape[:-1], self.n_columns)
        for layer, part in zip(self.outputs, parts, strict=True):
            found[..., layer.columns] = part.to(found)
        return found

    def departures(self, rows: Rows) -> Tensor:
        """Log probabilities of the ``constant`` columns' cells, by the rule of succession."""
        return (rows.values[:, self.constant] != 0).to(rows.values) * -math.log(self.n_rows + 1)

    def refuse(self, feature: str) -> None:
        """Raise a ``ValueError`` unless the layers factorise over rows."""
        for layer in self.layers:
            layer.refuse(feature)

    def shape(self) -> Tensor:
        """The noise's q or, if it has none, the latent prior's."""
        found = [q for layer in self.outputs if (q := layer.likelihood.shape()) is not None]
        return found[-1] if found else self.latents.q()

    def noise_kind(self) -> str | None:
        """The richest kind of noise among the columns."""
        kinds = {layer.likelihood.kind for layer in self.outputs}
        return next((kind for kind in reversed(KINDS) if kind in kinds), None)

    @torch.no_grad()
    def noise_variances(self) -> Tensor:
        ones = self.origin.double().new_ones(self.n_columns)
        parts = [(ones if x.columns is None else ones[x.columns], x) for x in self.outputs]
        return self.join([own * layer.likelihood.variances() for own, layer in parts])

    @property
    def lengthscale(self) -> Tensor:
        """The metric of X, [Q]."""
        return self.lengthscales()[: self.n_components]

    def lengthscales(self) -> Tensor:
        """The metric of all of a row's latents. Outputs count by the root of their widths."""
        sizes = [
            float(self.n_columns if x.columns is None else len(x.columns)) for x in self.outputs
        ]
        last = torch.stack([x.mapping.lengthscale for x in self.outputs]).pow(-2)
        last = (last.new_tensor(sizes).sqrt() @ last / last.new_tensor(sizes).sqrt().sum()).rsqrt()
        return torch.cat([*(layer.mapping.lengthscale for layer in self.hidden), last])

    def views(self) -> list[list[Layer]]:
        """The outputs, in groups that share a kernel."""
        kernels = dict.fromkeys(layer.mapping.kernel for layer in self.outputs)
        return [[x for x in self.outputs if x.mapping.kernel is kernel] for kernel in kernels]

    def start(self, rows: Rows, noise: float | None = None) -> Rows:
        """Set the likelihoods' first values, and give the rows as roughly standardised numbers.

        :param noise: a guess at the variance of those numbers' noise.
        """
        for layer in self.hidden:
            layer.likelihood.start(rows, noise)
        parts = [x.likelihood.start(x.targets(self.origin, rows), noise) for x in self.outputs]
        if len(parts) == 1:
            return parts[0]
        seen = torch.cat([part.masked(torch.ones_like(part.values)) for part in parts], -1)
        return rows.holding(torch.cat([p.values for p in parts], -1), None if seen.all() else seen)

    @property
    def learning(self) -> bool:
        return self.training and any(parameter.requires_grad for parameter in self.parameters())

    @property
    def origin(self) -> Tensor:
        """Zeros, one for each of a row's latents, with the dtype and device of X."""
        return self.latents.origin

    @property
    def decoder(self) -> SparseMapping:
        """The last layer's mapping."""
        return self.layers[-1].mapping

    @property
    def noise(self) -> Any:
        """The last layer's likelihood."""
        return self.layers[-1].likelihood

    @property
    def latent_q(self) -> nn.Module:
        return self.latents.q


_FORWARD = QEPLVMModel.forward


def _refuse_with_hidden(feature: str) -> None:
    raise ValueError(f"hidden layers cannot go with {feature}")


def _declare_saved(model: QEPLVMModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix + _DECLARED)]:
        model.declared(key.removeprefix(prefix + _DECLARED), state[key])
