import copy
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import curve, double, quick
from pyro.contrib import gp
from pyro.nn import PyroModule, PyroSample
from sklearn.gaussian_process import kernels as reference

from pyro_qep import ExactQEPLVMModel, QEPLVMModel, kernels
from pyro_qep.linalg import cholesky, cholesky_without_sync, inverse_factor

LENGTHS = np.array([0.5, 2.0, 1.0])


@pytest.mark.parametrize(
    ("kind", "oracle"),
    [
        (kernels.RBF, reference.RBF()),
        (kernels.Matern32, reference.Matern(nu=1.5)),
        (kernels.Matern52, reference.Matern(nu=2.5)),
        (kernels.Linear, reference.DotProduct(0)),
    ],
)
def test_against_scikit_learn(kind, oracle):
    a, b = torch.randn(5, 3).double().requires_grad_(), torch.randn(4, 3).double()
    kernel, scaled = kind(3, 1.7, double(LENGTHS)), a.detach().numpy() / LENGTHS
    torch.testing.assert_close(kernel(a, b), double(1.7 * oracle(scaled, b.numpy() / LENGTHS)))
    torch.testing.assert_close(kernel(a, diag=True), double(1.7 * oracle.diag(scaled)))
    assert torch.autograd.gradcheck(lambda a: kernel(a, a), a)


def test_periodic_sums_and_products_against_scikit_learn():
    a, b = torch.randn(5, 2).double(), torch.randn(4, 2).double()
    waves = [reference.ExpSineSquared(0.7, p)(a[:, [i]], b[:, [i]]) for i, p in enumerate((2, 3))]
    expected = (
        1.7 * waves[0] * waves[1] * reference.RBF(2)(a.numpy(), b.numpy()) + (a @ b.T).numpy()
    )
    periodic = kernels.Periodic(2, 1.7, 0.7, double([2, 3]))
    kernel = gp.kernels.Linear(2).double() + periodic * kernels.RBF(2, lengthscale=2.0)
    torch.testing.assert_close(kernel(a, b), double(expected))
    torch.testing.assert_close(kernel(a, diag=True), kernel(a).diag())
    torch.testing.assert_close(kernels.gram(kernel, torch.stack([b, a[:4]]))[0], kernel(b, b))


def test_a_sum_is_fitted_and_pickled_as_an_estimators_kernel():
    kernel = kernels.RBF(2) + kernels.Linear(2) * kernels.Periodic(2, period=9.0)
    table = curve(30)[0]
    lvm = quick(table, kernel=kernel, max_iter=10)
    moved = {n for n, value in lvm.model_.state_dict().items() if "parts" in n and value.any()}
    assert len(moved) == 7 and kernel.parts[0].variance == 1
    restored = pickle.loads(pickle.dumps(lvm))
    np.testing.assert_array_equal(*(m.inverse_transform(lvm.embedding_) for m in (lvm, restored)))


@pytest.mark.parametrize("kind", [kernels.RBF, kernels.Matern52, kernels.Linear, kernels.Periodic])
@pytest.mark.parametrize("diag", [False, True])
def test_linked_tensors_keep_their_values_and_gradients(kind, diag):
    a, values = torch.randn(4, 3).double(), (double(1.7), double(LENGTHS))
    linked = tuple(value.clone().requires_grad_() for value in values)
    plain = kind(3, *values)(a, diag=diag)
    torch.testing.assert_close(kind(3, *linked)(a, diag=diag), plain)
    torch.testing.assert_close(
        copy.deepcopy(kind(3, *(v * 1 for v in linked)))(a, diag=diag), plain
    )
    assert torch.autograd.gradcheck(lambda *values: kind(3, *values)(a, diag=diag), linked)


def test_priors_hold_inside_a_block_and_linger_after_it():
    a, prior = torch.randn(4, 2).double(), dist.LogNormal(0.0, 0.5)
    kernel = kernels.RBF(2, PyroSample(lambda _: dist.HalfCauchy(2.0)), prior)
    torch.testing.assert_close(kernel(a), kernels.RBF(2, 2.0, prior.mean)(a))
    with pyro.poutine.trace() as tracer, kernels.sampled(kernel):
        inside = kernel(a)
    draws = [tracer.trace.nodes[f"kernel.{name}"]["value"] for name in ("variance", "lengthscale")]
    fresh = kernels.RBF(2, dist.HalfCauchy(2.0), prior)
    fresh.load_state_dict(kernel.state_dict())
    for found in (inside, kernel(a), pickle.loads(pickle.dumps(fresh))(a)):
        torch.testing.assert_close(found, kernels.RBF(2, *draws)(a))
    with pyro.plate("particles", 3), pytest.raises(ValueError, match="vectorize_particles=False"):
        kernels.sampled(kernel).__enter__()


