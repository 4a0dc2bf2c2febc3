"""The file of each estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..files import Arrays, Header, Packed, PathLike, write_archive
from ..fit import Fit
from ..fit.options import Options
from ..jobs.alarms import Cover, Fold, Folds, Threshold
from ..jobs.classes import Classes
from ..jobs.map import Map
from ..lvm import QEPLVMModel
from .fits import nested, pack, under, unpack
from .migrations import read
from .options import pack_options, unpack_options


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


def _state(prefix: str, holder: Cover | Fold | Folds | Threshold, *others: str) -> Arrays:
    """The fields that are set, but for the ``others``."""
    parts = {
        one.name: getattr(holder, one.name) for one in fields(holder) if one.name not in others
    }
    return {prefix + name: np.asarray(part) for name, part in parts.items() if part is not None}


def _restored(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {
        name: part if part.ndim else part.item() for name, part in under(prefix, arrays).items()
    }


def save_folds(path: PathLike, folds: Folds, header: Header) -> None:
    arrays = _state("folds.", folds, "each", "threshold")
    arrays |= _state("threshold.", folds.threshold)
    models = [pack(fold.fit) for fold in folds.each]
    for (_, own), fold in zip(models, folds.each, strict=True):
        own |= _state("fold.", fold, "fit", "cover")
        own |= _state("cover.", fold.cover)
    write_archive(path, "QEPOutlierDetector", *nested((header, arrays), models))


def load_folds(path: PathLike) -> tuple[Folds, Header]:
    with _opened(path, "QEPOutlierDetector") as packed:
        header, arrays = packed
        each = [
            Fold(fit, Cover(**_restored(f"{k}/cover.", arrays)), **_restored(f"{k}/fold.", arrays))
            for k, fit in enumerate(_fits_in(packed, {"device": "cpu"}))
        ]
        threshold = Threshold(**_restored("threshold.", arrays))
        return Folds(each, threshold, **_restored("folds.", arrays)), header
