"""GPyTorch's Bayesian GPLVM as in its tutorial: 10,000 Adam steps of 0.01 on 100 rows each.

With the argument ``qpytorch`` it is that library's QEP-LVM, at q = 2 so that the bounds compare.
"""

import sys

import gpytorch
import torch
from protocol import Job

library, power, q_exponential = gpytorch, {}, "qpytorch" in sys.argv[3:]
if q_exponential:
    import qpytorch as library

    power = {"power": torch.tensor(2.0)}
    Base, Latent = (
        library.models.qeplvm.BayesianQEPLVM,
        library.models.qeplvm.VariationalLatentVariable,
    )
    Prior, Law = library.priors.QExponentialPrior, library.distributions.MultivariateQExponential
    Likelihood = library.likelihoods.QExponentialLikelihood
else:
    Base, Latent = (
        library.models.gplvm.BayesianGPLVM,
        library.models.gplvm.VariationalLatentVariable,
    )
    Prior, Law = library.priors.NormalPrior, library.distributions.MultivariateNormal
    Likelihood = library.likelihoods.GaussianLikelihood


class Model(Base):
    def __init__(self, start: torch.Tensor, n_columns: int, n_inducing: int) -> None:
        vars(self).update(power)
        n_rows, n_axes = start.shape
        values = library.variational.CholeskyVariationalDistribution(
            n_inducing, torch.Size([n_columns]), **power
        )
        strategy = library.variational.VariationalStrategy(
            self, torch.randn(n_inducing, n_axes), values
        )
        prior = Prior(torch.zeros_like(start), torch.ones_like(start), **power)
        super().__init__(
            Latent(n_rows, n_columns, n_axes, torch.nn.Parameter(start), prior, **power), strategy
        )
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=n_axes))

    def forward(self, X: torch.Tensor) -> Law:
        return Law(X.new_zeros(X.shape[:-1]), self.kernel(X), **power)


torch.optim.Adam([torch.zeros(1)])  # The first optimiser imports much of torch.
job = Job()
torch.manual_seed(job.seed)
Y = torch.tensor(job.Y, dtype=torch.float32)
model = Model(Y @ torch.pca_lowrank(Y, job.n_axes)[2], Y.size(1), job.n_inducing)
likelihood = Likelihood(**power)
bound = library.mlls.VariationalELBO(likelihood, model, num_data=len(Y))
optimiser = torch.optim.Adam([*model.parameters(), *likelihood.parameters()], lr=0.01)
for step in range(1, 10_001):
    batch = torch.randperm(len(Y))[:100]
    optimiser.zero_grad()
    (-bound(model(model.sample_latent_variable()[batch]), Y[batch].T).sum()).backward()
    optimiser.step()
    if step % 200 == 0 and job.record(
        model.X.q_mu,
        torch.nn.functional.softplus(model.X.q_log_sigma),
        model.variational_strategy.inducing_points,
        model.kernel.base_kernel.lengthscale,
        model.kernel.outputscale,
        likelihood.noise,
    ):
        break
job.finish()