def test_only_plain_radial_kernels_are_isotropic():
    assert {n for n in kernels.KERNELS if kernels.make_kernel(n, 2).isotropic} == {
        "rbf", "matern32", "matern52",
    }  # fmt: skip
    linked, prior = torch.ones(2, requires_grad=True), dist.LogNormal(0.0, 1.0)
    others = kernels.RBF(2, 1.0, linked), kernels.RBF(2, prior), kernels.RBF(2) + kernels.RBF(2)
    assert not any(kernel.isotropic for kernel in others)


def test_cholesky_retries_with_more_jitter():
    matrix, eye = double([[1, 1.0005], [1.0005, 1]]), double(np.eye(2))
    for tril in (cholesky(matrix, 1e-6), cholesky_without_sync(matrix, 1e-6 * eye)):
        torch.testing.assert_close(tril @ tril.T, matrix + 1e-3 * eye)
    with pytest.raises(torch.linalg.LinAlgError, match="jitter"):
        cholesky(double([[1, 2], [2, 1]]), 1e-6)


@pytest.mark.parametrize("jitter", [0, 0.1])
def test_the_inverse_factor_and_its_gradient(jitter):
    root = double(np.random.default_rng(0).normal(size=(4, 6))).requires_grad_()
    found = inverse_factor(root @ root.T, jitter) @ cholesky(root @ root.T, jitter)
    torch.testing.assert_close(found, double(np.eye(4)))
    assert torch.autograd.gradcheck(lambda root: inverse_factor(root @ root.T, jitter), root)


@pytest.mark.parametrize("name", ["RBF", "Matern32", "Matern52", "Linear", "Periodic"])
def test_active_dims(name):
    a, b = torch.randn(2, 5, 3, dtype=torch.float64)
    whole = getattr(kernels, name)(2, lengthscale=torch.tensor([2.0, 4.0]))
    part = getattr(kernels, name)(2, lengthscale=torch.tensor([2.0, 4.0]), active_dims=[2, 0])
    torch.testing.assert_close(part(a, b), whole(a[:, [2, 0]], b[:, [2, 0]]))
    torch.testing.assert_close(part(a, diag=True), part(a).diagonal())
    assert kernels.lengthscales(part, 3).tolist() == pytest.approx([4, 1, 2])
    with pytest.raises(ValueError, match="2 columns"):
        part(a[:, :2])
    with pytest.raises(ValueError, match="different columns"):
        type(part)(2, active_dims=[1])


@pytest.mark.parametrize("kind", [kernels.RBF, PyroModule[kernels.RBF]])
def test_an_assigned_prior_is_drawn_by_every_model(kind):
    kernel = kind(1)
    kernel.lengthscale = PyroSample(dist.LogNormal(1.0, 0.5))
    kernel.variance = 3.0
    assert [name for name, _ in kernel.named_parameters()] == ["log_variance"]
    assert kernel.variance.item() == pytest.approx(3)
    for model in (QEPLVMModel, ExactQEPLVMModel):
        trace = pyro.poutine.trace(model(4, 2, 1, kernel=kernel)).get_trace()
        torch.testing.assert_close(
            kernel.lengthscale, trace.nodes["kernel.lengthscale"]["value"].double()
        )


def test_a_prior_that_nothing_would_draw_is_refused():
    theirs = gp.kernels.RBF(1)
    model = QEPLVMModel(4, 2, 1, kernel=theirs)
    theirs.lengthscale = PyroSample(dist.LogNormal(1.0, 0.5))
    with pytest.raises(ValueError, match="lengthscale=prior"):
        model()
    with pytest.raises(AttributeError, match=r"decoder\.kernel"):
        PyroModule[QEPLVMModel](4, 2, 1).lengthscale = PyroSample(dist.LogNormal(1.0, 0.5))
