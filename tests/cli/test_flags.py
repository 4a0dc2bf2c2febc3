import inspect

import pytest

from pyro_qep import QEPLVM, QEPClassifier, QEPOutlierDetector, run_nuts
from pyro_qep.cli.parser import make_parser
from pyro_qep.cli.signatures import options_of


def parse(command, *flags):
    return vars(make_parser().parse_args([command, "t.csv", "--out", "run", *flags]))


@pytest.mark.parametrize(
    ("command", "estimator"),
    [("fit", QEPLVM), ("train", QEPClassifier), ("detect", QEPOutlierDetector)],
)
def test_every_option_has_a_flag_of_its_name(command, estimator):
    actions = make_parser()._subparsers._group_actions[0].choices[command]._actions
    flags = {(flag, action.dest) for action in actions for flag in action.option_strings}
    names = inspect.signature(estimator).parameters
    assert [name for name in names if ("--" + name.replace("_", "-"), name) not in flags] == []


@pytest.mark.parametrize("target", [QEPLVM, QEPClassifier, QEPOutlierDetector, run_nuts])
def test_the_source_gives_the_defaults_that_python_sees(target):
    found = options_of(target.__name__)
    parameters = inspect.signature(target).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    assert {name: option.default for name, option in found.items()} == defaults
    assert target is run_nuts or all(option.help for option in found.values())


@pytest.mark.parametrize(
    "command",
    ["fit", "report", "transform", "impute", "train", "predict", "detect", "validate", "demo"],
)
def test_help_is_printed(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        make_parser().parse_args([command, "--help"])
    shown = " ".join(capsys.readouterr().out.split())
    assert ("switch off. (default: 2)" in shown) == (command in ("demo", "validate"))


def test_flags_carry_their_values():
    given = parse("fit", "--tol", "0", "--noise-floor", "1e-3", "--batch-size", "auto")
    assert (given["tol"], given["noise_floor"], given["batch_size"]) == (0, 1e-3, "auto")
    assert (given["verbose"], given["random_state"], given["distributed"]) == (None, 0, None)
    short = parse("train", "--seed", "3", "--jobs", "2", "--quiet")
    assert short == parse("train", "--random-state", "3", "--n-jobs", "2", "--quiet")
    assert (short["random_state"], short["n_jobs"], short["verbose"]) == (3, 2, False)
