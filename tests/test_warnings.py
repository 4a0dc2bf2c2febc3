"""A warning names the user's own line, however deep it arises."""

import numpy as np
import pyro
import pytest
import torch
from helpers import curve
from sklearn.pipeline import make_pipeline

from pyro_qep import QEPLVM, QEPClassifier, QEPImputer, QEPOutlierDetector, QExponential

SMALL = {"n_components": 1, "n_inducing": 4, "max_iter": 1, "verbose": False}
TABLE = curve(20, 3)[0]
EMPTY = np.c_[TABLE, np.full(20, np.nan)]


def observed():
    law = QExponential(torch.zeros(2, requires_grad=True), 1.0, q=1.0).to_event(1)
    pyro.poutine.trace(lambda: pyro.sample("y", law, obs=torch.ones(2))).get_trace().log_prob_sum()


CALLS = {
    "still rising": lambda: QEPLVM(**SMALL).fit_transform(TABLE),
    "empty columns": lambda: make_pipeline(QEPImputer(**SMALL), "passthrough").fit(EMPTY),
    "Far from all": lambda: QEPLVM(**SMALL).fit(np.r_[TABLE, [[1e9, 0, 0]]]),
    "like dates": lambda: QEPLVM(**SMALL).fit(TABLE, time=20240101 + np.arange(20)),
    "only rescales": lambda: QEPLVM(coupling="joint", **SMALL).fit(TABLE),
    "false_alarm_rate": lambda: QEPOutlierDetector(false_alarm_rate=1e-3, **SMALL).fit(TABLE),
    "calibrated": lambda: QEPClassifier(**SMALL).fit(TABLE[:4], [0, 0, 1, 1]),
    "with_resolution": observed,
}


@pytest.mark.parametrize("words", CALLS)
def test_a_warning_points_to_the_call(words, recwarn):
    CALLS[words]()
    assert {found.filename for found in recwarn if words in str(found.message)} == {__file__}
