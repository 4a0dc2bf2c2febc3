"""The command's flags. Those of the estimators' options are made from their signatures."""

import argparse
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from ..version import __version__
from .signatures import options_of


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pyro-qep: error: {message} (see {self.prog} --help)\n")


def _q(text: str) -> float | str:
    try:
        if text == "learn" or 0 < float(text) <= 2:
            return text if text == "learn" else float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be 'learn' or a number in (0, 2], not {text!r}")


def _whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")
    return int(text)


def _count(text: str) -> int:
    return _whole(text, 1)


def _rows(text: str) -> list[int]:
    return [_count(part) for part in text.split(",")]


def _number_or_word(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _widths(text: str) -> tuple[int, ...]:
    return tuple(_rows(text)) if text else ()


def _assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name and sign and value):
        raise argparse.ArgumentTypeError(f"must be NAME=COLUMNS, not {text!r}")
    return name, value


#: What a flag has beyond its option's name, default and description.
_SPELLINGS: dict[str, dict[str, Any]] = {
    "q": {"type": _q},
    "latent_q": {"type": _q},
    "hidden": {"type": _widths, "metavar": "H,H"},
    "kernel": {"help": "rbf, matern32, matern52, linear or periodic."},
    "batch_size": {"metavar": "N", "help": "rows a step."},
    "checkpoint": {"type": Path, "metavar": "FILE"},
    "unlabeled": {"type": str, "help": "the label of rows of unknown class, as is a blank."},
    "likelihood": {
        "action": "append",
        "type": str,
        "metavar": "[COLUMNS=]KIND",
        "help": "continuous, counts, binary, ordinal, categorical, levels like low<high, or auto.",
    },
    "bounds": {
        "action": "append",
        "type": str,
        "metavar": "COLUMNS=LOW:HIGH",
        "help": "limits of fills and draws, where an end may be blank; or auto, or none.",
    },
    "views": {
        "action": "append",
        "type": _assignment,
        "metavar": "NAME=COLUMNS",
        "help": "a view, and its columns: names, FIRST:LAST or a pattern such as 'rna_*'.",
    },
    "random_state": {"type": _whole, "metavar": "S"},
}
_ALIASES = {"random_state": ["--seed"], "n_jobs": ["--jobs"], "views": ["--view"]}
_BY_DEFAULT: dict[type, dict[str, Any]] = {
    bool: {"action": argparse.BooleanOptionalAction},
    int: {"type": _whole, "metavar": "N"},
    float: {"type": float, "metavar": "X"},
}
_SIDE = {
    "time": "the column of times or dates",
    "sequence": "the column that says which sequence a row is in",
    "exposure": "the column of exposures (default: a row's total count)",
}
_LONG_FITS = "checkpoint", "checkpoint_every", "distributed"
_OF_COLUMNS = "likelihood", "bounds", "views", "covariate_effect", "dynamics"
_SEED = 0


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _model_options(
    command: argparse.ArgumentParser, target: str, without: Collection[str] = (), **defaults: object
) -> None:
    """A flag for each option of ``target``. One that is not given is None, unless it is among the
    ``defaults``, in which the command differs from ``target``.
    """
    add = command.add_argument_group("the model").add_argument
    defaults = {"random_state": _SEED} | defaults
    for name, option in options_of(target).items():
        if name in without:
            continue
        how: dict[str, Any] = {"help": option.help}
        how |= _BY_DEFAULT.get(type(option.default), {"type": _number_or_word})
        how |= _SPELLINGS.get(name, {})
        default = defaults.get(name, option.default)
        if isinstance(default, tuple):
            default = ",".join(map(str, default)) or None
        if default is not None:
            how["help"] += f" (default: {default})"
        how["help"] = how["help"].replace("%", "%%")
        add(flag(name), *_ALIASES.get(name, ()), **how)
    if "verbose" not in options_of(target):
        add("--verbose", action="store_true", default=None, help=argparse.SUPPRESS)
    add("--quiet", action="store_false", dest="verbose", default=None, help="no progress bar")
    command.set_defaults(**defaults)


def _side_options(command: argparse.ArgumentParser, *names: str, covariates: bool = True) -> None:
    add = command.add_argument_group("side information").add_argument
    if covariates:
        shown = "columns, such as a batch, whose effects to allow for"
        add("--covariate", action="append", metavar="NAMES", default=[], help=shown)
    for name in names:
        add(flag(name), metavar="NAME", help=_SIDE[name])


def _axes(text: str) -> str | list[str]:
    names = [part.strip() for part in text.split(",")]
    if text != "map" and len(names) != 2:
        raise argparse.ArgumentTypeError(f"must be map, or two like z1,z3 or f1,f2, not {text!r}")
    return text if text == "map" else [f"z{name}" if name.isdecimal() else name for name in names]


def _figure_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the figures").add_argument
    several: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAMES"}
    shown = "what to colour by, a figure for each: any columns, doubt or oddness"
    add("--label", dest="labels", **several, help=shown)
    add("--axes", type=_axes, metavar="A,B", help="map, or two axes or factors: z1,z3 or f1,f2")
    add("--name-rows", **several, help="rows to name in the figures, by name or by number from 1")
    add("--format", choices=("pdf", "svg", "png"), default="png", help="(default: png)")


