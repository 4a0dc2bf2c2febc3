"""The guide of the sparse QEP-LVM."""

import math
from contextlib import ExitStack
from dataclasses import replace

import pyro
import torch
from pyro.distributions import Delta
from torch import Tensor, nn

from ..data.rows import EXTRA
from ..parameters import announce
from ..parts import Rows
from ..parts.effects import APART
from ..parts.latents import LOWEST_Q, standardised
from ..parts.shape import Shape
from ..parts.stores import Encoder, Stored
from ..parts.weights import weighed
from .evaluation import evaluate
from .model import QEPLVMModel
from .renaming import rename

_SPREAD = 0.2


class QEPLVMGuide(nn.Module):
    """A unit-scaled q-ED on X, with a mean and a standard deviation for each row and axis.

    Its q is the prior's if that is fixed, and a variational parameter if that is learned. With
    hidden layers it is Gaussian, and with time it is a Gaussian chain.

    :param Y: the table. An untrained pair then starts from its principal components. A trained
        model is left alone, and each row starts at the inducing input that explains it best.
    :param encoder: compute each row's mean and deviations with a network, and store none.
    """

    model: QEPLVMModel
    store: Stored | Encoder

    def __init__(
        self, model: QEPLVMModel, Y: Tensor | None = None, *, encoder: bool = False
    ) -> None:
        super().__init__()
        self.q, dtype, width = model.latents.guide_shape(), model.origin.dtype, len(model.origin)
        if model.own.by_row:
            self.q = Shape(2, LOWEST_Q)
        if encoder:
            self.encoder = Encoder(model.n_columns, model.n_covariates, width, dtype)
        else:
            self.stored = Stored(model.n_rows if Y is None else len(Y), width, dtype)
            self.encoder = None  # type: ignore[assignment]
        # Not submodules: the model announces its own parameters, and the store has its name.
        vars(self).update(model=model, store=self.encoder if encoder else self.stored)
        self.register_load_state_dict_pre_hook(rename)
        self.to(model.origin.device)
        if Y is not None:
            covariates = Y.new_zeros(len(Y), model.n_covariates) if model.n_covariates else None
            self._start(model.rows(Y, None, covariates))

    @property
    def loc(self) -> Tensor:
        return self.stored.loc

    @property
    def log_scale(self) -> Tensor:
        return self.stored.log_scale

    def locals(self, rows: Rows) -> Tensor:
        """The rows' means, then the logs of their standard deviations: [n, 2Q]."""
        return self.store(rows)

    def forward(
        self,
        Y: Tensor | None = None,
        index: Tensor | None = None,
        covariates: Tensor | None = None,
        exposure: Tensor | None = None,
        extra: dict[str, Tensor] | None = None,
    ) -> Tensor:
        announce("guide", self)
        if Y is None and not self.store.by_row():
            raise ValueError("an encoder guide needs the table Y")
        latents, rows = self.model.latents, self.model.rows(Y, index, covariates)
        widths = [*latents.widths.values(), self.model.own.width]
        *sites, further = self.locals(rows).unflatten(-1, (2, -1)).split(widths, -1)
        with latents.within(latents.plate(rows), rows):
            laws = (latents.guide(local.flatten(-2), self.q, rows) for local in sites)
            draws = list(map(pyro.sample, latents.widths, laws))
        if self.model.own.by_row or list(self.model.own.children()):
            given = {EXTRA + name: part for name, part in (extra or {}).items()}
            given |= {} if exposure is None else {"exposure": exposure}
            given |= {} if index is None else {"index": index}
            self._own_sites(torch.cat(draws, -1), further, replace(rows, side=rows.side | given))
        return draws[0]

    def _own_sites(self, X: Tensor, further: Tensor, rows: Rows) -> None:
        """The sites that the estimator found in a user's model, each as a point with a density."""
        announce("guide.own", self.model.own)
        if X.dim() > 2:
            raise ValueError("latent sites of your own cannot go with vectorised particles")
        law = pyro.distributions.Normal(further[:, 0], further[:, 1].exp())
        free = law.rsample()
        by_row = {n: law.log_prob(free)[:, part].sum(1) for n, part in self.model.own.columns()}
        generator = torch.Generator(X.device).manual_seed(int(torch.randint(2**62, ())))
        run = evaluate(self.model, torch.cat([X, free], -1), rows, APART, generator=generator)
        for name, guided in run.guided.items():
            site = run.sites[name]
            log_guide = guided.log_guide + by_row.get(name, 0)
            shape = site["fn"].batch_shape
            each = (log_guide.sum() / shape.numel()).expand(shape)
            with ExitStack() as stack:
                for plate in site["cond_indep_stack"]:
                    size = plate.full_size or plate.size
                    index = None if size == plate.size else rows.side["index"]
                    stack.enter_context(
                        pyro.plate(plate.name, size, subsample=index, dim=plate.dim)
                    )
                pyro.sample(name, Delta(guided.value, each, site["fn"].event_dim))

    def draw(self, local: Tensor, normal: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """X from standard normal draws [n, Q], and the guide's total log density there."""
        return self.model.latents.draw(local, normal, self.q, rows)

    @torch.no_grad()
    def natural_step(
        self,
        Y: Tensor,
        index: Tensor | None = None,
        covariates: Tensor | None = None,
        exposure: Tensor | None = None,
    ) -> None:
        """Improve the guide of the inducing values at one draw of X, and keep the result."""
        rows = self.model.rows(Y, index, covariates, exposure)
        local = self.locals(rows)
        X = self.draw(local, torch.randn_like(local.chunk(2, -1)[0]), rows)[0]
        for layer in self.model.layers:
            f, targets = layer.at(X, weighed(rows, layer.refuse))
            layer.adopt(layer.natural_step(f, targets).inducing)

    def take(self, index: Tensor) -> None:
        """Make this the pair of these training rows, in this order. They may repeat."""
        self.model.latents.take(index)
        self.model.n_rows = len(index)
        for part in self.store.by_row():
            part.data = part.data[index]

    @torch.no_grad()
    def mirror(self, signs: Tensor) -> None:
        """Multiply the axes of X by ``signs``, in a pair whose model is ``mirrorable``."""
        readers = [layer.mapping for layer in self.model.layers if not layer.reads.start]
        inducing = {id(mapping.inducing): mapping.by_axis()[0] for mapping in readers}
        for part in (*self.store.by_axis()[::2], *inducing.values()):
            part[..., : len(signs)] *= signs.to(part)

    def typical_share(self) -> Tensor:
        """A row's typical squared distance from its mean, over its average one."""
        return self.model.latents.typical_share(self.q)

    @torch.no_grad()
    def _start(self, rows: Rows) -> None:
        model = self.model
        for layer in model.layers:
            layer.catch_up()
        if not model.decoder.trained:
            values = model.start(rows).values
            left, sizes, _ = torch.linalg.svd(values - values.mean(0), False)
            self.start_at(left * sizes, rows)
            return
        X = model.layers[0].mapping.inducing[:, : model.n_components].to(model.origin)
        for layer in model.hidden:
            mean, _ = layer.likelihood.predictive().decode(layer.function(X, None), rows)
            X = torch.cat([X, mean], -1)
        X = nn.functional.pad(X, (0, model.own.width))
        best = X[torch.stack([layer.chart(X)(rows) for layer in model.outputs]).sum(0).argmin(-1)]
        self.store.assign(rows, torch.cat([best, torch.full_like(best, _SPREAD).log()], -1))

    @torch.no_grad()
    def start_at(self, coordinates: Tensor, rows: Rows, spread: float = _SPREAD) -> None:
        """Start the pair from coordinates [n, any number] in any units, widest axis first.

        This sets the guide, and the inducing inputs and lengthscales that are not frozen.
        """
        model, (top, *hidden) = self.model, self.model.latents.widths.values()
        local, lengthscale = model.latents.start(coordinates[:, :top], spread, rows)
        parts = [(*local.chunk(2, -1), lengthscale)]
        parts += [standardised(coordinates[:, :size].to(local), size, spread) for size in hidden]
        loc, log_scale, lengthscale = (torch.cat(part, -1) for part in zip(*parts, strict=True))
        for layer in model.layers:
            layer.mapping.start_at(loc[:, layer.reads], lengthscale[layer.reads], rows)
        further = 0, model.own.width
        loc = nn.functional.pad(loc, further)
        log_scale = nn.functional.pad(log_scale, further, value=math.log(_SPREAD))
        self.store.assign(rows, torch.cat([loc, log_scale], -1))
