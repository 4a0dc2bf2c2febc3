"""Each estimator's true defaults, run to the end on a small table, with and without a wild cell."""

from functools import cache

import numpy as np
import pytest
from helpers import curve, rms
from scipy import stats
from sklearn.datasets import load_wine

from pyro_qep import QEPLVM, QEPClassifier, QEPImputer, QEPOutlierDetector

pytestmark = pytest.mark.filterwarnings("ignore:Far from all other values")
QUIET = {"random_state": 0, "verbose": False}
NOISE = 0.1
NEW, CLEAN, POSITION = curve(100, 8, NOISE, seed=1)


def training(n_rows):
    """Every table here has a wild cell, which must change nothing."""
    table = curve(n_rows, 8, NOISE)[0]
    table[5, 2] = 1e5
    return table


@cache
def imputer():
    return QEPImputer(**QUIET).fit(training(120))


def test_the_latent_space_is_the_curve():
    lvm = imputer().lvm_
    assert lvm.get_params() == QEPLVM(**QUIET).get_params()
    assert lvm.converged_
    assert abs(stats.spearmanr(lvm.transform(NEW)[:, 0], POSITION).statistic) > 0.98
    assert np.median(lvm.noise_std_) == pytest.approx(NOISE, rel=0.2)
    assert rms(lvm.inverse_transform(lvm.transform(NEW)) - CLEAN) < 0.7 * NOISE  # 0.35 at best


def test_the_imputer_comes_close_to_the_noise():
    gaps = np.random.default_rng(0).random(NEW.shape) < 0.15
    filled = imputer().transform(np.where(gaps, np.nan, NEW))
    assert rms((filled - NEW)[gaps]) < 1.5 * NOISE


def test_the_detector_flags_plain_outliers_and_few_others():
    detector = QEPOutlierDetector(**QUIET).fit(training(200))
    odd = NEW + 8 * NOISE * np.random.default_rng(0).choice([-1, 1], NEW.shape)
    assert (detector.predict(odd) == -1).mean() > 0.95
    assert (detector.predict(NEW) == -1).sum() <= stats.betabinom(100, 2, 199).ppf(0.9999)


def test_the_classifier_scales_the_columns_of_wine():
    table, labels = load_wine(return_X_y=True)
    table[4, 3] = 1e6
    table[1, 0] = -1e6  # in a new row
    classifier = QEPClassifier(**QUIET).fit(table[::2], labels[::2])
    assert classifier.score(table[1::2], labels[1::2]) > 0.9  # Unscaled columns give under 0.7.
    assert classifier.predict(table[1:2]) == labels[1]


def test_a_very_common_row_raises_no_alarm():
    generator = np.random.default_rng(0)
    table = 5 + generator.normal(size=(150, 2)) @ generator.normal(size=(2, 8))
    table += 0.1 * generator.normal(size=table.shape)
    idle = generator.random(150) < 0.2
    table[idle] = 0
    detector = QEPOutlierDetector(random_state=0, verbose=False)
    assert (detector.fit_predict(table)[idle] == 1).all()
    assert detector.p_values(np.zeros((1, 8))) > 0.1
