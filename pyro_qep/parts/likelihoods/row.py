"""One radius a row: robust to odd rows."""

import torch
from torch import Tensor
from torch.linalg import vecdot

from ...data.rows import Rows
from ...distributions import radial
from ..draws import Generator, choose, normal_like
from ..marginal import Marginal
from ..sites import CellSites, RowSites, Sites
from .noise import Arguments, Noise, NoisePredictor
from .predictor import Draws, Predictor, mix


class RowNoise(Noise):
    """y_n ~ q-ED_D(f_n, Sigma). A row with gaps is defined as a q-ED over its observed cells."""

    coupling = "row"
    arrays = 6

    def _stretch(self, q: Tensor) -> Tensor:
        return radial.log_stretch(self.n_columns, q, "process") - self.log_typical

    def variance(self) -> Tensor:
        q = self.q()
        return (radial.log_variance(self.n_columns, q) - self._stretch(q)).exp()

    def pool(self, cells: Tensor) -> Tensor:
        return cells.sum(-1)

    def squares(self, f: Marginal, rows: Rows) -> Tensor:
        return self.see(rows).squares(f)

    def _arguments(self, squares: Tensor, rows: Rows) -> Arguments:
        q, size = self.q(), rows.count
        r = squares.double() + self.see(rows).floor(self.floor)
        if isinstance(size, int):
            return r.log(), size, q, self._stretch(q)
        r, size = r + (size == 0), size.clamp(min=1)
        return r.log(), size, q, radial.log_variance(size, q) - self.variance().log()

    def log_bound(self, squares: Tensor, rows: Rows) -> Tensor:
        terms = radial.log_density(*self._arguments(squares, rows))
        return (
            terms if rows.observed is None else (terms - self.see(rows).log_det) * (rows.count > 0)
        )

    def weights(self, squares: Tensor, rows: Rows) -> Tensor:
        weights = radial.weight(*self._arguments(squares, rows)) * (rows.count > 0)
        return weights.to(squares.dtype).unsqueeze(-1)

    def sites(self, f: Marginal, rows: Rows) -> Sites:
        seen = self.see(rows)  # At q = 2 the weights do not depend on the squares.
        weights = self.weights(f.prior + 1 if self.q.gaussian else seen.squares(f), rows)
        if seen.whole:
            return RowSites(weights[..., 0], self.gain, seen.targets(f), self.squares)
        weights = rows.masked(weights if self.gain is None else weights * self.gain.to(weights))
        return CellSites(weights, self.gain, f.mean, weights * seen.residual(f.mean))

    def push(self, normal: Tensor) -> Tensor:
        log_t, q = normal.double().square().sum(-1, keepdim=True).log(), self.q()
        return normal * radial.push_factor(log_t, q, self._stretch(q)).to(normal.dtype)

    def gap_radius(self, r: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """A grid in log t, log weights on it, and m, for the squared radius t of a row's m gaps.

        The full row's q-ED, given the observed cells' squared radius r, gives t a density
        proportional to t^(m/2 - 1) p(r + t).
        """
        seen, r, q = torch.as_tensor(rows.count)[:, None], r[:, None] + self.floor, self.q()
        missing = (self.n_columns - seen).clamp(min=1)
        grid = torch.linspace(-14, 14, 1121, dtype=r.dtype, device=r.device)
        r = torch.where(seen > 0, r, 1e-30)
        log_t = (torch.where(seen > 0, r / seen, self.typical()) * missing).log() + grid
        density = radial.log_density(log_t.logaddexp(r.log()), self.n_columns, q, self._stretch(q))
        return log_t, missing / 2 * log_t + density, missing

    def predictive(self) -> Predictor:
        return RowPredictor(self)


class RowPredictor(NoisePredictor[RowNoise]):
    def predict(self, draws: Draws, rows: Rows) -> tuple[Tensor, Tensor]:
        """The noise in a gap follows the row's other cells, with r replaced by its expectation."""
        if rows.observed is None:
            return super().predict(draws, rows)
        noise = self.likelihood
        seen = noise.see(rows)
        gaps = 1 - rows.observed
        radii = []

        def given(f: Marginal, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            radii.append((weights * seen.squares(f)).sum(0))
            values = f.mean if seen.mask is not None else noise.condition(f, rows)[0]
            signal = self.frame.decode(values)
            mean = signal + seen.fill(rows.values - signal) * gaps
            return mean, self.frame.relative(f.variance) * seen.variances(), weights

        mean, variance = mix(given(*group) for group in draws)
        log_t, log_p, missing = noise.gap_radius(torch.stack(radii).sum(0), rows)
        each = vecdot(log_p.softmax(-1), log_t.exp())[:, None] / missing
        each = torch.where(rows.observed.any(-1, True), each, noise.variance())
        return mean, variance + each * seen.variances()

    def complete(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        if rows.observed is None:
            return rows.values
        frame = self.frame
        seen = self.likelihood.see(rows)
        mean, variance, _ = self.likelihood.condition(f, rows)
        first, second = normal_like(mean, (2, *mean.shape), generator)
        signal = frame.decode(mean + variance.sqrt() * first)
        errors = seen.fill(rows.values - signal)
        fresh = frame.color(second)
        fresh = fresh - seen.fill(fresh)  # A normal draw given zeros in the observed cells.
        r, length = (frame.whiten(part).square().sum(-1) for part in (errors, fresh))
        log_t, log_p, _ = self.likelihood.gap_radius(r, rows)
        t = log_t.gather(-1, choose(log_p, generator)[:, None]).exp()
        return signal + errors + fresh * (t / length[:, None].clamp(min=1e-300)).sqrt()
