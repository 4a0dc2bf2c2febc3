"""scikit-learn's digits with ten labels a class, with and without the unlabelled rows."""

import numpy as np
from common import Results, classification, parser
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from pyro_qep import QEPClassifier


def main() -> None:
    arguments = parser(__doc__, seeds=3, data=False).parse_args()
    X, y = load_digits(return_X_y=True)
    results = Results(arguments.out, "semi_supervised")
    for seed in range(arguments.seeds):
        train, test, labels, truth = train_test_split(
            X, y, test_size=0.3, stratify=y, random_state=seed
        )
        known = np.zeros(len(train), bool)
        known[np.concatenate([np.flatnonzero(labels == digit)[:10] for digit in range(10)])] = True
        for rows, data in {
            "100 labelled": (train[known], labels[known]),
            f"and {(~known).sum():,} unlabelled": (train, np.where(known, labels, -1)),
        }.items():
            classifier = QEPClassifier(unlabeled=-1, random_state=seed, verbose=False).fit(*data)
            results.add(
                {"rows": rows, "seed": seed} | classification(truth, classifier.predict_proba(test))
            )
    results.summarise("rows")


if __name__ == "__main__":
    main()
