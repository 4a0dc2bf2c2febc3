"""An estimator's options as a fit used them, and the pair that they describe."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from ..data.table import Table
from ..lvm import QEPLVMGuide, QEPLVMModel
from ..lvm.inspection import find_latents
from . import options
from .options import Options
from .schema import Schema

#: Side information that the latents keep of the training rows.
KEPT_SIDE = ("prior_mean", "prior_std", "time", "sequence")
_AS_GIVEN = "q", "latent_q", "coupling", "covariate_effect"


@dataclass(frozen=True)
class Settings:
    """``settings[name]`` is an option as it was given. The fields are those that were resolved."""

    given: Options
    model_class: type[QEPLVMModel]
    noise: str
    n_inducing: int
    noise_floor: float
    constant: tuple[int, ...] = ()  # the columns that no layer explains

    def __getitem__(self, name: str) -> Any:
        return self.given[name]

    def changed(self, **given: object) -> Self:
        return replace(self, given=self.given | given)

    @property
    def scoring(self) -> str:
        options.check_choice(self["scoring"], "scoring", options.SCORINGS)
        return "importance" if self["scoring"] == "auto" else self["scoring"]

    def pair(
        self,
        schema: Schema,
        table: Table,
        encoder: bool,
        shallow: bool = False,
        by_row: dict[str, torch.Tensor] | None = None,
    ) -> QEPLVMGuide:
        """A fresh pair. A deep one starts from the ``shallow`` one, whose X is its last layer.

        :param by_row: a user's latent sites by row, if known. Otherwise the table's rows tell.
        """
        side: dict[str, Any] = {
            n: torch.tensor(table.side[n]) for n in KEPT_SIDE if n in table.side
        }
        side |= {} if self["dynamics"] == "smooth" else {"dynamics": self["dynamics"]}
        hidden = self["hidden"]
        views = list((schema.columns.views or {}).values())
        if self.constant:
            constant = set(self.constant)
            groups = views or [list(range(table.n_columns))]
            views = [[j for j in own if j not in constant] for own in groups]
        model = (QEPLVMModel if shallow else self.model_class)(
            len(table),
            table.n_columns,
            hidden[-1] if shallow else self["n_components"],
            hidden=() if shallow else hidden,
            noise=self.noise,
            likelihood=schema.columns.kinds or "continuous",
            views=views or None,
            kernel=copy.deepcopy(self["kernel"]),
            n_inducing=self.n_inducing,
            n_covariates=schema.side.covariates.size,
            noise_floor=self.noise_floor,
            dtype=options.dtype_of(self["dtype"]),
            **{name: self[name] for name in _AS_GIVEN} | ({} if shallow else side),
        )
        if encoder or self["distributed"]:
            model.latents.refuse("encoder or distributed")
        model.to(options.device_of(self["device"]))
        runs = model.takes_extra or not schema.side.extra
        if by_row is not None:
            model.widen(by_row)
        elif runs and not (model.plain and isinstance(self["kernel"], str)):
            find_latents(model, table.rows(np.arange(3) % len(table), model.origin)[:])
        return QEPLVMGuide(model, encoder=encoder)
