"""One test for each private name of Pyro or torch that the package relies on."""

import pyro
import pyro.contrib.gp as gp
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoNormal
from pyro.nn import PyroSample

from pyro_qep import private


def test_handlers():
    with pyro.poutine.block() as outer, pyro.poutine.trace() as inner:
        assert private.handlers() == [outer, inner]
    assert private.handlers() == []


def test_sets_up_autoguide():
    seen = []

    def model():
        seen.append(any(map(private.sets_up_autoguide, private.handlers())))
        pyro.sample("x", dist.Normal(0.0, 1.0))

    AutoNormal(model)()
    pyro.poutine.block(model)()
    assert seen == [True, False]


def test_name_for_optimisers():
    private.name_for_optimisers(parameter := torch.zeros(()), "own")
    assert pyro.get_param_store().param_name(parameter) == "own"
    assert "own" not in pyro.get_param_store()


def test_has_pyro_priors():
    kernel = gp.kernels.RBF(1)
    assert not private.has_pyro_priors(kernel)
    kernel.variance = PyroSample(dist.LogNormal(0.0, 1.0))
    assert private.has_pyro_priors(kernel)


def test_has_forward_hooks():
    module = torch.nn.Identity()
    assert not private.has_forward_hooks(module)
    module.register_forward_hook(print)
    assert private.has_forward_hooks(module)


def test_replace_parameter():
    module, value = torch.nn.Linear(1, 1), torch.zeros(1, requires_grad=True)
    private.replace_parameter(module, "bias", value)
    assert dict(module.named_parameters())["bias"] is module.bias is value


def test_viewed():
    value = torch.zeros(2)
    assert private.viewed(dist.Delta(value).rsample()) is private.viewed(value) is value
