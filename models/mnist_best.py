"""A larger MNIST model beside k-NN and an RBF support vector machine, on raw and upright digits.

Each method trains on the first 55,000 images. Its setting is chosen on the other 5,000, and that
one is tested.
"""

import numpy as np
from common import Results, mnist, parser
from scipy.ndimage import affine_transform
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from pyro_qep import QEPClassifier

VALIDATION, SIDE = 5000, 28


def upright(pixels: np.ndarray) -> np.ndarray:
    """Centre the ink, and shear it sideways until its two coordinates are uncorrelated."""
    places = np.indices((SIDE, SIDE)).reshape(2, -1)
    (height, slant), _ = np.cov(places, aweights=pixels)
    shear, centre = np.array([[1, 0], [slant / height, 1]]), places @ pixels / pixels.sum()
    offset = centre - shear @ np.full(2, (SIDE - 1) / 2)
    return affine_transform(pixels.reshape(SIDE, SIDE), shear, offset, order=1).ravel()


def candidates(jobs: int) -> dict[str, dict]:
    larger = QEPClassifier(16, n_inducing=300, n_jobs=jobs, random_state=0, verbose=False)
    return {
        "k-NN": {f"k={k}": KNeighborsClassifier(k, weights="distance") for k in (1, 4)},
        "RBF SVM on 50 principal components": {
            f"C={c}": make_pipeline(PCA(50, random_state=0), SVC(C=c)) for c in (3, 10)
        },
        "QEPClassifier": {"Q=16, M=300": larger},
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--jobs", type=int, default=1)
    arguments = options.parse_args()
    (raw, y), (raw_test, truth) = mnist(arguments.data), mnist(arguments.data, "test")
    results = Results(arguments.out, "mnist_best")
    for images, prepare in (("upright", upright), ("raw", np.asarray)):
        X, test = (np.stack([*map(prepare, part)]) for part in (raw, raw_test))
        for method, settings in candidates(arguments.jobs).items():
            accuracy, named = {}, {"images": images, "method": method}
            for name, model in settings.items():
                model.fit(X[:-VALIDATION], y[:-VALIDATION])
                accuracy[name] = model.score(X[-VALIDATION:], y[-VALIDATION:])
                results.add(named | {"setting": name, "validation": accuracy[name]})
            best = max(accuracy, key=accuracy.get)
            results.add(named | {"setting": best, "test": settings[best].score(test, truth)})
    results.summarise("images", "method", "setting")


if __name__ == "__main__":
    main()
