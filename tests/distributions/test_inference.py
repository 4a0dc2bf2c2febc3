"""Every form and scaling through Pyro's machinery, by equalities that hold step for step.

The oracle is a twin model with a ``Normal`` site z in place of u, which sets u to the radial image
of z. ``test_battery.py`` ties that image, and the density, to quadrature.
"""

from contextlib import ExitStack
from functools import partial

import pyro
import pyro.distributions as dist
import pytest
import torch
from distributions.forms import FORMS
from helpers import double
from pyro import infer, poutine
from pyro.infer import autoguide as auto
from pyro.infer import reparam
from pyro.infer.mcmc.util import initialize_model

from pyro_qep import (
    MultivariateQExponential,
    QExponential,
    QExponentialProcess,
    QExponentialReparam,
)
from pyro_qep.kernels import RBF

SHAPES = [(1.2, "none"), (0.9, "unit"), (3.0, "process")]
# The scalar, vector and matrix classes each meet every scaling.
LAWS = [(form, *SHAPES[i % 3]) for i, form in enumerate(["scalar", "scalar", *FORMS])]
every_law = pytest.mark.parametrize(("form", "q", "scaling"), LAWS)
pytestmark = pytest.mark.filterwarnings("ignore:Failed to verify mean field")
MASK = torch.tensor([True, False, True])


@pytest.fixture(autouse=True)
def in_double():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


GUIDES = {
    "normal": auto.AutoNormal,
    "diagonal": auto.AutoDiagonalNormal,
    "multivariate": auto.AutoMultivariateNormal,
    "low rank": auto.AutoLowRankMultivariateNormal,
    "iaf": lambda model, init_loc_fn: auto.AutoIAFNormal(model),
    "flow": lambda model, init_loc_fn: auto.AutoNormalizingFlow(model, dist.transforms.planar),
    "structured": auto.AutoStructured,
    "gaussian": auto.AutoGaussian,
    "messenger": auto.AutoNormalMessenger,
    "hierarchical": auto.AutoHierarchicalNormalMessenger,
    "regressive": auto.AutoRegressiveMessenger,
}


def model(make, twin, subsample=None, masked=False):
    """Nested plates and data. The twin's site is z."""
    with ExitStack() as stack:
        law = make()
        stack.enter_context(pyro.plate("outer", 2 if subsample is None else 5, subsample, dim=-2))
        stack.enter_context(pyro.plate("inner", 3, dim=-1))
        if twin:
            normal = dist.Normal(0.0, 1.0).expand(law.event_shape).to_event()
            u = law.transform(pyro.sample("u", normal))
        else:
            u = pyro.sample("u", law)
        noise = dist.Normal(u, 2.0).to_event(law.event_dim)
        pyro.sample("y", noise.mask(MASK if masked else True), obs=torch.ones(()))
    return u


def trained(model, kind, loss=infer.Trace_ELBO):
    """Two steps' losses with vectorised particles, and the guide."""
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    guide = kind(model, init_loc_fn=auto.init_to_feasible)
    guide()
    pyro.set_rng_seed(1)
    elbo = loss(num_particles=4, vectorize_particles=True, max_plate_nesting=2)
    svi = infer.SVI(model, guide, pyro.optim.SGD({"lr": 1e-3}), elbo)
    return [svi.step() for _ in range(2)], guide


def assert_twins(make, kind, **options):
    expected = trained(partial(model, make, True, **options), kind)[0]
    found, guide = trained(partial(model, make, False, **options), kind)
    assert found == pytest.approx(expected, rel=1e-5)
    return guide


@every_law
@pytest.mark.parametrize("kind", GUIDES)
def test_autoguides(kind, form, q, scaling):
    assert_twins(partial(FORMS[form][0], q, scaling), GUIDES[kind])


@every_law
@pytest.mark.parametrize("kind", ["normal", "messenger"])
def test_subsampling_masks_and_predictive(kind, form, q, scaling):
    make = partial(FORMS[form][0], q, scaling)
    guide = assert_twins(make, GUIDES[kind], subsample=2, masked=True)
    whole = partial(model, make, False, subsample=2)
    draws = infer.Predictive(whole, guide=guide, num_samples=4, parallel=True, return_sites=["u"])()
    assert draws["u"].shape == (4, 2, 3, *make().event_shape)


@pytest.mark.parametrize("kind", ["messenger", "hierarchical", "regressive"])
def test_a_messenger_follows_sampled_parameters_with_their_gradients(kind):
    def make():
        shift = pyro.sample("shift", dist.Uniform(0.0, 1.0))
        return QExponential(3 * shift, 1 + shift, 1 + shift, "unit")

    assert_twins(make, GUIDES[kind])


