"""Whether ``az.compare`` on ``kfold`` orders models as fresh rows do.

Each table gives 100 rows to ``kfold`` and to one whole fit, and up to 400 others to score that fit.
A pair of models is clear if the fresh rows tell them apart by two standard errors.
"""

import warnings
from itertools import combinations

import arviz as az
import numpy as np
from sklearn import datasets

from pyro_qep import QEPLVM, kfold

OPTIONS = {"n_components": 3, "n_inducing": 20, "max_iter": 300, "init": "pca", "verbose": False}

warnings.simplefilter("ignore")
generator = np.random.default_rng(0)
curve = np.sin(generator.uniform(-1.5, 1.5, (500, 1)) * np.linspace(0.5, 2, 6) + np.arange(6))
tails = generator.chisquare(3, (500, 1)) ** -0.5
tables = {
    "wine": datasets.load_wine().data,
    "breast cancer": datasets.load_breast_cancer().data[:, :10],
    "diabetes": np.delete(datasets.load_diabetes().data, 1, axis=1),  # less its binary column
    "curve": curve + 0.1 * generator.normal(size=curve.shape),
    "curve, odd rows": curve + 0.2 * tails * generator.normal(size=curve.shape),
}
for name, table in tables.items():
    train, fresh = np.split(generator.permutation(table)[:500], [100])
    models = {
        f"{kernel}, q = {q}": QEPLVM(q=q, kernel=kernel, random_state=0, **OPTIONS)
        for kernel in ("rbf", "matern32")
        for q in (2, 1)
    }
    ranked = az.compare({label: kfold(model, train) for label, model in models.items()}).index
    scores = {label: model.fit(train).score_samples(fresh) for label, model in models.items()}
    leads = [scores[better] - scores[worse] for better, worse in combinations(ranked, 2)]
    errors = np.array([lead.mean() / lead.std(ddof=1) * len(lead) ** 0.5 for lead in leads])
    print(f"{name}: {(errors > 2).sum()} of {(abs(errors) > 2).sum()} clear pairs in order")
    print(*(f"  {label}: {scores[label].mean():.2f}" for label in ranked), sep="\n", flush=True)
