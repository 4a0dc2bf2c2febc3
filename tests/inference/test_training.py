"""Minibatches, the encoder, failures, checkpoints and devices."""

import math

import numpy as np
import pytest
import torch
from helpers import curve, quick
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree

from pyro_qep import QEPLVM, QEPLVMGuide, QEPLVMModel
from pyro_qep.data.table import Table
from pyro_qep.inference.start import layouts
from pyro_qep.inference.train import loop, symmetries
from pyro_qep.inference.train.schedule import Schedule
from pyro_qep.inference.train.workers import Workers
from pyro_qep.parts import SparseMapping, mapping

TABLE = curve(100)[0]
WIDE = TABLE @ np.random.default_rng(0).normal(size=(6, 60)) / 3
WIDE += 0.1 * np.random.default_rng(1).normal(size=WIDE.shape)


def trainer(batch_size=100, device="cpu", table=TABLE, **options):
    guide = QEPLVMGuide(QEPLVMModel(*table.shape, 2, n_inducing=8, **options), torch.tensor(table))
    guide.model.to(device)
    table = Table(table, np.zeros(table.shape[1]), np.ones(table.shape[1]), gaps=False)
    return loop.Trainer(
        guide.to(device), table, max_iter=99, tolerance=0, batch_size=batch_size, seed=0
    )


def stop_at(monkeypatch, step, error):
    original = loop.Trainer.step

    def failing(self):
        if self.schedule.step == step:
            raise error
        original(self)

    monkeypatch.setattr(loop.Trainer, "step", failing)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 600},
        {"batch_size": 600, "coupling": "cell"},
        {"batch_size": 600, "encoder": True},
    ],
    ids=str,
)
def test_many_rows_reach_the_true_noise(options):
    table, _, position = curve(2400)
    lvm = quick(table, n_components=1, **options)
    assert abs(stats.spearmanr(lvm.embedding_[:, 0], position).statistic) > 0.995
    assert lvm.noise_std_ == pytest.approx(0.05, rel=0.15)
    apart = np.abs(lvm.transform(table[:200]) - lvm.embedding_[:200])
    assert np.quantile(apart, 0.95) < 0.05  # A row at an end of the curve is held less firmly.
    assert ("stored.loc" in lvm.guide_.state_dict()) != lvm.encoder


def test_a_step_touches_only_its_rows():
    run = trainer(batch_size=10)
    before = run.guide.loc.clone()
    run.step()
    moved = (run.guide.loc != before).any(1).nonzero().flatten()
    assert torch.equal(moved, run.batches[0][0].index)


def test_recentring_leaves_the_kernel_matrix_alone():
    guide = trainer(q=2).guide
    guide.loc.data = guide.loc.data @ torch.tensor([[2.0, 0.7], [0, 1]]).double() + 3
    before = guide.model.decoder.cross(guide.loc)
    symmetries.recentre(guide, Workers())
    torch.testing.assert_close(guide.model.decoder.cross(guide.loc), before)
    torch.testing.assert_close(guide.loc.mean(0), torch.zeros(2).double())


@pytest.mark.parametrize(("slope", "stops"), [(0, True), (1e-2, False)])
def test_the_schedule_stops_only_on_a_lasting_plateau(slope, stops):
    schedule = Schedule(1000, 0.05, 24, 24)
    for schedule.step in (96, 120):
        assert not schedule.converged
        schedule.review(slope * np.arange(schedule.step))
    assert schedule.converged == stops


def test_no_tolerance_takes_every_step_even_if_the_bound_falls():
    schedule = Schedule(1000, 0, 24, 24, step=96)
    schedule.review(-np.arange(96.0))
    assert schedule.stop == 1000 and not schedule.converged


def test_a_fit_that_cannot_go_on_says_why_and_keeps_the_last(monkeypatch):
    lvm = quick(TABLE, max_iter=10)
    before, cross = lvm.embedding_.copy(), SparseMapping.cross
    monkeypatch.setattr(SparseMapping, "cross", lambda *given: cross(*given) * math.nan)
    with pytest.raises(loop.FitError, match="failed at step"):
        lvm.fit(TABLE)
    assert np.array_equal(lvm.embedding_, before)


def test_a_fit_whose_bound_collapses_goes_back_to_its_best_state():
    run = trainer()
    run.run(48)
    before = run.recent_bound()
    run.model.layers[0].likelihood.log_typical.data += 30  # 15 nats a cell
    run.run(96)
    assert run.recent_bound() > before