@pytest.mark.parametrize("kind", GUIDES)
def test_autoguides_learn_the_kernel_of_a_latent_process(kind):
    process, inputs = QExponentialProcess(RBF(1, 1.0, dist.Gamma(4.0, 4.0)), 1.2), torch.arange(3.0)

    def regression():
        f = pyro.sample("f", process(inputs))
        new = pyro.sample("new", process.conditional(inputs, f, inputs + 0.5))
        pyro.sample("y", dist.Normal(f + new, 2.0).to_event(1), obs=inputs)

    assert double(trained(regression, GUIDES[kind])[0]).isfinite().all()
    assert process.kernel.variance != 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda law: law,
        lambda law: law.expand([3]).to_event(1),
        lambda law: dist.Independent(law.expand([3]), 1),
        lambda law: law.mask(torch.tensor(True)),
        lambda law: law.expand([3]).mask(MASK).to_event(1),
    ],
)
def test_the_mean_field_loss_keeps_the_jacobian(wrap):
    def prior():
        pyro.sample("u", wrap(QExponential(0.0, 1.0, 1.0)))

    guide = auto.AutoNormal(prior)
    guide()
    losses = [
        poutine.seed(loss().loss, 0)(prior, guide)
        for loss in (infer.Trace_ELBO, infer.TraceMeanField_ELBO)
    ]
    assert losses[0] == pytest.approx(losses[1])


@pytest.mark.parametrize("form", FORMS)
def test_map_and_laplace_at_two(form):
    law, scale = FORMS[form][0](2.0, "unit"), FORMS[form][1]

    def observed():
        u = pyro.sample("u", law)
        pyro.sample("y", dist.Normal(u, 1.0).to_event(law.event_dim), obs=law.loc + 1)

    covariance = (scale.inverse() + torch.eye(len(scale))).inverse()
    for kind in (auto.AutoDelta, auto.AutoLaplaceApproximation):
        guide = kind(observed, init_loc_fn=auto.init_to_feasible)
        guide()
        optimiser = torch.optim.LBFGS(guide.parameters(), 1, 40, line_search_fn="strong_wolfe")

        def closure(guide=guide):
            guide.zero_grad()
            return infer.Trace_ELBO().loss_and_grads(observed, guide)

        optimiser.step(closure)
        found = (guide()["u"] - law.loc).flatten()
        torch.testing.assert_close(found, covariance.sum(1), atol=1e-3, rtol=0)


def log_joint(model, values):
    trace = poutine.trace(poutine.condition(model, values)).get_trace()
    return trace.log_prob_sum(), trace.nodes["_RETURN"]["value"]


REPARAMETERISERS = {
    "ours": QExponentialReparam,
    "haar": reparam.HaarReparam,
    "cosine": reparam.DiscreteCosineReparam,
    "decentred": partial(reparam.LocScaleReparam, 0.0),
    "named shapes": partial(reparam.LocScaleReparam, 0.3, ["q"]),
    "learned": reparam.LocScaleReparam,
    "auto": reparam.AutoReparam,
    "split": reparam.SplitReparam,
}


@every_law
@pytest.mark.parametrize("kind", REPARAMETERISERS)
def test_reparameterisers_change_variables(kind, form, q, scaling):
    def prior(q=q):
        return pyro.sample("u", FORMS[form][0](q, scaling).expand([2]).to_event(1))

    start = prior()
    made = REPARAMETERISERS[kind](*[[1, start.size(-1) - 1], -1] if kind == "split" else [])
    new = poutine.reparam(prior, made if kind == "auto" else {"u": made})
    if isinstance(made, reparam.LocScaleReparam) and form != "scalar":
        with pytest.raises(AttributeError, match="QExponentialReparam"):
            new()
        return
    trace = poutine.trace(auto.initialization.InitMessenger(lambda _: start)(new)).get_trace()
    sites = {name: site["value"].detach() for name, site in trace.iter_stochastic_nodes()}
    assert ("u" in sites) == (kind == "auto" and form != "scalar")

    def image(*values):
        return log_joint(new, dict(zip(sites, values, strict=True)))[1].flatten()

    blocks = torch.autograd.functional.jacobian(image, tuple(sites.values()), vectorize=True)
    log_det = torch.cat([block.flatten(1) for block in blocks], 1).slogdet()[1]
    found, u = log_joint(new, sites)
    torch.testing.assert_close(u, start)
    torch.testing.assert_close(found, log_joint(prior, {"u": u})[0] + log_det)


@pytest.mark.parametrize("form", ["scalar", "tril"])
def test_split_sites_under_an_autoguide(form):
    """A piece of a vector has no radial map of its own, so its normal site is what to split."""

    def prior():
        pyro.sample("u", FORMS[form][0](1.0, "none").expand([3]).to_event(1))

    split = reparam.SplitReparam([1, 2], -1)
    guide = auto.AutoNormal(poutine.reparam(prior, {"u": split}))
    if form == "tril":
        with pytest.raises(ValueError, match="QExponentialReparam"):
            guide()
        normal = poutine.reparam(prior, {"u": QExponentialReparam()})
        guide = auto.AutoNormal(poutine.reparam(normal, {"u_base": split}))
    assert [value.size(-1) for value in guide().values()] == [1, 2]


