"""Oil flow with ten axes and default settings: neighbour errors and the test score."""

from common import Results, fit, neighbour_errors, oil, parser, start_alone
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA


def main() -> None:
    arguments = parser(__doc__).parse_args()
    (train, labels), (test, _) = oil(arguments.data), oil(arguments.data, "test")
    results = Results(arguments.out, "oil_flow")
    for seed in range(arguments.seeds):
        lvm = fit(train, seed)
        results.add(
            {"method": "QEPLVM", "seed": seed}
            | {"neighbour errors": neighbour_errors(lvm.embedding_, labels)}
            | {"test score": lvm.score(test), "active axes": lvm.n_active_dims_, "q": lvm.q_}
        )
    pca = PCA(10).fit(train)
    density = multivariate_normal(pca.mean_, pca.get_covariance())  # Probabilistic PCA.
    errors = neighbour_errors(pca.transform(train), labels)
    score = density.logpdf(test).mean()
    results.add({"method": "the PCA start", "neighbour errors": errors, "test score": score})
    errors = neighbour_errors(start_alone("isomap", train, 10), labels)
    results.add({"method": "the Isomap start", "neighbour errors": errors})
    results.summarise("method")


if __name__ == "__main__":
    main()
