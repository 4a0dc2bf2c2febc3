"""The peers' model. Each snapshot is a whole fit, search included: the default one first."""

import warnings

from protocol import Job

from pyro_qep import QEPLVM

warnings.simplefilter("ignore")
job = Job()


def snapshot(**options: float) -> None:
    job.restart()
    lvm = QEPLVM(job.n_axes, q=2, n_inducing=job.n_inducing, verbose=False, **options)
    lvm.set_params(noise="shared", standardize="global", random_state=job.seed)
    model = lvm.fit(job.Y).model_
    kernel = model.decoder.kernel
    # The bound is of the guide, whose spreads lack the joint motions that latent_std_ has.
    parts = *lvm._fit.posterior.moments, model.decoder.inducing
    job.record(*parts, kernel.lengthscale, kernel.variance, model.noise.variance())


QEPLVM(max_iter=2, verbose=False).fit(job.Y[:40])  # The first fit imports more.
snapshot()
for steps in (30, 60, 120):
    snapshot(max_iter=steps)
for steps in (500, 1000, 3000):
    snapshot(max_iter=steps, tol=0)
job.finish()
