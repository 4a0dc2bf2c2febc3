"""Oil flow in two axes beside other methods, and the classifier on the test file."""

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
import vae
from common import Results, classification, fit, neighbour_errors, oil, parser, start_alone
from sklearn.decomposition import PCA

from pyro_qep import QEPClassifier


def embeddings(table: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    pca = PCA(2).fit(table)
    spread = pca.explained_variance_
    posterior_mean = pca.transform(table) * np.sqrt(spread - pca.noise_variance_) / spread
    return {
        "PCA": pca.transform(table),
        "probabilistic PCA": posterior_mean,
        "VAE": vae.embed(table, 2, seed, width=64),
        "GP-LVM": fit(table, seed, n_components=2, q=2).embedding_,
        "QEP-LVM": fit(table, seed, n_components=2).embedding_,
        "the Isomap start": start_alone("isomap", table, 2),
        "the t-SNE start": start_alone("tsne", table, 2, seed),
    }


def main() -> None:
    arguments = parser(__doc__).parse_args()
    (train, labels), (test, truth) = oil(arguments.data), oil(arguments.data, "test")
    results, table = Results(arguments.out, "oil_flow_2d"), Results(arguments.out, "oil_classes")
    figure, panels = plt.subplots(1, 5, figsize=(15, 3.3), layout="constrained")
    for seed in range(arguments.seeds):
        for number, (method, points) in enumerate(embeddings(train, seed).items()):
            errors = neighbour_errors(points, labels)
            results.add({"method": method, "seed": seed, "neighbour errors": errors})
            if seed == 0 and number < len(panels):
                style = {"palette": "tab10", "s": 8, "linewidth": 0, "legend": False}
                ax = sns.scatterplot(
                    x=points[:, 0], y=points[:, 1], hue=labels, ax=panels[number], **style
                )
                ax.set(title=f"{method}: {errors} errors", xticks=[], yticks=[])
        for q in ("learn", 2):
            classifier = QEPClassifier(q=q, random_state=seed, verbose=False).fit(train, labels)
            table.add(
                {"q": str(q), "seed": seed} | classification(truth, classifier.predict_proba(test))
            )
    figure.savefig(arguments.out / "oil_flow_2d.png", dpi=80)
    results.summarise("method")
    table.summarise("q")


if __name__ == "__main__":
    main()
