"""QEPLVM at q = 2. Each snapshot is a whole fit, starts included, with its own ``max_iter``."""

import warnings

from protocol import Job

from pyro_qep import QEPLVM

warnings.simplefilter("ignore")
job = Job()
for steps in (15, 40, 100, 200, 300, 450, 700, 5000):
    job.restart()
    lvm = QEPLVM(job.n_axes, q=2, n_inducing=job.n_inducing, max_iter=steps, verbose=False)
    model = lvm.set_params(random_state=job.seed).fit(job.Y).model_
    kernel = model.decoder.kernel
    parts = lvm.latent_mean_, lvm.latent_std_, model.decoder.inducing
    job.record(*parts, kernel.lengthscale, kernel.variance, model.noise.variance())
    if lvm.converged_:
        break
job.finish()
