"""One chain of multinomial NUTS on a flat log density, with the statistics that ArviZ reads.

The step size adapts by dual averaging, and a diagonal mass matrix over windows that double.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Array = np.ndarray
Density = Callable[[Array], tuple[float, Array]]
_MOST_ERROR = 1000.0  # A larger error in the energy is a divergence.


class _Leaf(NamedTuple):
    state: Array
    momentum: Array  # In the coordinates where the mass matrix is the identity.
    log_density: float
    gradient: Array


class _Tree(NamedTuple):
    first: _Leaf
    last: _Leaf
    chosen: _Leaf
    total: Array  # of the momenta
    log_weight: float

    def turned(self) -> bool:
        return min(self.total.dot(self.first.momentum), self.total.dot(self.last.momentum)) <= 0


class _Trajectory:
    def __init__(self, density: Density, start: _Leaf, generator: np.random.Generator) -> None:
        self.density, self.start, self.generator = density, start, generator
        self.energy = start.momentum.dot(start.momentum) / 2 - start.log_density
        self.n_steps, self.accepted, self.diverging = 0, 0.0, False

    def _join(self, old: _Tree, new: _Tree, eager: bool = False) -> _Tree:
        """``eager`` favours the new half, which only the outermost join may do."""
        gap = new.log_weight - old.log_weight
        log_weight = max(old.log_weight, new.log_weight) + math.log1p(math.exp(-abs(gap)))
        chance = math.exp(min(gap, 0) if eager else new.log_weight - log_weight)
        chosen = new.chosen if self.generator.random() < chance else old.chosen
        return _Tree(old.first, new.last, chosen, old.total + new.total, log_weight)

    def _grow(self, edge: _Leaf, step: Array, half: Array, depth: int) -> _Tree | None:
        """2^depth leapfrog steps on from ``edge``; None if they turn back or diverge."""
        if depth:
            old = self._grow(edge, step, half, depth - 1)
            new = old and self._grow(old.last, step, half, depth - 1)
            tree = old and new and self._join(old, new)
            return None if not tree or tree.turned() else tree
        momentum = edge.momentum + half * edge.gradient
        state = edge.state + step * momentum
        log_density, gradient = self.density(state)
        momentum += half * gradient
        log_weight = self.energy + log_density - momentum.dot(momentum) / 2
        self.n_steps += 1
        if not -_MOST_ERROR < log_weight < math.inf:
            self.diverging = True
            return None
        self.accepted += math.exp(min(log_weight, 0))
        leaf = _Leaf(state, momentum, log_density, gradient)
        return _Tree(leaf, leaf, leaf, momentum, log_weight)

    def draw(self, step: Array, max_depth: int) -> _Leaf:
        tree = _Tree(self.start, self.start, self.start, self.start.momentum, 0.0)
        for depth in range(max_depth):
            if self.generator.random() < 0.5:
                tree, step = tree._replace(first=tree.last, last=tree.first), -step
            new = self._grow(tree.last, step, step / 2, depth)
            if new is None or (tree := self._join(tree, new, eager=True)).turned():
                break
        return tree.chosen


class _StepSize:
    """Dual averaging, with Hoffman and Gelman's constants."""

    def __init__(self, start: float, target: float) -> None:
        self.centre, self.target = math.log(10 * start), target
        self.now, self.log_mean, self.count, self.shortfall = start, math.log(start), 0, 0.0

    def update(self, acceptance: float) -> None:
        self.count += 1
        self.shortfall += (self.target - acceptance - self.shortfall) / (self.count + 10)
        log_step = self.centre - math.sqrt(self.count) / 0.05 * self.shortfall
        self.log_mean += (log_step - self.log_mean) * self.count**-0.75
        self.now = math.exp(min(log_step, 10))


def _windows(warmup: int) -> dict[int, int]:
    """The end of each window of the mass matrix, and its start."""
    start, last = min(75, warmup * 15 // 100), warmup - min(50, warmup // 5)
    found, size = {}, 25
    while start + 10 < last:
        end = start + size if start + 3 * size <= last else last
        found[end], start, size = start, end, 2 * size
    return found


def run_chain(
    density: Density,
    move: Callable[[Array], Array],
    state: Array,
    generator: np.random.Generator,
    num_samples: int,
    warmup_steps: int,
    target_accept: float,
    max_tree_depth: int,
) -> tuple[Array, dict[str, Array]]:
    """Draws, [num_samples, size], and the sampler's statistics.

    :param density: gives the log density and its gradient.
    :param move: is applied before each step, and must leave the distribution invariant.
    """
    size, scale = _StepSize(0.1, target_accept), np.ones(len(state))
    windows = _windows(warmup_steps)
    draws, records = np.empty((warmup_steps + num_samples, len(state))), []
    for index in range(len(draws)):
        if index in windows:
            seen = draws[windows[index] : index]
            scale = np.sqrt((len(seen) * seen.var(0, ddof=1) + 5e-3) / (len(seen) + 5))
            size = _StepSize(math.exp(size.log_mean), target_accept)
        step = size.now if index < warmup_steps else math.exp(size.log_mean)
        moved, momentum = move(state), generator.standard_normal(len(state))
        start = _Leaf(moved, momentum, *density(moved))
        if not math.isfinite(start.log_density):
            start = _Leaf(state, momentum, *density(state))
        path = _Trajectory(density, start, generator)
        leaf = path.draw(step * scale, max_tree_depth)
        state = draws[index] = leaf.state
        if index < warmup_steps:
            size.update(path.accepted / path.n_steps)
        else:
            depth = path.n_steps.bit_length()
            records.append(
                (leaf.log_density, path.energy, step, path.n_steps, depth, path.diverging)
            )
    names = "lp", "energy", "step_size", "n_steps", "tree_depth", "diverging"
    columns = map(np.array, zip(*records, strict=True))
    return draws[warmup_steps:], dict(zip(names, columns, strict=True))
