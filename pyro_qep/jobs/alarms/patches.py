"""A fitted model as flat patches, in which a row's density and each cell given the rest are cheap.

Patch k covers a normal law of latents, N(x_k, C_k), around one group of training rows. Over it f
is taken as linear, so the continuous cells have the centre f(x_k) + s_k and the matrix
a Sigma + J_k C_k J_k^T + S_k. The shift s_k is what f misses of the group's mean row, and S_k is
the scatter of the neighbours' shifts. Counts and levels follow their own laws at f(x_k). A last
patch lies along all the others and reaches far beyond them, so that going further the usual way
is less odd than breaking the usual relations.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular, vector_norm

from ...data.table import blocks
from ...lvm import QEPLVMModel
from ...parts import Rows
from .cover import Cover

TAILS = 4  # degrees of freedom of a patch's Student-t law
_REACH = 0.5  # A patch's spread is this share of the way to its neighbours.
_WIDE = 3  # the last patch's spread, over that of the training rows


class _Seen(NamedTuple):
    """The patches in d of the continuous columns. Each has the precision W (I - U^T U) W^T."""

    columns: Tensor  # [d]
    whitener: Tensor  # W, [d, d]
    along: Tensor  # U, [K, R, d]
    centres: Tensor  # [K, 1, d], whitened
    heights: Tensor  # [K, 1]: minus half the log determinants, less their mean


def _steps(points: Tensor, near: Tensor) -> Tensor:
    """A root, [K, n, width], of the mean outer product of the ways to each one's neighbours."""
    return (points[near] - points[:, None]) / near.size(1) ** 0.5


