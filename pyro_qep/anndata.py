"""The QEP-LVM in scanpy's manner."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .data.arrays import Named
from .estimators import QEPLVM
from .jobs.factors import Factors
from .jobs.map import Map
from .text import FitWarning, listed, warn


def qep(
    adata: Any,
    n_components: int = 10,
    *,
    layer: str | None = None,
    mask_var: Any = "auto",
    covariates: str | list[str] | None = None,
    prior_mean: Any = None,
    prior_std: Any = None,
    exposure: Any = None,
    time: Any = None,
    sequence: Any = None,
    key_added: str = "X_qep",
    map_key: str | None = None,
    copy: bool = False,
    return_model: bool = False,
    random_state: Any = 0,
    **options: Any,
) -> Any:
    """Embed an AnnData's cells in ``obsm["X_qep"]``, ready for ``neighbors(use_rep="X_qep")``.

    Also writes the spreads to ``obsm["X_qep_std"]`` and a summary to ``uns["qep"]``. The scores of
    ``factors()`` go to ``obsm["X_qep_factors"]``, their spreads to ``obsm["X_qep_factors_std"]``
    and the loadings to ``varm["qep_loadings"]``, with 0 for a masked gene. Another ``key_added``
    takes the place of ``X_qep`` and of ``qep`` in all these names.

    Other options go to ``QEPLVM``, and may name genes. Returns a copy if ``copy``, the estimator
    if ``return_model``, both as a pair if both, and otherwise nothing.

    :param map_key: where in ``obsm`` to write ``map_``, such as ``"X_qep_map"``.
    :param layer: use this layer in place of ``X``. Sparse input stays sparse.
    :param mask_var: the genes to use: a boolean array, a column of ``var``, or ``None`` for
        all. By default, ``var["highly_variable"]`` if it is there.
    :param covariates: columns of ``obs``, such as a batch, to keep out of the latent space.
    :param prior_mean: as in ``QEPLVM.fit``, or a column of ``obs``; likewise ``prior_std``,
        ``exposure``, ``time`` and ``sequence``.
    """
    matrix, mask = _matrix(adata, layer), _gene_mask(adata, mask_var)
    genes = adata.var_names[mask]
    given = {"prior_mean": prior_mean, "prior_std": prior_std, "exposure": exposure}
    side = _side(adata, given | {"time": time, "sequence": sequence, "covariates": covariates})
    options |= _unmasked(options, set(adata.var_names) - set(genes))
    lvm = QEPLVM(n_components, random_state=random_state, **options)
    lvm.fit(Named(matrix if mask.all() else matrix[:, mask], genes, layer), **side)
    adata = adata.copy() if copy else adata
    _write(adata, lvm, key_added, layer, lvm.embedding_, lvm.embedding_std_)
    found = _factors(lvm).loadings
    loadings = np.zeros((adata.n_vars, found.shape[1]))
    loadings[mask] = found
    adata.varm[f"{_stem(key_added)}_loadings"] = loadings
    if map_key is not None:
        adata.obsm[map_key] = lvm.map_
    if return_model:
        return (adata, lvm) if copy else lvm
    return adata if copy else None


def ingest(
    adata: Any,
    lvm: QEPLVM,
    *,
    layer: Any = "auto",
    key_added: str = "X_qep",
    map_key: str | None = None,
    copy: bool = False,
    **side: Any,
) -> Any:
    """Place new cells with a fitted model, and write ``obsm`` and ``uns`` as ``qep`` does.

    Genes are matched by name. Those that the cells lack are gaps, with a warning.

    :param layer: by default the one that the model was fitted on; ``None`` is ``X``.
    :param side: as in ``qep``; by default the columns of ``obs`` that the model was fitted with.
    """
    layer = lvm.layer_ if layer == "auto" else layer
    matrix, known = _matrix(adata, layer), lvm.side_names_
    if not hasattr(lvm, "feature_names_in_"):
        raise ValueError("the model has no names of genes: fit it by qep, or on a data frame")
    genes = pd.Index(lvm.feature_names_in_)
    if not genes.equals(adata.var_names):
        matrix = _matched(matrix, adata.var_names, genes)
    side = {name: own if name == "covariates" else own[0] for name, own in known.items()} | side
    mean, std = map(np.asarray, lvm.transform(Named(matrix, genes), True, **_side(adata, side)))
    adata = adata.copy() if copy else adata
    _write(adata, lvm, key_added, layer, mean, std)
    if map_key is not None:
        adata.obsm[map_key] = lvm._fit.derived(Map).chart.place(mean)
    return adata if copy else None


def _unmasked(options: dict[str, Any], masked: set[str]) -> dict[str, Any]:
    """The options that name genes, less the genes that are masked."""

    def kept(names: Any) -> Any:
        if isinstance(names, slice):
            return names
        return [name for name in ([names] if np.isscalar(names) else names) if name not in masked]

    found: dict[str, Any] = {}
    if isinstance(options.get("views"), Mapping):
        found["views"] = {view: kept(names) for view, names in options["views"].items()}
    for option in ("likelihood", "bounds"):
        if isinstance(options.get(option), Mapping):
            given = options[option].items()
            found[option] = {name: value for names, value in given for name in kept(names)}
    return found


def _matched(matrix: Any, have: pd.Index, want: pd.Index) -> Any:
    twice = [*have[have.duplicated() & have.isin(want)], *want[want.duplicated()]]
    if twice:
        raise ValueError(f"genes cannot be matched, as these names are repeated: {listed(twice)}")
    places = have.get_indexer(want)
    if (lacking := places < 0).mean() > 0.5:
        raise ValueError(
            f"the cells lack {lacking.sum():,} of the model's {len(want):,} genes: "
            f"{listed(want[lacking])}"
        )
    matrix = matrix[:, places]
    if not lacking.any():
        return matrix
    warn(f"The cells lack these genes, which are taken as gaps: {listed(want[lacking])}.")
    if not sparse.issparse(matrix):
        return np.where(lacking, np.nan, matrix)
    gaps = sparse.csr_array(np.where(lacking, np.nan, 0)[None])[np.zeros(matrix.shape[0], int)]
    return sparse.csr_array(matrix) + gaps


def _matrix(adata: Any, layer: str | None) -> Any:
    if adata.isbacked:
        raise ValueError("this AnnData is backed by a file: pass adata.to_memory()")
    matrix = adata.X if layer is None else _entry(adata, "layers", layer)
    if matrix is None:
        raise ValueError("adata.X is empty: name a layer")
    return matrix


def _side(adata: Any, given: dict[str, Any]) -> dict[str, Any]:
    side = {n: _entry(adata, "obs", v) if isinstance(v, str) else v for n, v in given.items()}
    if isinstance(names := given.get("covariates"), list | tuple):
        side["covariates"] = pd.DataFrame({name: _entry(adata, "obs", name) for name in names})
    return side


def _stem(key: str) -> str:
    return "qep" if key == "X_qep" else key


def _write(adata: Any, lvm: QEPLVM, key: str, layer: str | None, mean: Any, std: Any) -> None:
    factors = _factors(lvm)
    scores, spreads = factors.place(mean, std)
    adata.obsm[key] = mean
    adata.obsm[f"{key}_std"] = std
    adata.obsm[f"{key}_factors"] = np.array(scores)
    adata.obsm[f"{key}_factors_std"] = np.array(spreads)
    settings = lvm.get_params(deep=False) | {"layer": layer}
    adata.uns[_stem(key)] = {
        "params": {n: v for n, v in settings.items() if isinstance(v, str | int | float)},
        "relevance": lvm.relevance_,
        "n_active_dims": lvm.n_active_dims_,
        "n_noise_axes": lvm.n_noise_axes_,
        "dimension": lvm.dimension_,
        "dimension_range": np.array(lvm.dimension_range_),
        "axis_kinds": np.array(lvm.axis_kinds_, dtype=object),
        "factors": {name: np.array(part) for name, part in factors.summary.items()},
        "q": lvm.q_,
        "converged": lvm.converged_,
    }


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


def _factors(lvm: QEPLVM) -> Factors:
    """Quietly, since they were not asked for. Their verdicts go to ``uns``."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return lvm._fit.derived(Factors)
