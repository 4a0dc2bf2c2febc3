import inspect

import pytest

from pyro_qep import QEPLVM, QEPClassifier, QEPOutlierDetector
from pyro_qep.cli.parser import make_parser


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


def test_flags_carry_their_values():
    given = parse("fit", "--tol", "0", "--noise-floor", "1e-3", "--batch-size", "auto")
    assert (given["tol"], given["noise_floor"], given["batch_size"]) == (0, 1e-3, "auto")
    assert (given["verbose"], given["random_state"], given["distributed"]) == (True, 0, None)
    short = parse("train", "--seed", "3", "--jobs", "2", "--quiet")
    assert short == parse("train", "--random-state", "3", "--n-jobs", "2", "--quiet")
    assert (short["random_state"], short["n_jobs"], short["verbose"]) == (3, 2, False)