def _with_wide(centres: Tensor, slopes: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """One more patch, along the Q directions in which the others most exceed the noise."""
    middle, n_axes = centres.mean(0, keepdim=True), slopes.size(1)
    root = torch.cat([centres - middle, slopes.flatten(0, 1)]) / len(centres) ** 0.5
    white = solve_triangular(cholesky(noise).T, root, upper=True, left=False)
    turn = torch.linalg.svd(white, full_matrices=False).U[:, :n_axes]
    wide = torch.nn.functional.pad(_WIDE * turn.T @ root, (0, 0, 0, n_axes - turn.size(1)))
    return torch.cat([centres, middle]), torch.cat([slopes, wide[None]])


class Patches:
    """A model's patches. Of the continuous columns, only those that ``varies`` marks take part."""

    @torch.no_grad()
    def __init__(self, model: QEPLVMModel, cover: Cover, varies: Tensor) -> None:
        mean, std = torch.tensor(cover.latents)
        shifts = torch.tensor(cover.shifts)
        near = torch.tensor(cover.near)
        steps = _REACH * _steps(mean, near)
        axes = cholesky(steps.mT @ steps + std.square().diag_embed()).permute(2, 0, 1)
        size = len(varies)
        centres, slopes = mean.new_zeros(len(mean), size), mean.new_zeros(*mean.shape, size)
        self.noise, self.continuous = torch.eye(size).to(mean), torch.zeros_like(varies)
        self.layers, blank = [], Rows.unknown(mean, len(mean), size, {})
        for layer in model.layers:
            at = torch.arange(size) if layer.columns is None else layer.columns
            f = layer.mapping(mean)
            predictor = layer.likelihood.predictive()
            self.layers.append((layer, at, torch.cat([f.mean, f.mean.mean(0, keepdim=True)])))
            if (scatter := predictor.scatter(f)) is not None:
                change = (layer.mapping(mean + axes).mean - layer.mapping(mean - axes).mean) / 2
                slopes[..., at] = predictor.signal(change, blank).transpose(0, 1)
                centres[:, at], self.continuous[at] = predictor.signal(f.mean, blank), varies[at]
                self.noise[at[:, None], at] = cover.noise_share * scatter
        self.centres, slopes = _with_wide(centres + shifts, slopes, self.noise)
        local = torch.nn.functional.pad(_steps(shifts, near), (0, 0, 0, 0, 0, 1))
        self.slopes = torch.cat([slopes, local], 1) if shifts.any() else slopes
        self.log_shares = torch.tensor(cover.shares).log()[:, None]
        self._whole = self._see(self.continuous)

    def _see(self, seen: Tensor) -> _Seen:
        (columns,) = seen.nonzero(as_tuple=True)
        tril = cholesky(self.noise[columns[:, None], columns])
        whitener = solve_triangular(tril, torch.eye(len(tril)).to(tril), upper=False).T
        slopes = self.slopes[..., columns] @ whitener
        inner = cholesky(slopes @ slopes.mT + torch.eye(slopes.size(1)).to(tril))
        heights = -inner.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
        along = solve_triangular(inner, slopes, upper=False).contiguous()
        centres = self.centres[:, None, columns] @ whitener
        return _Seen(columns, whitener, along, centres, heights - heights.mean())

    def _groups(self, rows: Rows) -> Iterator[tuple[Tensor, _Seen]]:
        """A few rows at a time that have the same gaps."""
        observed = rows.masked(torch.ones_like(rows.values)).bool()
        patterns, which = (observed & self.continuous).unique(dim=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            seen = self._whole if pattern.equal(self.continuous) else self._see(pattern)
            (index,) = (which == number).nonzero(as_tuple=True)
            for part in blocks(len(index), self.centres.numel(), 2**19):
                yield index[part], seen

    def _terms(self, rows: Rows, seen: _Seen) -> tuple[Tensor, Tensor, Tensor, Tensor, list[Any]]:
        """By patch and row: the squared radius, and all other terms of the log density.

        Then the whitened errors, their parts along U, and the discrete layers' cells.
        """
        values, logs, others = rows.values.clamp(-1e50, 1e50), self.log_shares + seen.heights, []
        for layer, at, f in self.layers:
            offset, targets = layer.mapping.offset(rows), layer.targets(f, rows)
            if layer.likelihood.kind is None:
                law = layer.likelihood.law(f[:, None] + offset, targets)
                others.append((at, law, cells := targets.masked(law.log_prob(targets.values))))
                logs = logs + cells.sum(-1)
            elif isinstance(offset, Tensor):
                values[:, at] -= layer.likelihood.predictive().signal(offset, targets)
        white = values[:, seen.columns] @ seen.whitener - seen.centres
        along = white @ seen.along.mT
        squares = vector_norm(white, dim=-1).square() - vector_norm(along, dim=-1).square()
        return squares.clamp(min=0), logs, white, along, others

    @torch.no_grad()
    def scores(self, rows: Rows, extra: Tensor) -> Tensor:
        """Log densities, [n], with ``extra`` added to each row's squared radius.

        They are relative to a typical row with the same gaps, so that a gap is no alarm.
        """
        found = torch.empty_like(extra)
        for index, seen in self._groups(rows):
            (squares, logs, *_), size = self._terms(rows[index], seen), TAILS + len(seen.columns)
            tails = size / 2 * ((TAILS + squares + extra[index]) / size).log()
            found[index] = (logs - tails).logsumexp(0)
        return found

    @torch.no_grad()
    def cells(self, rows: Rows) -> Tensor:
        """Each cell's surprise, and its expected value given the rest of its row: [2, n, D].

        The surprise is the root of twice the log density that the row would gain with the best
        value in that cell. Patches are normal here, so under one it counts standard deviations.
        """
        found = rows.values.new_zeros(2, *rows.values.shape)
        for index, seen in self._groups(rows):
            squares, logs, white, along, others = self._terms(rows[index], seen)
            logs, tilt = (
                (logs - squares / 2).log_softmax(0)[..., None],
                seen.along @ seen.whitener.T,
            )
            precision = (seen.whitener.square().sum(1) - tilt.square().sum(1))[:, None]
            errors = (white @ seen.whitener.T - along @ tilt) / precision
            gains = logs + errors.square() * (precision / 2)
            error = ((gains - precision.log() / 2).softmax(0) * errors).sum(0)
            here = index[:, None], seen.columns
            found[0][here], found[1][here] = gains.logsumexp(0), rows.values[here] - error
            for at, law, cells in others:
                weights, here = (logs - cells).softmax(0), (index[:, None], at)
                if law.has_enumerate_support:
                    expected = (weights[..., None] * law.probs).sum(0).argmax(-1).to(logs)
                else:
                    expected = (weights * law.mean).sum(0)
                gains = logs - cells + law.log_prob(expected.round())
                found[0][here], found[1][here] = gains.logsumexp(0), expected
        found[0] = (2 * found[0].clamp(min=0)).sqrt()
        return found
