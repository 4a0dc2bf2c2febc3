"""What noise, scores and layers do for the classifier, on the MNIST digits most often confused.

It trains on 1,000 images each of 4, 7 and 9, and judges on as many other training images.
"""

import numpy as np
from common import Results, mnist, parser

from pyro_qep import QEPClassifier

SETTINGS = {
    "the defaults": {},
    "importance scores, mixture prior": {"scoring": "importance", "latent_prior": "mixture"},
    "column noise": {"noise": "column", "scoring": "elbo"},
    "full noise": {"noise": "full", "scoring": "elbo"},
    "Q = 5 over a hidden layer of 10": {"n_components": 5, "hidden": (10,)},
}


def main() -> None:
    arguments = parser(__doc__, seeds=1).parse_args()
    (X, y), results = mnist(arguments.data), Results(arguments.out, "mnist_options")
    rows = np.array([np.flatnonzero(y == digit)[:2000] for digit in (4, 7, 9)])
    train, held = rows[:, :1000].ravel(), rows[:, 1000:].ravel()
    for seed in range(arguments.seeds):
        for name, options in SETTINGS.items():
            model = QEPClassifier(random_state=seed, verbose=False, **options)
            errors = (model.fit(X[train], y[train]).predict(X[held]) != y[held]).sum()
            results.add({"setting": name, "seed": seed, "errors in 3,000": errors})
    results.summarise("setting")


if __name__ == "__main__":
    main()
