"""The paper's MNIST table: one model a class with Q = 10 and M = 128, on all 70,000 images."""

import time

import numpy as np
from common import Results, classification, mnist, parser
from scipy.special import softmax

from pyro_qep import QEPClassifier


def main() -> None:
    options = parser(__doc__, seeds=3)
    options.add_argument("--jobs", type=int, default=1)
    options.add_argument("--couplings", nargs="+", default=["row", "joint", "cell"])
    arguments = options.parse_args()
    train, (test, labels) = mnist(arguments.data), mnist(arguments.data, "test")
    runs = [("row", q, seed) for seed in range(arguments.seeds) for q in ("learn", 1.5, 2)]
    results = Results(arguments.out, "mnist")
    for coupling, q, seed in [*runs, ("joint", 1.5, 0), ("cell", 1.5, 0)]:
        if coupling not in arguments.couplings:
            continue
        classifier = QEPClassifier(
            10, n_inducing=128, q=q, coupling=coupling, random_state=seed, verbose=False
        )
        if coupling == "cell":  # Its steps cost several times more, and it levels off slowly.
            classifier.set_params(batch_size=1000, max_iter=240)
        start = time.perf_counter()
        classifier.set_params(n_jobs=arguments.jobs).fit(*train)
        seconds = time.perf_counter() - start
        scores = classifier.class_scores(test)
        evidence = scores / classifier.temperature_ + np.log(classifier.class_prior_)
        results.add(
            {"coupling": coupling, "q": str(q), "seed": seed}
            | classification(labels, softmax(evidence, axis=1))
            | {
                "log density bound": scores[np.arange(len(labels)), labels].mean(),
                "mean q": np.mean([lvm.q_ for lvm in classifier.estimators_]),
                "seconds a class": seconds / 10,
            }
        )
    results.summarise("coupling", "q")


if __name__ == "__main__":
    main()
