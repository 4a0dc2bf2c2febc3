"""GPy's BayesianGPLVM with its defaults: a PCA start, ARD RBF, and 1,000 L-BFGS iterations."""

import GPy
import numpy as np
from protocol import Job

job = Job()
np.random.seed(job.seed)
model = GPy.models.BayesianGPLVM(job.Y, job.n_axes, num_inducing=job.n_inducing)
objective, calls = model._objective_grads, 0


def snapshot() -> None:
    kernel, noise = model.kern, model.likelihood.variance
    job.record(
        model.X.mean, np.sqrt(model.X.variance), model.Z, kernel.lengthscale, kernel.variance, noise
    )


def watched(parameters: np.ndarray) -> tuple:
    global calls
    result, calls = objective(parameters), calls + 1
    if calls % 25 == 0:
        snapshot()
    return result


model._objective_grads = watched
model.optimize(max_iters=1000)
snapshot()
job.finish()
