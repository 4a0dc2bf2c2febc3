"""The file of each estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..files import Header, Packed, PathLike, write_archive
from ..fit import Fit
from ..fit.options import Options
from ..jobs.alarms import Folds
from ..jobs.classes import Classes
from ..jobs.map import Map
from ..lvm import QEPLVMModel
from .fits import nested, pack, under, unpack
from .migrations import read
from .options import pack_options, unpack_options

_FOLDS = "keys", "fold", "held_out", "low", "high"


@contextmanager
def _opened(path: PathLike, kind: str) -> Iterator[Packed]:
    try:
        yield read(path, kind)
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{path} is damaged, or does not match the kernel, likelihood or class given: {cause}"
        ) from None


def _fits_in(packed: Packed, supplied: Options) -> list[Fit]:
    header, arrays = packed
    parts = ((one, under(f"{k}/", arrays)) for k, one in enumerate(header["models"]))
    return [unpack(part, QEPLVMModel, supplied) for part in parts]


def save_fit(path: PathLike, fit: Fit, data: bool) -> None:
    """Without the ``data``, the map is laid out first, since that takes the cells."""
    forgets = fit.training is not None and not data
    if forgets or Map in fit.memo:
        fit = replace(fit, places=fit.derived(Map).chart.places)
    if not data:
        fit = replace(fit, training=None, row_names=None)
    write_archive(path, "QEPLVM", *pack(fit))


def load_fit(path: PathLike, model_class: type[QEPLVMModel], supplied: Options) -> Fit:
    with _opened(path, "QEPLVM") as packed:
        return unpack(packed, model_class, supplied)


def save_classes(path: PathLike, classes: Classes, given: Options) -> None:
    header, arrays = pack_options(given)
    header |= {
        "classes": classes.labels.tolist(),
        "class_dtype": classes.labels.dtype.str,
        "temperature": classes.temperature,
    }
    arrays["class_prior"] = classes.prior
    write_archive(path, "QEPClassifier", *nested((header, arrays), list(map(pack, classes.fits))))


def load_classes(path: PathLike, supplied: Options) -> tuple[Classes, Options]:
    with _opened(path, "QEPClassifier") as packed:
        header, arrays = packed
        labels = np.array(header["classes"], dtype=header["class_dtype"])
        fits = _fits_in(packed, supplied)
        classes = Classes(labels, arrays["class_prior"], header["temperature"], fits)
        return classes, unpack_options(packed, supplied)


def save_folds(path: PathLike, folds: Folds, header: Header) -> None:
    arrays = {name: getattr(folds, name) for name in _FOLDS}
    models = list(map(pack, folds.models))
    write_archive(path, "QEPOutlierDetector", *nested((header, arrays), models))


def load_folds(path: PathLike) -> tuple[Folds, Header]:
    with _opened(path, "QEPOutlierDetector") as packed:
        header, arrays = packed
        fits = _fits_in(packed, {"device": "cpu"})
        return Folds(fits, **{name: arrays[name] for name in _FOLDS}), header
