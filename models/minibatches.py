"""Held-out scores of 1,000 digits at q = 2, by batch size."""

from common import Results, fit, parser
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def main() -> None:
    arguments = parser(__doc__, seeds=1, data=False).parse_args()
    results = Results(arguments.out, "minibatches")
    for seed in range(arguments.seeds):
        train, test = train_test_split(load_digits().data, train_size=1000, random_state=seed)
        for size in (1000, 250, 100, 32):
            lvm = fit(train, seed, q=2, batch_size=size)
            found = {"held-out score": lvm.score(test), "steps": lvm.n_iter_}
            found["last bounds"] = lvm.elbo_history_[-32:].mean()
            results.add({"batch size": str(size), "seed": seed} | found)
    results.summarise("batch size")


if __name__ == "__main__":
    main()
