"""The pair's state dictionaries of earlier releases. Users save those by torch, not by us."""

from typing import Any

from torch import nn

_LAYER = "layers.0."
_NAMES = {
    "decoder.mean": f"{_LAYER}mapping.guide.Inducing.mean",
    "decoder.precision": f"{_LAYER}mapping.guide.Inducing.precision",
    "decoder.": f"{_LAYER}mapping.",
    "noise.": f"{_LAYER}likelihood.",
    "latent_q.": "latents.q.",
    "prior_mean": "latents.prior_mean",
    "prior_std": "latents.prior_std",
    "loc": "stored.loc",
    "log_scale": "stored.log_scale",
}


def rename(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook for ``load_state_dict``."""
    wanted = module.state_dict(prefix=prefix)
    for old, new in _NAMES.items():
        for name in [n for n in state if n.startswith(prefix + old) and n not in wanted]:
            state[prefix + new + name.removeprefix(prefix + old)] = state.pop(name)
    for name in [name for name in wanted if name.endswith(".likelihood.ceiling")]:
        state.setdefault(name, wanted[name])  # Release 0.2.0 had none.
    radius = state.pop(f"{prefix}radius", None)  # Every coupling had one; only the joint uses it.
    if radius is not None and f"{prefix}{_LAYER}likelihood.radius" in wanted:
        size = radius.new_tensor(module.n_rows * module.n_columns)  # type: ignore[operator]
        state[f"{prefix}{_LAYER}likelihood.radius"] = radius
        state[f"{prefix}{_LAYER}likelihood.size"] = size
