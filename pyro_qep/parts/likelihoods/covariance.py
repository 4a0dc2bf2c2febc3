"""The frame of the noise, from residuals: an EM step, with the shrinkage that the data ask for."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..sites import Reduce
from .frames import ByColumn, Dense, Frame, LowRank, Shared
from .gaps import LEAST_VARIANCE

KINDS = ("auto", "shared", "column", "full")
MOST_DENSE_COLUMNS = 1000
MOST_RANK = 48
_MOST_GAP_CELLS = 4000  # the mean square of a row's number of gaps, for the dense form
_LEAST_SIGNAL = 0.1  # a direction's prior variance, as a share of its noise's
_LEAST_GAIN = 0.01  # the same, where the bound sets it
_RARE_SHARE, _ORDINARY_KURTOSIS = 0.2, 6
_FIXED_POINT_STEPS = 8
_FEW_DIRECTIONS = 9
_CHANCE = 0.08  # nats a row, that full noise can seem to gain where there is none
_WORTH = 0.05, 0.002  # nats a row, and a cell, that a richer kind must promise


@dataclass
class Evidence:
    """What the bound knows of the signal's prior variance along a direction of the columns."""

    weights: Tensor  # [F, D]: W, in the table's columns
    spectrum: Tensor  # [F]: of the sum of a a^T over the weighted rows
    missed: Tensor  # the sum of k - |a|^2 over them

    def gain(self, frame: Frame, variance: Tensor) -> Tensor:
        """Those that maximise the bound: |W_j|^2 = g_j^2 (tr S_j A + missed) / variance."""
        squares = frame.whiten(self.weights).square().sum(0)
        spectrum = self.spectrum[:, None]
        gain = squares / len(spectrum)
        for _ in range(_FIXED_POINT_STEPS):
            cost = (spectrum / (variance + gain * spectrum)).sum(0) + self.missed / variance
            gain = (squares / cost).sqrt()
        return gain + _LEAST_GAIN * variance


@dataclass
class Residuals:
    """E e e^T over the rows is (errors^T errors + rest + G diag(unsure) G^T) / count."""

    errors: Tensor  # [n, D], this worker's, each times the root of its weight
    rest: Tensor  # [D] or [D, D], summed over workers: the gaps' share
    unsure: Tensor  # [D], likewise: the variances of f's columns
    signal: Tensor  # [F, D]; signal^T signal is the covariance of the fitted means
    count: Tensor  # rows that were summed, repeats included
    n_rows: float  # different rows among them
    gap_cells: float
    floor: float
    frame: Frame  # in which they were found
    reduce: Reduce
    evidence: Evidence

    def _gaps_and_floor(self) -> Tensor:
        rest = self.rest if self.rest.dim() == 1 else self.rest.diagonal()
        return rest + self.floor * self.count

    def _rest_diagonal(self) -> Tensor:
        return self._gaps_and_floor() + self.frame.decode_variance(self.unsure)

    def variances(self) -> tuple[Tensor, Tensor]:
        """The diagonal, and the errors' kurtosis."""
        squares = self.errors.double().square()
        second, fourth = self.reduce([squares.sum(0), squares.square().sum(0)])
        kurtosis = torch.where(second > 1e-20, fourth * self.count / second**2, self.count)
        return (second + self._rest_diagonal()) / self.count, kurtosis.clamp(min=3)

    def matrix(self) -> Tensor:
        wide = self.errors.double()
        (total,) = self.reduce([wide.T @ wide])
        root = self.frame.decode(self.unsure.sqrt().diag())
        rest = self.rest if self.rest.dim() == 2 else self.rest.diag()
        least = self.floor * self.signal.T @ self.signal
        least.diagonal().add_(LEAST_VARIANCE)
        return (total + rest + root.T @ root) / self.count + least

    def mean_square(self, frame: Frame) -> Tensor:
        """Of the errors, whitened by a frame like their own. f's doubt stays in its own."""
        (total,) = self.reduce([frame.whiten(self.errors).double().square().sum()])
        rest = self._gaps_and_floor()
        total = total + self.frame.relative(self.unsure).sum() + (rest * frame.precisions()).sum()
        return total / (self.count * len(rest))

    def times(self, probe: Tensor) -> Tensor:
        """The matrix times [D, k], with all but the errors' part taken as diagonal."""
        (total,) = self.reduce([(self.errors.T @ (self.errors @ probe.to(self.errors))).double()])
        return (total + self._rest_diagonal()[:, None] * probe) / self.count