@pytest.mark.parametrize("step", [0, 30, 110])
@pytest.mark.filterwarnings("ignore::pyro_qep.text.FitWarning")
def test_ctrl_c_keeps_the_best_state(monkeypatch, step):
    stop_at(monkeypatch, step, KeyboardInterrupt)
    lvm = QEPLVM(2, n_inducing=16, tol=0, init="pca", random_state=0, verbose=False)
    with pytest.raises(KeyboardInterrupt):
        lvm.fit(TABLE)
    assert not lvm.converged_ and step - 48 <= lvm.n_iter_ <= step
    assert np.isfinite(lvm.score(TABLE))


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 30}, {"batch_size": 50, "encoder": True}], ids=str
)
@pytest.mark.usefixtures("hurried")
def test_resuming_gives_the_same_result(tmp_path, monkeypatch, options):
    options = options | {"max_iter": 130, "tol": 0}
    whole = quick(TABLE, **options)
    options |= {"checkpoint": tmp_path / "state", "checkpoint_every": 20}
    offer = loop.Trainer.state

    def killed(self, *without):
        if (tmp_path / "state").exists():
            raise SystemExit
        return offer(self, *without)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop.Trainer, "state", killed)
        quick(TABLE, **options)
    with pytest.raises(ValueError, match="another table"):
        quick(TABLE + 1, **options)
    stop_at(monkeypatch, 0, AssertionError("started again"))
    assert np.array_equal(quick(TABLE, **options).embedding_, whole.embedding_)
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(("coupling", "batch_size"), [("row", 100), ("cell", 20), ("joint", 100)])
def test_a_step_reads_nothing_back_from_the_device(coupling, batch_size):
    """Tensors on the meta device hold no values, so any read raises."""
    run = trainer(batch_size, "meta", WIDE, coupling=coupling, q=1.5)
    for _ in range(14):
        run.step()
    assert run.schedule.step == 14


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "options", [{}, {"coupling": "cell", "batch_size": 50}, {"encoder": True}], ids=str
)
def test_cuda_matches_the_cpu(tmp_path, options):
    lvm = quick(TABLE, device="cuda", **options)
    assert lvm.score(TABLE) == pytest.approx(quick(TABLE, **options).score(TABLE), abs=0.5)
    lvm.save(tmp_path / "model.qep")
    np.testing.assert_allclose(
        QEPLVM.load(tmp_path / "model.qep").transform(TABLE), lvm.transform(TABLE), atol=1e-4
    )


@pytest.mark.parametrize("cap", [mapping.MOST_VARIANCE, math.inf])
def test_a_linear_table_survives_float32(monkeypatch, cap):
    monkeypatch.setattr(mapping, "MOST_VARIANCE", cap)
    generator = np.random.default_rng(0)
    table = generator.normal(size=(300, 3)) @ generator.normal(size=(3, 12))
    table += 0.05 * generator.normal(size=table.shape)
    lvm = quick(table, n_components=5, n_inducing=40, max_iter=700, tol=0)
    assert lvm.n_active_dims_ == 3 and lvm.model_.decoder.kernel.variance <= cap
    assert lvm.noise_ != "full" and np.median(lvm.noise_std_) == pytest.approx(0.05, rel=0.2)


def test_a_narrowed_step_scores_the_whole_table():
    run = trainer(table=WIDE, q=1.5)
    run.step()
    narrow = run.batches.narrowed(run.batches[0][0], 8)
    assert narrow.scores.shape == (100, 8)
    f = run.model.decoder(run.guide.loc)
    f = run.model.layers[0].natural_step(f, narrow)
    expected = ((torch.tensor(WIDE) - f.mean).square() + f.variance).sum(-1)
    torch.testing.assert_close(f.squares(narrow, None), expected)


def test_narrowing_loses_nothing_in_the_end(monkeypatch):
    options = {"n_components": 1, "n_inducing": 12, "max_iter": 200, "tol": 0, "noise": "shared"}
    options["init"] = curve(100)[2][:, None]  # From PCA, either fit may fold.
    narrowed = quick(WIDE, **options).score(WIDE)
    monkeypatch.setattr(loop.Batches, "narrowed", lambda _, batch, width: batch)
    assert narrowed == pytest.approx(quick(WIDE, **options).score(WIDE), abs=0.2)


def test_the_spanning_tree_is_scipys():
    points = np.random.default_rng(0).normal(size=(60, 3))
    lengths = np.linalg.norm(points[:, None] - points, axis=-1)
    ours, theirs = layouts._spanning_tree(lengths), minimum_spanning_tree(lengths)
    np.testing.assert_allclose((ours + ours.T).toarray(), (theirs + theirs.T).toarray())


def test_one_wild_step_does_not_spoil_the_bound_reached():
    run = trainer(q=2)
    run.run(until=47)
    run.step()
    reached = run.recent_bound()
    run._history[-1, 0] -= 1000
    assert run.recent_bound() == pytest.approx(reached, abs=run.history[-24:-1, 0].std())
