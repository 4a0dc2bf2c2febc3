"""The command's options. One that is not given keeps the estimator's default."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from ..version import __version__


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


def _batch_size(text: str) -> int | str:
    return text if text == "auto" else _count(text)


def _widths(text: str) -> tuple[int, ...]:
    return tuple(_rows(text)) if text else ()


def _assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name and sign and value):
        raise argparse.ArgumentTypeError(f"must be NAME=COLUMNS, not {text!r}")
    return name, value


def _side_options(add: Any) -> None:
    add("--time", metavar="NAME", help="the column of times or dates")
    add("--sequence", metavar="NAME", help="the column that says which sequence a row is in")
    add("--exposure", metavar="NAME", help="the column of exposures (default: a row's total count)")


def _richer_options(add: Any) -> None:
    several: dict[str, Any] = {"action": "append", "metavar": "NAMES"}
    add("--covariate", **several, default=[], help="columns, such as a batch, to keep out")
    add("--covariate-effect", choices=("linear", "kernel"), help="(default: linear)")
    add("--dynamics", choices=("smooth", "jumps"), help="with --time (default: smooth)")
    kinds = "continuous (the default), counts, binary, ordinal, categorical or auto"
    add("--likelihood", action="append", metavar="[COLUMNS=]KIND", help=kinds)
    bounds = "limits of fills and draws, where an end may be blank; or auto (the default), or none"
    add("--bounds", action="append", metavar="COLUMNS=LOW:HIGH", help=bounds)
    views = "a view, and its columns: names, FIRST:LAST or a pattern such as 'rna_*'"
    add("--views", "--view", action="append", type=_assignment, metavar="NAME=COLUMNS", help=views)
    _side_options(add)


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


def _model_options(command: argparse.ArgumentParser, sparse: bool = True, axes: int = 10) -> Any:
    add = command.add_argument_group("the model").add_argument
    add(
        "--n-components",
        type=_count,
        default=axes,
        metavar="K",
        help=f"latent axes (default: {axes})",
    )
    add("--q", type=_q, help="shape in (0, 2], or 'learn' (the default); 2 is the GP-LVM")
    add("--latent-q", type=_q, metavar="Q", help="shape of the latent prior (default: as --q)")
    add("--coupling", choices=("row", "cell", "joint"), help="what shares a radius (default: row)")
    kernels = "rbf", "matern32", "matern52", "linear", "periodic"
    add("--kernel", choices=kernels, help="(default: rbf)")
    add("--standardize", choices=("auto", "global", "column"), help="one scale, or one a column")
    add("--random-state", "--seed", type=_whole, default=0, metavar="S", help="(default: 0)")
    add("--verbose", action="store_true", default=True, help="a progress bar (the default)")
    add("--quiet", action="store_false", dest="verbose", help="no progress bar")
    if sparse:
        add(
            "--noise",
            choices=("auto", "shared", "column", "full"),
            help="how columns' noise differs",
        )
        add("--latent-prior", choices=("auto", "mixture", "standard"), help="that of new rows")
        add("--scoring", choices=("auto", "importance", "elbo"), help="how new rows are scored")
        add("--hidden", type=_widths, metavar="H,H", help="widths of hidden layers, from the top")
        add("--n-inducing", type=_count, metavar="M", help="inducing inputs (default: 100)")
        add("--init", choices=("auto", "pca", "isomap", "tsne"), help="where the latents start")
        add("--max-iter", type=_count, metavar="N", help="most steps (default: 5000)")
        add("--tol", type=float, help="gain below which the fit stops; 0 takes every step")
        add("--noise-floor", type=float, metavar="X", help="least share of variance that is noise")
        add("--batch-size", type=_batch_size, metavar="N", help="rows a step (default: auto)")
        add("--device", help="cpu (the default) or cuda")
        add("--dtype", choices=("float32", "float64"), help="(default: float32)")
    return add


def _detector_options(add: Any) -> None:
    add("--false-alarm-rate", type=float, metavar="P", help="among normal rows (default: 0.01)")
    add("--n-components", type=_count, metavar="K", help="latent axes (default: 10)")
    add("--q", type=_q, help="shape in (0, 2], or 'learn' (the default)")
    add("--noise", choices=("auto", "shared", "column", "full"), help="how columns' noise differs")
    add("--standardize", choices=("auto", "global", "column"), help="one scale, or one a column")
    add("--n-inducing", type=_count, metavar="M", help="inducing inputs (default: 50)")
    add("--max-iter", type=_count, metavar="N", help="most steps of each fit (default: 200)")
    add("--random-state", "--seed", type=_whole, metavar="S", help="(default: 0)")
    add("--verbose", action="store_true", default=True, help="a progress bar (the default)")
    add("--quiet", action="store_false", dest="verbose", help="no progress bar")
    add("--likelihood", action="append", metavar="[COLUMNS=]KIND", help="as for fit")
    add("--covariate", action="append", default=[], metavar="NAMES", help="columns to allow for")
    add("--exposure", metavar="NAME", help="the column of exposures (default: a row's total count)")
    add("--time", metavar="NAME", help="the column that orders the training rows")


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
                "--out", type=Path, metavar="FILE", help="CSV to write (default: print)"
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
    add = _model_options(fit)
    _richer_options(add)
    add(
        "--noise-axes",
        action=argparse.BooleanOptionalAction,
        help="embed the noise's factors (default)",
    )
    add("--encoder", action="store_true", help="embed rows by a network, in one pass")
    add("--checkpoint", type=Path, metavar="FILE", help="save progress here, and resume from it")
    add("--checkpoint-every", type=_count, metavar="N", help="least steps between checkpoints")
    add("--distributed", action="store_true", default=None, help="share rows (as under torchrun)")

    transform = command("transform", "embed new rows with a fitted model")
    transform.add_argument("model", type=Path, metavar="MODEL", help="a model.qep")
    _table_options(transform, choose=False)
    _side_options(transform.add_argument_group("if not named as in training").add_argument)

    impute = command("impute", "fill a table's gaps; with --out, also write their spreads")
    impute.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="(default: fit one)")
    draws = "also write N completed tables, numbered after --out, and a picture of them"
    impute.add_argument("--draws", type=_count, metavar="N", help=draws)
    _table_options(impute)
    _richer_options(_model_options(impute))

    train = command("train", "fit a classifier to a table and its --label", "")
    _table_options(train)
    add = _model_options(train)
    add("--unlabeled", metavar="TEXT", help="the label of rows of unknown class (as is a blank)")
    add("--n-jobs", "--jobs", type=int, metavar="N", help="classes at a time; -1 is one a core")

    predict = command("predict", "classify rows with a trained classifier")
    predict.add_argument("model", type=Path, metavar="MODEL", help="a classifier.qep")
    _table_options(predict, choose=False)

    detect = command("detect", "flag the odd rows of a table, and name the columns to blame", "")
    detect.add_argument("train", type=Path, metavar="TRAIN", help="usual rows, or a detector.qep")
    _table_options(detect)
    _detector_options(detect.add_argument_group("the detector").add_argument)

    validate = command("validate", "compare SVI with NUTS on a small table", "validation")
    _table_options(validate)
    add = _model_options(validate, sparse=False, axes=2)
    add("--num-chains", type=_count, metavar="N", help="(default: 4)")
    add("--num-samples", type=_count, metavar="N", help="draws a chain (default: 2000)")

    demo = command("demo", "map the handwritten digits that come with scikit-learn", "demo")
    _model_options(demo, axes=2)
    demo.set_defaults(hidden=(10,))
    return parser
