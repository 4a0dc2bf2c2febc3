"""The paper's picture: ten latent axes of 5,000 MNIST images, shown through t-SNE."""

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
import vae
from common import Results, fit, mnist, neighbour_errors, parser
from sklearn.manifold import TSNE, trustworthiness


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    images, labels = (part[:5000] for part in mnist(arguments.data))
    size = {"n_inducing": 128, "noise": "shared", "standardize": "global"}
    results = Results(arguments.out, "mnist_latents")
    figure, panels = plt.subplots(1, 3, figsize=(13, 4.8), layout="constrained")
    for seed in range(arguments.seeds):
        latents = {
            "VAE": vae.embed(images, 10, seed, width=256),
            "GP-LVM": fit(images, seed, q=2, **size).embedding_,
            "QEP-LVM, q = 1.5": fit(images, seed, q=1.5, **size).embedding_,
        }
        for ax, (method, points) in zip(panels, latents.items(), strict=True):
            accuracy = 1 - neighbour_errors(points, labels) / len(labels)
            trust = trustworthiness(images, points, n_neighbors=10)
            results.add(
                {
                    "method": method,
                    "seed": seed,
                    "neighbour accuracy": accuracy,
                    "trustworthiness": trust,
                }
            )
            if seed:
                continue
            x, y = TSNE(max_iter=500, random_state=0).fit_transform(points).T
            sns.scatterplot(
                x=x, y=y, hue=labels, palette="tab10", s=5, linewidth=0, legend=False, ax=ax
            )
            for digit in range(10):
                ax.text(
                    *np.median([x[labels == digit], y[labels == digit]], 1),
                    digit,
                    size=15,
                    weight="bold",
                )
            caption = f"neighbour accuracy {accuracy:.3f}, trustworthiness {trust:.3f}"
            ax.set(title=method, xlabel=caption, xticks=[], yticks=[])
    figure.savefig(arguments.out / "mnist_latents.png", dpi=85)
    results.summarise("method")


if __name__ == "__main__":
    main()
