"""Stock SVI on the estimator's pair, beside the estimator: 300 rows of oil flow.

Scores are held-out nats a row.
"""

import pyro
from common import oil, parser
from pyro.infer import SVI, Trace_ELBO

from pyro_qep import QEPLVM


def main() -> None:
    options = parser(__doc__, seeds=3)
    options.add_argument("--steps", type=int, default=500)
    arguments = options.parse_args()
    train = oil(arguments.data)[0][:300]
    test = oil(arguments.data, "test")[0][:300]
    for seed in range(arguments.seeds):
        pyro.set_rng_seed(seed)
        lvm = QEPLVM(random_state=seed, verbose=False)
        model, guide, Y = lvm.to_pyro(train)
        start = lvm.from_pyro(model, guide, train).score(test)

        rates = {"lr": 0.01, "lrd": 0.1 ** (1 / arguments.steps), "clip_norm": float("inf")}
        svi = SVI(model, guide, pyro.optim.ClippedAdam(rates), Trace_ELBO())
        for _ in range(arguments.steps):
            svi.step(Y)

        script = lvm.from_pyro(model, guide, train).score(test)
        estimator = lvm.fit(train).score(test)
        print(f"seed {seed}: start {start:.2f}, script {script:.2f}, estimator {estimator:.2f}")


if __name__ == "__main__":
    main()
