"""Q-exponential distributions for Pyro, and the Bayesian QEP-LVM.

Names load on first use, so that ``pyro-qep --help`` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__  # noqa: F401

_HOMES = {
    "QExponential": "distributions",
    "MultivariateQExponential": "distributions",
    "QExponentialReparam": "distributions",
    "QExponentialWalk": "distributions",
    "QExponentialProcess": "process",
    "kfold": "diagnostics",
    "mcmc_to_arviz": "diagnostics",
    "smooth": "smoothing",
    "QEPLVMModel": "lvm",
    "QEPLVMGuide": "lvm",
    "ExactQEPLVMModel": "lvm",
    "linear_mle": "lvm",
    "QEPLVM": "estimators",
    "QEPClassifier": "estimators",
    "QEPOutlierDetector": "estimators",
    "QEPImputer": "estimators",
    "Factors": "jobs.factors",
    "pool": "jobs.gaps",
    "report": "reports",
    "run_nuts": "validation",
    "validate": "validation",
}
_MODULES = ("anndata", "distributions", "kernels", "parts", "plots")
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from .diagnostics import kfold, mcmc_to_arviz  # noqa: F401
    from .distributions import (  # noqa: F401
        MultivariateQExponential,
        QExponential,
        QExponentialReparam,
        QExponentialWalk,
    )
    from .estimators import (  # noqa: F401
        QEPLVM,
        QEPClassifier,
        QEPImputer,
        QEPOutlierDetector,
    )
    from .jobs.factors import Factors  # noqa: F401
    from .jobs.gaps import pool  # noqa: F401
    from .lvm import ExactQEPLVMModel, QEPLVMGuide, QEPLVMModel, linear_mle  # noqa: F401
    from .process import QExponentialProcess  # noqa: F401
    from .reports import report  # noqa: F401
    from .smoothing import smooth  # noqa: F401
    from .validation import run_nuts, validate  # noqa: F401


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