def _character(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1:
        raise argparse.ArgumentTypeError(f"must be one character, 'tab' or 'space', not {text!r}")
    return text


def _table_options(command: argparse.ArgumentParser, choose: bool = True) -> None:
    command.add_argument(
        "table", type=Path, metavar="TABLE", help="text (also .gz), xlsx, Parquet, npy or h5ad"
    )
    add = command.add_argument_group("reading the table").add_argument
    several: dict[str, Any] = {"action": "append", "metavar": "NAMES"}
    if choose:
        add("--columns", **several, help="use only these columns (names joined by commas)")
        add("--label", metavar="NAME", help="the column of labels")
    add("--drop", **several, default=[], help="leave these columns out")
    add("--id", **several, default=[], help="copy these columns to the results, unused")
    add("--sep", type=_character, help="field separator, 'tab' or 'space' (default: found)")
    add(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="decimal mark, . or , (default: found)",
    )
    add("--encoding", default="utf-8-sig", help="text encoding (default: UTF-8)")
    add("--header-row", type=_whole, metavar="N", help="line of the column names; 0 if none")
    add("--skip-footer", type=_whole, default=0, metavar="N", help="rows to ignore at the end")
    add("--sheet", metavar="NAME", help="sheet of an xlsx file")
    add("--na", action="append", default=[], metavar="TEXT", help="another spelling of 'missing'")
    rows: dict[str, Any] = {"action": "extend", "type": _rows, "default": [], "metavar": "N,M"}
    add("--skip-rows", **rows, help="lines to ignore, by their numbers in the file")
    add("--case", choices=("ignore", "keep"), help="for levels such as 'Male' and 'male'")
    add("--keep-rows", **rows, help="lines that are data, though they look like a summary")
    add("--keep-columns", **several, default=[], help="data, though they look like identifiers")
    values: dict[str, Any] = {"action": "append", "type": float, "default": [], "metavar": "X"}
    add("--keep-value", **values, help="a number that is data, though it looks like a code")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="pyro-qep", description="Bayesian latent spaces of tables, by the QEP-LVM."
    )
    parser.add_argument("--version", action="version", version=f"pyro-qep {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, out: str | None = None) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")
        if out is None:
            made.add_argument(
                "--out", type=Path, metavar="FILE", help="text, xlsx or Parquet (default: print)"
            )
        else:
            default = f" (default: {out})" if out else ""
            shown = f"folder for the results{default}"
            made.add_argument(
                "--out", type=Path, required=not out, default=out, metavar="DIR", help=shown
            )
        return made

    fit = command("fit", "fit a table, and write its embedding, model, report and summary", "")
    _table_options(fit)
    _model_options(fit, "QEPLVM")
    _side_options(fit, *_SIDE)

    transform = command("transform", "embed new rows with a fitted model")
    transform.add_argument("model", type=Path, metavar="MODEL", help="a model.qep")
    _table_options(transform, choose=False)
    _side_options(transform, *_SIDE, covariates=False)

    report = command("report", "draw the page and the figures from a fitted model and a table", "")
    report.add_argument("model", type=Path, metavar="MODEL", help="a model.qep")
    _figure_options(report)
    _table_options(report, choose=False)
    _side_options(report, *_SIDE, covariates=False)

    impute = command("impute", "fill a table's gaps; with --out, also write their spreads")
    impute.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="(default: fit one)")
    draws = "also write N completed tables, numbered after --out, and a picture of them"
    impute.add_argument("--draws", type=_count, metavar="N", help=draws)
    _table_options(impute)
    _model_options(impute, "QEPLVM", _LONG_FITS)
    _side_options(impute, *_SIDE)

    train = command("train", "fit a classifier to a table and its --label", "")
    _table_options(train)
    _model_options(train, "QEPClassifier")

    predict = command("predict", "classify rows with a trained classifier")
    predict.add_argument("model", type=Path, metavar="MODEL", help="a classifier.qep")
    _table_options(predict, choose=False)

    detect = command("detect", "flag the odd rows of a table, and name the columns to blame", "")
    detect.add_argument("train", type=Path, metavar="TRAIN", help="usual rows, or a detector.qep")
    _table_options(detect)
    _model_options(detect, "QEPOutlierDetector")
    _side_options(detect, "time", "exposure")

    validate = command("validate", "compare SVI with NUTS on a small table", "validation")
    _table_options(validate)
    _model_options(validate, "run_nuts")

    demo = command("demo", "map the handwritten digits that come with scikit-learn", "demo")
    _model_options(demo, "QEPLVM", _LONG_FITS + _OF_COLUMNS, n_components=2, hidden=(10,))
    for saving in (fit, train, demo):
        shown = "keep the table and its row names in the saved model, which then gives them away"
        saving.add_argument("--save-data", action="store_true", help=shown)
    return parser
