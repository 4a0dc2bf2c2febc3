"""pyro.contrib.gp's GPLVM as in its tutorial: sparse regression and 4,000 Adam steps of 0.01."""

import pyro
import torch
from protocol import Job
from pyro.contrib import gp

torch.optim.Adam([torch.zeros(1)])  # The first optimiser imports much of torch.
job = Job()
pyro.set_rng_seed(job.seed)
X, Y = torch.tensor(job.principal_components()), torch.tensor(job.Y)
torch.set_default_dtype(torch.float64)
kernel = gp.kernels.RBF(job.n_axes, lengthscale=torch.ones(job.n_axes))
inducing = X[torch.randperm(len(X))[: job.n_inducing]].clone()
sparse = gp.models.SparseGPRegression(
    X, Y.T, kernel, inducing, noise=torch.tensor(0.01), jitter=1e-5
)
model = gp.models.GPLVM(sparse)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
loss = pyro.infer.TraceMeanField_ELBO().differentiable_loss
for step in range(1, 4001):
    optimiser.zero_grad()
    loss(model.model, model.guide).backward()
    optimiser.step()
    parts = model.X_loc, model.X_scale, sparse.Xu
    if step % 100 == 0 and job.record(*parts, kernel.lengthscale, kernel.variance, sparse.noise):
        break
job.finish()