def estimate(found: Residuals, kinds: tuple[str, ...]) -> tuple[Frame, Tensor]:
    """The frame, and the noise variance in it. A richer kind must earn its place."""
    sample, kurtosis = found.variances()
    spare, doubt = _for_rare_cells(found, sample, kurtosis), (kurtosis - 1) / found.n_rows
    sample = sample + spare
    size, variances = len(sample), _shrink_variances(sample, doubt, found.n_rows)
    worth = (_WORTH[0] + _WORTH[1] * size) * (len(kinds) > 1)
    if "full" in kinds:
        dense = size <= min(MOST_DENSE_COLUMNS, 0.8 * found.n_rows)
        dense &= found.gap_cells <= _MOST_GAP_CELLS
        frame, variance = (_dense if dense else _low_rank)(found, sample, variances, spare / sample)
        gain = size / 2 * (variances.log().mean() - variance.log())
        if dense and len(kinds) > 1 and found.frame.kind != "full" and gain > worth + _CHANCE:
            gain = _gain_beside(found, variances.sqrt(), gain)
        if len(kinds) == 1 or gain > worth + _CHANCE:
            return frame, variance
    variance = variances.log().mean().exp()
    if "shared" in kinds and size / 2 * (variances.mean() / variance).log() <= worth:
        return Shared(), sample.mean()
    scale = (variances / variance).sqrt()
    frame = ByColumn(scale, scale)
    variance = variance.minimum(found.mean_square(frame))
    frame.gain = _gain(found.signal / scale, variance)
    return frame, variance


def _gain_beside(found: Residuals, root: Tensor, gain: Tensor) -> Tensor:
    """What full noise gains, beyond chance, outside the signal's directions if those are few.

    The rows' own steps leave errors along just those. Full noise would take them up, and in time
    the signal too. The gain is over the best variance for each column in the other directions.
    """
    _, sizes, directions = torch.linalg.svd(found.signal / root)
    rank = int((sizes > 1).sum())
    if rank > min(_FEW_DIRECTIONS, len(root) - 3) or gain > max(rank, 1):
        return gain
    others = directions[rank:]
    sample, own = others @ (found.matrix() / root.outer(root)) @ others.T, torch.ones_like(root)
    for _ in range(_FIXED_POINT_STEPS):
        pull = torch.linalg.solve(others * own @ others.T, others)
        own = (own * (pull * (sample @ pull)).sum(0) / (pull * others).sum(0)).nan_to_num(1.0)
        own = own.clamp(1e-3, 1e3)
    ratio = torch.linalg.solve(others * own @ others.T, sample)
    chance = len(ratio) * (len(ratio) + 1) / (4 * found.n_rows - 4 * len(ratio) / 3)
    return (ratio.trace() - len(ratio) - ratio.slogdet().logabsdet) / 2 - chance


def _for_rare_cells(found: Residuals, sample: Tensor, kurtosis: Tensor) -> Tensor:
    """Further variance for columns that are constant or nearly so, such as an image's corners.

    Without it, one faint pixel there would make an outlier of its whole row.
    """
    most, whole = _RARE_SHARE * sample.mean(), sample + found.signal.square().sum(0)
    wanted = torch.where(kurtosis < found.count, sample * kurtosis / _ORDINARY_KURTOSIS, most)
    return (wanted.clamp(max=most) - sample).clamp(min=0) * (whole < 0.1 * whole.mean())


def _gain(white_signal: Tensor, variance: Tensor) -> Tensor:
    return white_signal.square().sum(0) + _LEAST_SIGNAL * variance


