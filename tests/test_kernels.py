import numpy as np
import pytest
import torch
from helpers import double
from sklearn.gaussian_process import kernels as reference

from pyro_qep import kernels
from pyro_qep.linalg import cholesky, cholesky_without_sync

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


def test_cholesky_retries_with_more_jitter():
    matrix, eye = double([[1, 1.0005], [1.0005, 1]]), double(np.eye(2))
    for tril in (cholesky(matrix, 1e-6), cholesky_without_sync(matrix, 1e-6 * eye)):
        torch.testing.assert_close(tril @ tril.T, matrix + 1e-3 * eye)
    with pytest.raises(torch.linalg.LinAlgError, match="jitter"):
        cholesky(double([[1, 2], [2, 1]]), 1e-6)
