"""The peers' model. Each snapshot is a whole fit, starts included, with its own ``max_iter``."""

import warnings

from protocol import Job

from pyro_qep import QEPLVM

warnings.simplefilter("ignore")
job = Job()


def snapshot(**options: float) -> QEPLVM:
    job.restart()
    lvm = QEPLVM(job.n_axes, q=2, n_inducing=job.n_inducing, verbose=False, **options)
    lvm.set_params(noise="shared", standardize="global", random_state=job.seed)
    model = lvm.fit(job.Y).model_
    kernel = model.decoder.kernel
    # The bound is of the guide, whose spreads lack the joint motions that latent_std_ has.
    parts = *lvm._fit.posterior.moments, model.decoder.inducing
    job.record(*parts, kernel.lengthscale, kernel.variance, model.noise.variance())
    return lvm


default = snapshot()  # The table's row is this first fit.
for steps in (15, 40, 100, 200, 300, 450, 700, 1200):
    if steps < 0.8 * default.n_iter_:
        snapshot(max_iter=steps)
    elif steps > 1.2 * default.n_iter_:
        snapshot(max_iter=steps, tol=0)
job.finish()