def _shrink_variances(sample: Tensor, doubt: Tensor, n_rows: float) -> Tensor:
    """Empirical Bayes on the logs, after one more row of typical noise, which keeps them off 0."""
    logs = torch.lerp(sample, sample.log().mean().exp(), 1 / (n_rows + 1)).log()
    between = (logs.var(correction=0) - doubt.mean()).clamp(min=1e-12)
    shrunk = torch.lerp(logs.mean(), logs, between / (between + doubt)).exp()
    return shrunk * (sample / shrunk).mean()


def shrink_spectrum(values: Tensor, n_rows: float) -> Tensor:
    """The true variance along each eigenvector, by Ledoit and Wolf's quadratic-inverse shrinkage.

    Unlike a blend with the diagonal, it keeps the tiny variances of collinear columns.
    """
    ratio, inverse = len(values) / n_rows, 1 / values
    width = ratio**0.7 / len(values) ** 0.35
    apart, own = inverse[:, None] - inverse, inverse[:, None]
    kernel = own / (apart.square() + (width * own).square())
    real, imaginary = (kernel * apart).mean(0), (kernel * width * own).mean(0)
    return values / ((1 - ratio + ratio * real).square() + (ratio * imaginary).square())


def _dense(
    found: Residuals, sample: Tensor, variances: Tensor, spare: Tensor
) -> tuple[Frame, Tensor]:
    """Shrink the correlations' spectrum, then turn so that the signal's columns are independent."""
    matrix = found.matrix() / sample.outer(sample).sqrt()
    values, vectors = torch.linalg.eigh(matrix + spare.diag())
    values = shrink_spectrum(values.clamp(min=1e-13), found.n_rows)
    values = values / values.mean()
    # Rescaling collinear columns would turn their flat direction. So a column's variance is shrunk
    # only as far as it is the column's own.
    own = (vectors.square() @ values.reciprocal()).reciprocal().clamp(max=1)
    variances = sample * (variances / sample) ** own
    variance = (values.log().mean() + variances.log().mean()).exp()
    matrix = (vectors * (variance / values).sqrt()).T / variances.sqrt()
    matrix = torch.linalg.svd(found.evidence.weights @ matrix.T).Vh @ matrix
    frame = Dense(matrix, variances)
    frame.gain = found.evidence.gain(frame, variance)
    return frame, variance


def _low_rank(
    found: Residuals, sample: Tensor, variances: Tensor, spare: Tensor
) -> tuple[Frame, Tensor]:
    """Factor analysis that keeps the directions standing clear of the Marchenko-Pastur edge."""
    size, ratio = len(sample), len(sample) / found.n_rows
    rank = max(min(MOST_RANK, size // 2, int(found.n_rows) // 3), 1)
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(size, rank, generator=generator, dtype=torch.float64).to(sample)
    own = variances
    for _ in range(6):
        root = own.sqrt()[:, None]
        directions = torch.linalg.qr(found.times(directions / root) / root).Q
        values, turn = torch.linalg.eigh(directions.T @ (found.times(directions / root) / root))
        directions = directions @ turn
        clear = values > 1.1 * (1 + math.sqrt(ratio)) ** 2
        middle = values + 1 - ratio
        spike = (middle + (middle.square() - 4 * values).clamp(min=0).sqrt()) / 2 - 1
        # A sample direction holds only a share, its squared cosine, of the true one's variance.
        excess = torch.where(clear, spike * (1 - ratio / spike**2) / (1 + ratio / spike), 0)
        common = own * (directions.square() @ torch.where(clear, spike, 0))
        own = torch.maximum(variances - common, 0.02 * variances)
    own = variances / (1 + directions.square() @ excess) if not clear.any() else root[:, 0].square()
    variance = (own.log().mean() + excess.log1p().sum() / size).exp()
    keep = slice(-max(int(clear.sum()), 1), None)
    frame = LowRank((own / variance).sqrt(), own, directions[:, keep], (1 + excess[keep]).sqrt())
    # The floor on ``own`` and the diagonal parts may set the frame's shape, but not its size: a
    # small q would raise their excess to the power 2 / q. The directions took some rows' errors.
    variance = variance.minimum(found.mean_square(frame) / (1 - clear.sum() / found.n_rows))
    frame.gain = _gain(frame.whiten(found.signal), variance)
    return frame, variance
