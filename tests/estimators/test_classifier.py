import numpy as np
import pytest
from helpers import curve
from scipy.special import softmax
from sklearn.datasets import make_moons

from pyro_qep import QEPClassifier
from pyro_qep.jobs.classes import temperature

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make(**options):
    settings = {"n_inducing": 12, "max_iter": 100, "random_state": 0, "verbose": False}
    return QEPClassifier(1, **settings | options)


@pytest.fixture(scope="module")
def moons():
    X, y = make_moons(240, noise=0.07, random_state=0)
    plane = make(standardize="global")  # Stretched, a moon can fold over its one principal axis.
    return plane.fit(X, np.array(["up", "down"])[y]), X, y


def test_curved_classes_with_text_labels(moons):
    X, y = make_moons(200, noise=0.07, random_state=1)
    assert moons[0].score(X, np.array(["up", "down"])[y]) > 0.98
    assert (moons[0].predict(moons[0].sample("up", 200, 0)) == "up").mean() > 0.9
    assert moons[0].novelty_scores([[3, 3]]) > moons[0].novelty_scores(X).max()
    with pytest.raises(ValueError, match="'left' is not one of"):
        moons[0].sample("left")


def test_columns_that_only_one_class_holds_constant_have_densities_too():
    X, y = make_moons(60, noise=0.07, random_state=0)
    rare = np.eye(60)[:, y == 0]  # Some vary only in the rows held out for calibration.
    X = np.c_[X, rare, y * X[:, 0]]
    found = [
        make(noise="column", max_iter=10, scoring="elbo").fit(unit * X, y).class_scores(unit * X)
        for unit in (1, 1024)
    ]
    np.testing.assert_allclose(found[0] - found[1], X.shape[1] * np.log(1024), atol=0.01)


def test_gaps_and_the_prior(moons):
    assert list(moons[0].predict([[np.nan, 1.0], [np.nan, -0.5]])) == ["up", "down"]
    X, y = moons[1][:100].copy(), np.arange(100) < 25
    X[::7, 0] = np.nan
    assert make(max_iter=5).fit(X, y).predict_proba([[np.nan, np.nan]])[0] == pytest.approx(
        [0.75, 0.25]
    )


def test_parallel_fits_agree(moons):
    classifier, X, y = moons
    twin = make(n_jobs=2, standardize="global").fit(X, np.array(["up", "down"])[y])
    np.testing.assert_allclose(twin.predict_proba(X), classifier.predict_proba(X), atol=1e-3)


def test_a_planted_temperature_is_recovered():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(4000, 3))
    codes = generator.multinomial(1, softmax(logits, axis=1)).argmax(1)
    assert temperature(30 * logits, codes, np.ones(3) / 3, 100) == pytest.approx(30, rel=0.08)


def test_classes_of_one_and_two_rows():
    X = np.r_[curve(30)[0], [[5] * 6], [[-5] * 6, [-5.2] * 6]]
    classifier = make().fit(X, [0] * 30 + [1, 2, 2])
    assert list(classifier.predict(X[-4:] + 0.05)) == [0, 1, 2, 2]


def test_unlabelled_rows_help_and_are_no_class():
    generator = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = generator.normal(size=(600, 30)) + 0.7 * y[:, None]
    partial = ["ab"[label] if i < 8 else -1 for i, label in enumerate(y[:300])]
    helped = make(unlabeled=-1, max_iter=40).fit(X[:300], partial)
    alone = make(max_iter=40).fit(X[:8], partial[:8])
    truth = np.array(["a", "b"])[y[300:]]
    assert list(helped.classes_) == ["a", "b"]
    assert helped.score(X[300:], truth) > alone.score(X[300:], truth) + 0.03
