"""The QEP-LVM in scanpy's manner."""

from typing import Any

import numpy as np

from .estimators import QEPLVM


def qep(
    adata: Any,
    n_components: int = 10,
    *,
    layer: str | None = None,
    mask_var: Any = "auto",
    covariates: str | list[str] | None = None,
    prior_mean: Any = None,
    prior_std: Any = None,
    key_added: str = "X_qep",
    copy: bool = False,
    random_state: Any = 0,
    **options: Any,
) -> Any:
    """Embed an AnnData's cells in ``obsm["X_qep"]``, ready for ``neighbors(use_rep="X_qep")``.

    Also writes the spreads to ``obsm["X_qep_std"]`` and a summary to ``uns["qep"]``. With
    another ``key_added``, these are ``obsm[key]``, ``obsm[key + "_std"]`` and ``uns[key]``.
    Other options go to ``QEPLVM``. Returns a copy if ``copy``, and otherwise nothing.

    :param layer: use this layer in place of ``X``. Sparse input stays sparse.
    :param mask_var: the genes to use: a boolean array, a column of ``var``, or ``None`` for
        all. By default, ``var["highly_variable"]`` if it is there.
    :param covariates: columns of ``obs``, such as a batch, to keep out of the latent space.
    :param prior_mean: as in ``QEPLVM.fit``, or a column of ``obs``; likewise ``prior_std``.
    """
    if adata.isbacked:
        raise ValueError("this AnnData is backed by a file: pass adata.to_memory()")
    matrix = adata.X if layer is None else _entry(adata, "layers", layer)
    if matrix is None:
        raise ValueError("adata.X is empty: name a layer")
    mask = _gene_mask(adata, mask_var)
    side = {"prior_mean": prior_mean, "prior_std": prior_std}
    side = {n: _entry(adata, "obs", v) if isinstance(v, str) else v for n, v in side.items()}
    if covariates is not None:
        names = [covariates] if isinstance(covariates, str) else covariates
        side["covariates"] = {name: _entry(adata, "obs", name) for name in names}
    lvm = QEPLVM(n_components, random_state=random_state, **options)
    lvm.fit(matrix if mask.all() else matrix[:, mask], **side)

    adata = adata.copy() if copy else adata
    adata.obsm[key_added], adata.obsm[f"{key_added}_std"] = lvm.embedding_, lvm.embedding_std_
    settings = lvm.get_params(deep=False) | {"layer": layer}
    adata.uns["qep" if key_added == "X_qep" else key_added] = {
        "params": {n: v for n, v in settings.items() if isinstance(v, str | int | float)},
        "relevance": lvm.relevance_,
        "n_active_dims": lvm.n_active_dims_,
        "q": lvm.q_,
        "converged": lvm.converged_,
    }
    return adata if copy else None


def _entry(adata: Any, part: str, name: str) -> Any:
    entries = getattr(adata, part)
    if name not in entries:
        raise ValueError(f"adata.{part} has no {name!r}; it has {list(entries)}")
    return entries[name]


def _gene_mask(adata: Any, mask_var: Any) -> np.ndarray:
    if isinstance(mask_var, str) and mask_var == "auto":
        mask_var = "highly_variable" if "highly_variable" in adata.var else None
    if mask_var is None:
        return np.ones(adata.n_vars, bool)
    mask = np.asarray(_entry(adata, "var", mask_var) if isinstance(mask_var, str) else mask_var)
    if mask.dtype != bool or mask.shape != (adata.n_vars,) or not mask.any():
        raise ValueError(f"mask_var must be {adata.n_vars} booleans, not all false")
    return mask