def test_a_wavelet_site_keeps_the_gradient_in_its_parameters():
    def image(loc, z):
        law = MultivariateQExponential(loc, torch.eye(4), 1.0)
        new = poutine.reparam(lambda: pyro.sample("u", law), {"u": reparam.HaarReparam()})
        return log_joint(new, {"u_haar": z})

    point = torch.randn(4).requires_grad_(), torch.randn(4).requires_grad_()
    assert torch.autograd.gradcheck(image, point, check_undefined_grad=False)


def test_a_decentred_unit_law_has_unit_spread():
    new = poutine.reparam(
        lambda: pyro.sample("u", QExponential(0.0, 1.0, 1.0, scaling="unit").expand([40000])),
        {"u": reparam.LocScaleReparam(0.0)},
    )
    assert new().std() == pytest.approx(1, abs=0.03)


def potential(model, seed=2):
    """NUTS's energy and its gradient, at a random point."""
    start, energy, _, _ = initialize_model(model, max_plate_nesting=2)
    torch.manual_seed(seed)
    point = {name: torch.randn_like(value).requires_grad_() for name, value in start.items()}
    value = energy(point)
    return value, torch.autograd.grad(value, list(point.values()))


@every_law
def test_nuts_sees_the_twins_energy(form, q, scaling):
    make = partial(FORMS[form][0], q, scaling)
    torch.testing.assert_close(*(potential(partial(model, make, twin)) for twin in (False, True)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["multivariate", "iaf"])
def test_nuts_in_a_guides_coordinates(kind, form):
    found = []
    for twin in (False, True):
        own = partial(model, partial(FORMS[form][0], 1.2, "unit"), twin)
        guide = trained(own, GUIDES[kind])[1]
        found.append(potential(reparam.NeuTraReparam(guide).reparam(own)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@every_law
def test_enumeration_beside_a_discrete_site(form, q, scaling):
    """The discrete site picks q between two laws, one of which is the Gaussian."""
    make, weights = FORMS[form][0], double([0.3, 0.7])
    law = make(q, scaling)
    data = law.sample((3,))

    def mixture():
        with pyro.plate("rows", 3):
            k = pyro.sample("k", dist.Categorical(weights), infer={"enumerate": "parallel"})
            pyro.sample("y", make(double([2, q])[k], scaling).mask(MASK), obs=data)

    gaussian = dist.MultivariateNormal(law.loc.flatten(), FORMS[form][1])
    logs = torch.stack([gaussian.log_prob(data.reshape(3, -1)), law.log_prob(data)], -1)
    found = infer.TraceEnum_ELBO(max_plate_nesting=1).loss(mixture, lambda: None)
    assert -found == pytest.approx((logs + weights.log()).logsumexp(-1)[MASK].sum().item())


@every_law
def test_a_latent_site_beside_an_enumerated_one(form, q, scaling):
    def mixture(twin):
        u = model(partial(FORMS[form][0], q, scaling), twin)
        event_dim = FORMS[form][0](q, scaling).event_dim
        with pyro.plate("a", 2, dim=-2), pyro.plate("b", 3, dim=-1):
            k = pyro.sample("k", dist.Bernoulli(0.4), infer={"enumerate": "parallel"})
            first = u.flatten(-event_dim)[..., 0] if event_dim else u
            pyro.sample("w", dist.Normal(first * k, 3.0), obs=torch.ones(()))

    def kind(model, **options):
        return auto.AutoNormal(poutine.block(model, hide=["k"]), **options)

    ours, twin = (trained(partial(mixture, t), kind, infer.TraceEnum_ELBO) for t in (False, True))
    assert ours[0] == pytest.approx(twin[0], rel=1e-5)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("kind", GUIDES)
def test_a_learned_q_is_followed_or_refused(kind, sampled):
    def make():
        law = dist.Uniform(0.5, 1.5)
        q = pyro.sample("q", law) if sampled else pyro.param("q", double(1.2))
        return QExponential(0.0, 1.0, q, "unit")

    if kind in ("messenger", "hierarchical", "regressive"):
        assert_twins(make, GUIDES[kind])
        return
    with pytest.raises(ValueError, match=r"config=\{'u': QExponentialReparam"):
        trained(partial(model, make, False), GUIDES[kind])
    mended = poutine.reparam(partial(model, make, False), {"u": QExponentialReparam()})
    expected = trained(partial(model, make, True), GUIDES[kind])[0]
    assert trained(mended, GUIDES[kind])[0] == pytest.approx(expected, rel=1e-5)
