"""One run of a model's ``forward`` at given latents: for training, new rows, scores and draws."""

import math
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import pyro
import torch
from pyro.distributions import Independent, Unit
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn

from ..data.rows import EXTRA, Rows
from ..parts import Layer, Marginal
from ..parts.draws import seeded
from ..parts.effects import APART, FIT, TURN
from ..parts.layer import BoundedRows
from ..parts.prior import RowPrior
from .model import QEPLVMModel, RowAxis
from .own import Guided

Finder = Callable[[Layer, Tensor, Rows], Marginal]  # gives a layer's f at its inputs
Filler = Callable[[Any], Tensor]  # gives a value to a latent site that X does not reach


def _as_it_is(layer: Layer, X: Tensor, rows: Rows) -> Marginal:
    return layer.function(X, rows)


class Run(Messenger):
    """Latent sites take X, each layer's f comes from ``find``, and all sites are kept.

    Densities are computed when asked for. No handler outside sees the run, and the run sees no
    other thread's sites. A user's shared latent sites are drawn by ``generator``, or with none are
    at their medians.
    """

    isolates = True

    def __init__(
        self,
        model: QEPLVMModel,
        X: Tensor,
        rows: Rows,
        use: str,
        find: Finder,
        fill: Filler | None,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.model = model
        self.X = X
        self.rows = rows
        self.use = use
        self.find = find
        self.fill = fill
        self.generator = generator
        self.shape = X.shape[:-1]
        self.thread = threading.get_ident()
        self.arguments = _arguments(model, rows)
        self.latents: dict[str, Tensor] = {}
        self.inputs: dict[Layer, Tensor] = {}
        self.sites: dict[str, Any] = {}
        self.own: list[str] = []  # the names of a user's sites
        self.guided: dict[str, Guided] = {}  # those of them that are latent
        self.unguided: dict[str, Any] = {}  # sites with neither data nor a guide
        self._params: dict[str, Tensor] = {}
        self._found: dict[Layer, tuple[Marginal, Rows]] = {}

    def _process_message(self, msg: Any) -> None:
        if threading.get_ident() == self.thread:
            msg["stop"] = True
            super()._process_message(msg)

    def _pyro_purpose(self, msg: Any) -> None:
        msg["value"] = self.use

    def _pyro_rows(self, msg: Any) -> None:
        """The batch as it is, unless ``forward`` has changed its arguments."""
        (_, Y, _, covariates, exposure), rows = msg["args"], self.rows
        if Y is not None and Y is not self.arguments["Y"]:
            changed = Rows.of(Y.to(rows.values))
            rows = rows.holding(changed.values, changed.observed)
        for name, part in (("covariates", covariates), ("exposure", exposure)):
            if part is not None and part is not rows.side.get(name):
                rows = replace(rows, side=rows.side | {name: part})
        msg["value"] = rows

    def _pyro_marginal(self, msg: Any) -> None:
        layer, X, rows, _ = msg["args"]
        msg["value"], self.inputs[layer] = self.find(layer, X, rows), X
        self._found[layer] = msg["value"], rows

    def _pyro_param(self, msg: Any) -> None:
        """A ``pyro.param`` lives in the model, so that it is trained and saved with the rest."""
        name, *given = msg["args"]
        if given or name not in self._params:
            first, options = (given[0], msg["kwargs"]) if given else _stored(name)
            lives_elsewhere = isinstance(first, Tensor) and first.requires_grad
            own = first if lives_elsewhere else self.model.declared(name, first, **options)
            self._params[name] = own.to(torch.promote_types(own.dtype, self.X.dtype))
        msg["value"] = self._params[name]

    def _pyro_sample(self, msg: Any) -> None:
        name, widths = msg["name"], self.model.latents.widths
        if site_is_subsample(msg):
            if (
                msg["value"] is None
                and msg["fn"].size == self.model.n_rows
                and self.model.takes_extra
            ):
                msg["value"] = torch.arange(len(self.rows), device=self.X.device)
        elif name in widths:
            first = sum(part.size(-1) for part in self.latents.values())
            if first >= self.X.size(-1) and self.fill is not None:
                own = self.fill(msg["fn"])
            else:
                own = (
                    self.X
                    if self.X.size(-1) == widths[name]
                    else self.X[..., first : first + widths[name]]
                )
            msg["value"] = self.latents[name] = own
            self.sites[name] = msg
        elif msg["value"] is not None:
            self.sites[name] = msg
            self.own += [] if msg["infer"].get("layer") else [name]
        elif (guided := self._guide(name, msg["fn"])) is not None:
            msg["value"] = guided.value
            self.guided[name] = guided
            self.sites[name] = msg
            self.own.append(name)
        elif self.use == FIT:
            raise ValueError(
                f"the site {name!r} has no data, and was not there when the guide was made: "
                "forward must have the same latent sites in every run"
            )
        else:  # Its data is absent, so it is left out.
            with seeded(0, self.X.device):
                msg["value"] = msg["fn"].sample()
            self.unguided[name] = msg

    def _guide(self, name: str, law: Any) -> Guided | None:
        own = self.model.own
        if name in own.by_row and self.X.size(-1) == len(self.model.origin):
            return own.of_rows(name, law, self.X[:, -own.width :])
        guide = own.shared(name)
        return None if guide is None else guide(law, self.generator, self.X)

    @property
    def prior(self) -> Any:
        return self.sites["X"]["fn"]

    @property
    def marginals(self) -> dict[Layer, tuple[Marginal, Rows]]:
        """Each layer's f, and its targets."""
        X = self.X if self.fill is None else torch.cat(list(self.latents.values()), -1)
        found = {x: (f, x.targets(X, rows)) for x, (f, rows) in self._found.items()}
        if self.shape == self.X.shape[:-1]:
            return found
        return {x: _unfolded(x, *pair, self.shape) for x, pair in found.items()}

    def _log_density(self, site: Any, variance: Tensor | None = None, scoring: str = "") -> Tensor:
        law = site["fn"]
        value = site["value"]
        if isinstance(law, BoundedRows):
            rows = law.rows if site["is_observed"] else law.rows.holding(value)
            score = partial(law.layer.score, tight=scoring == "importance")
            return (score if scoring else law.likelihood.expected_log_density)(law.f, rows)
        if isinstance(law, Unit):
            return law.log_factor
        if isinstance(law, RowPrior):
            found = law.log_prob(value, None if variance is None else variance.flatten(0, -2))
            return self.model.latents.refined(value, found) if scoring else found
        one_event = value.dim() == law.event_dim and site["mask"] is None
        while one_event and isinstance(law, Independent):  # as by to_event over the rows
            law = law.base_dist
        return law.log_prob(value)

    @torch.no_grad()
    def _row_axis(self, name: str) -> RowAxis:
        """What grows with the rows. No size could tell that, as three rows may meet three draws."""
        if name not in self.model.row_axes:
            shapes, plates = [], []
            for count in (2, 3):
                some = torch.zeros(count, dtype=torch.long, device=self.X.device)
                X = self.model.origin.to(self.X).expand(count, -1) + 1
                run = evaluate(self.model, X, self.rows[some], APART)
                shapes.append(run._log_density(run.sites[name]).shape)
                plates.append({p.name: p.size for p in run.sites[name]["cond_indep_stack"]})
            dims = [dim for dim, sizes in enumerate(zip(*shapes, strict=True)) if sizes == (2, 3)]
            grown = tuple(plate for plate, size in plates[0].items() if plates[1][plate] != size)
            self.model.row_axes[name] = RowAxis(dims[0] if dims else None, grown)
        return self.model.row_axes[name]

    def term(self, site: Any, variance: Tensor | None = None, scoring: str = "") -> Tensor:
        """A site's log density: one for each row, or one number if it is not the rows' own.

        A user's latent site also has the term of its guide.

        :param variance: of X, over which the stock prior then gives its bound.
        :param scoring: ``"elbo"`` or ``"importance"``, for the scores of new rows.
        """
        found = self._models_term(site, variance, scoring)
        guided = self.guided.get(site["name"])
        if guided is None:
            return found
        return found - (guided.log_guide.view(self.shape) if guided.by_row else guided.log_guide)

    def _models_term(self, site: Any, variance: Tensor | None, scoring: str) -> Tensor:
        law = site["fn"]
        found = self._log_density(site, variance, scoring)
        built_in = isinstance(law, BoundedRows | RowPrior) and not site["cond_indep_stack"]
        guided = self.guided.get(site["name"])
        if guided is not None and not guided.by_row:
            axis = RowAxis(None, ())
        elif built_in or not found.dim():
            axis = RowAxis(-1 if found.dim() else None, ())
        else:
            axis = self._row_axis(site["name"])
        undone = math.prod(
            plate.full_size / plate.size
            for plate in site["cond_indep_stack"]
            if plate.name in axis.plates
        )
        found = self._weighed(site, found, undone)
        if axis.dim is None:
            return found.sum() if found.dim() else found
        if not built_in and found.shape != self.X.shape[:-1]:
            found = found.movedim(axis.dim, 0).reshape(len(self.rows), -1).sum(1)
        if found.shape == self.shape:
            return found
        return found.expand(self.X.shape[:-1]).reshape(self.shape)

    def _weighed(self, site: Any, found: Tensor, undone: float) -> Tensor:
        """A masked row keeps its prior, and a new row's density is not scaled."""
        name = site["name"]
        mask = None if name in self.latents or name in self.guided else site["mask"]
        scale = 1.0 if self.use == APART and name not in self.own else site["scale"] / undone
        weighed = scale_and_mask(found, scale, mask)
        if name in self.own and weighed.numel() != found.numel():
            raise ValueError(
                f"the site {name!r} has {found.numel()} terms, and a poutine.mask or poutine.scale "
                f"of {weighed.numel()} around it would count it again for each. Move it outside."
            )
        return weighed

    def terms(self, names: Iterable[str] | None = None, **how: Any) -> dict[str, Tensor]:
        """Of the named sites, or of all."""
        return {
            n: self.term(self.sites[n], **how) for n in (self.sites if names is None else names)
        }

    def by_row(self, names: Iterable[str] | None = None, **how: Any) -> Any:
        """The sum of the terms that belong to the rows, [..., n]; 0 if there are none."""
        return sum(term for term in self.terms(names, **how).values() if term.dim())


def _stored(name: str) -> tuple[Tensor, dict[str, Any]]:
    """The start and the constraint of a ``pyro.param`` that was declared outside ``forward``."""
    store = pyro.get_param_store()
    if name not in store:
        raise ValueError(f"pyro.param({name!r}) has no value: give one where it is first used")
    return store[name].detach(), {"constraint": store.get_state()["constraints"][name]}


def _unfolded(layer: Layer, f: Marginal, targets: Rows, shape: Any) -> tuple[Marginal, Rows]:
    f = Marginal(f.a.unflatten(0, shape), f.prior.unflatten(0, shape), f.inducing)
    if layer.explains_latents:
        return f, targets[: shape[-1]].holding(targets.values.unflatten(0, shape))
    return f, targets.keep("first", None, lambda: targets[: shape[-1]])


def _arguments(model: QEPLVMModel, rows: Rows) -> dict[str, Any]:
    Y, side = rows.values, rows.side
    if rows.observed is not None and not model.plain:
        Y = rows.keep("holed", None, partial(torch.div, Y, rows.observed))
    index = side.get("index", rows.index if isinstance(rows.index, Tensor) else None)
    extra = {n.removeprefix(EXTRA): part for n, part in side.items() if n.startswith(EXTRA)}
    named = {name: side[name] for name in ("covariates", "exposure") if name in side}
    return {"Y": Y, "index": index} | named | ({"extra": extra} if extra else {})


def evaluate(
    model: QEPLVMModel,
    X: Tensor,
    rows: Rows,
    use: str = FIT,
    find: Finder = _as_it_is,
    fill: Filler | None = None,
    generator: torch.Generator | None = None,
) -> Run:
    """Run ``forward`` on the rows, with the latents X, [..., n, width].

    A user's ``forward`` gets draws of X as further rows, so it need not broadcast.

    :param generator: draws a user's shared latent sites and the kernels' priors. A training step
        has one of its own. With none they are at their medians, which is where a kernel rests.
    """
    if generator is None and use == FIT and torch.is_grad_enabled():
        generator = model.own.generator()
    shape = X.shape[:-1]
    if X.dim() > 2 and not model.plain:
        again = torch.arange(len(rows), device=X.device).repeat(shape[:-1].numel())
        X, rows = X.flatten(0, -2), rows.keep(shape, None, partial(rows.__getitem__, again))
    run = Run(model, X, rows, use, find, fill, generator)
    run.shape, arguments = shape, dict(run.arguments)
    given = arguments.pop("Y"), arguments.pop("index")
    with TURN, run, nullcontext() if generator is None else model.kernels_drawn():
        widened = {} if model.plain else _widened(model, X.dtype)
        if widened:
            torch.func.functional_call(model, widened, given, arguments)
        else:
            model(*given, **arguments)
    if generator is not None:
        rest_kernels(model, rows)
    return run


@torch.no_grad()
def rest_kernels(model: QEPLVMModel, rows: Rows) -> Run:
    """Leave the kernels at their priors' guides' medians, for use outside a run."""
    run = Run(model, model.origin.double()[None], rows, APART, _as_it_is, None, None)
    with TURN, run, model.kernels_drawn():
        return run


def _widened(model: nn.Module, dtype: torch.dtype) -> dict[str, Tensor]:
    """New rows are in float64, so a subclass's own float32 tensors have to be as well."""
    tensors = [*model.named_parameters(), *model.named_buffers()] if dtype == torch.float64 else []
    own = (pair for pair in tensors if not pair[0].startswith(("latents.", "layers.")))
    return {name: part.double() for name, part in own if part.dtype == torch.float32}
