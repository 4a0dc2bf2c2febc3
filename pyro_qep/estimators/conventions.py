"""What scikit-learn expects of every estimator."""

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from ..fit import Schema
from ..fit.options import Options


def tagged(tags: Tags, coupling: object = "row") -> Tags:
    tags.input_tags.allow_nan = coupling != "joint"
    tags.input_tags.sparse = True
    return tags


def name_columns(estimator: BaseEstimator, schema: Schema) -> None:
    estimator.n_features_in_ = len(schema.scale)
    vars(estimator).pop("feature_names_in_", None)
    if schema.feature_names is not None:
        estimator.feature_names_in_ = schema.feature_names


def known_to(cls: type[BaseEstimator], given: Options) -> Options:
    """Those of the options that the class takes."""
    return {name: given[name] for name in cls._get_param_names() if name in given}
