"""MNIST at any size, beside k-NN and an RBF support vector machine.

Each method trains on the first 55,000 images. Its setting is chosen on the other 5,000, and that
one is tested.
"""

from common import Results, mnist, parser
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from pyro_qep import QEPClassifier

SIZES = [(16, 300, "rbf"), (16, 300, "matern32"), (24, 500, "rbf")]  # Q, M and kernel.
VALIDATION = 5000


def candidates(jobs: int) -> dict[str, dict]:
    return {
        "k-NN": {f"k={k}": KNeighborsClassifier(k, weights="distance") for k in (1, 4)},
        "RBF SVM on 50 principal components": {
            f"C={c}": make_pipeline(PCA(50, random_state=0), SVC(C=c)) for c in (3, 10)
        },
        "QEPClassifier": {
            f"Q={axes}, M={inducing}, {kernel}": QEPClassifier(
                axes, n_inducing=inducing, kernel=kernel, n_jobs=jobs, random_state=0, verbose=False
            )
            for axes, inducing, kernel in SIZES
        },
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--jobs", type=int, default=1)
    arguments = options.parse_args()
    (X, y), test = mnist(arguments.data), mnist(arguments.data, "test")
    results = Results(arguments.out, "mnist_best")
    for method, settings in candidates(arguments.jobs).items():
        accuracy = {}
        for name, model in settings.items():
            model.fit(X[:-VALIDATION], y[:-VALIDATION])
            accuracy[name] = model.score(X[-VALIDATION:], y[-VALIDATION:])
            results.add({"method": method, "setting": name, "validation": accuracy[name]})
        best = max(accuracy, key=accuracy.get)
        results.add({"method": method, "setting": best, "test": settings[best].score(*test)})
    results.summarise("method", "setting")


if __name__ == "__main__":
    main()
