"""Simulated tables and images whose dimension is known."""

import numpy as np
from numpy import cos, sin

TAU = 2 * np.pi
SIDE = 24  # pixels


def _torus(u, v):
    ring = 2 + cos(TAU * v)
    return ring * cos(TAU * u), ring * sin(TAU * u), sin(TAU * v)


def _band(u, v):
    ring = 1 + (v - 0.5) * cos(TAU * u / 2)
    return ring * cos(TAU * u), ring * sin(TAU * u), (v - 0.5) * sin(TAU * u / 2)


def _roll(u, v):
    turn = 1.5 * np.pi * (1 + 2 * u)
    return turn * cos(turn), 21 * v, turn * sin(turn)


def _trefoil(u):
    t = TAU * u
    return sin(t) + 2 * sin(2 * t), cos(t) - 2 * cos(2 * t), sin(3 * t)


#: Each takes as many uniform numbers as it has dimensions.
CHARTS = {
    "circle": lambda u: (cos(TAU * u), sin(TAU * u)),
    "helix": lambda u: (cos(2 * TAU * u), sin(2 * TAU * u), 4 * u),
    "spiral": lambda u: ((0.3 + u) * cos(1.5 * TAU * u), (0.3 + u) * sin(1.5 * TAU * u)),
    "trefoil": _trefoil,
    "saddle": lambda u, v: (u, v, 3 * (u - 0.5) * (v - 0.5)),
    "Swiss roll": _roll,
    "cylinder": lambda u, v: (cos(TAU * u), sin(TAU * u), 3 * v),
    "Möbius band": _band,
    "torus": _torus,
    "flat torus": lambda u, v: (cos(TAU * u), sin(TAU * u), cos(TAU * v), sin(TAU * v)),
    "bent cube": lambda u, v, w: (u, v, w, sin(3 * u) * v, cos(3 * w) * u),
}


def points(kind: str, size: int, n_rows: int, generator: np.random.Generator) -> np.ndarray:
    if kind in CHARTS:
        return np.column_stack(CHARTS[kind](*generator.random((size, n_rows))))
    normal = generator.normal(size=(n_rows, size + (kind == "sphere")))
    if kind == "sphere":
        return normal / np.linalg.norm(normal, axis=1, keepdims=True)
    if kind == "network":
        return np.tanh(normal @ generator.normal(size=(size, 30)) / size**0.5)
    if kind == "clusters":  # Each has directions of its own.
        which = generator.integers(4, size=n_rows)
        turns = np.linalg.qr(generator.normal(size=(4, 8, size))).Q
        return 2 * generator.normal(size=(4, 8))[which] + (turns[which] @ normal[..., None])[..., 0]
    return normal


SHAPES = [
    ("noise", 0),
    *((name, chart.__code__.co_argcount) for name, chart in CHARTS.items()),
    *(("sphere", size) for size in (2, 3, 4)),
    *(("clusters", size) for size in (1, 2, 3)),
    *(("factors", size) for size in range(1, 7)),
    *(("network", size) for size in range(1, 7)),
]


def table(kind: str, size: int, seed: int, n_rows: int = 400) -> tuple[np.ndarray, dict]:
    """A shape through a random linear map, with columns of about unit spread, and noise."""
    generator = np.random.default_rng([seed, size, *kind.encode()])
    n_columns = int(generator.choice([n for n in (8, 12, 20, 35, 60) if n >= 2 * size]))
    noise = float(generator.choice([0.1, 0.2, 0.3, 0.5]))
    shape = points(kind, size, n_rows, generator)
    signal = (shape - shape.mean(0)) @ generator.normal(size=(shape.shape[1], n_columns))
    found = signal / (signal.std() or 1) + noise * generator.normal(size=signal.shape)
    return found, {"columns": n_columns, "noise": noise}


def _grid() -> np.ndarray:
    return np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].reshape(2, 1, -1)


def _figure(angle=0.0, right=0.0, down=0.0, size=1.0) -> np.ndarray:
    """Three soft blots with no symmetry."""
    x, y = (_grid() - np.stack(np.broadcast_arrays(right, down)).reshape(2, -1, 1)) / size
    x, y = cos(angle) * x + sin(angle) * y, cos(angle) * y - sin(angle) * x
    blots = (0.3, 0, 0.3, 0.15), (-0.25, 0.2, 0.15, 0.25), (-0.1, -0.35, 0.15, 0.15)
    return sum(np.exp(-(((x - a) / c) ** 2) - ((y - b) / d) ** 2) for a, b, c, d in blots)


def _bust(azimuth, elevation, turn=0.0) -> np.ndarray:
    """A painted ball that turns, under a lamp."""
    x, y = _grid()
    z = np.sqrt((1 - x**2 - y**2).clip(0))
    paint = 0.6 + 0.4 * sin(4 * (x * cos(turn) + z * sin(turn))) * cos(3 * y)
    lamp = (x * sin(azimuth) + z * cos(azimuth)) * cos(elevation) + y * sin(elevation)
    return paint * lamp.clip(0) * (z > 0)


#: Each takes uniform numbers in (-1, 1), [N, 1] each.
SCENES = {
    "a turning figure": lambda a: _figure(np.pi * a),
    "a moving figure": lambda a, b: _figure(0.0, 0.35 * a, 0.35 * b),
    "a turning, growing figure": lambda a, b: _figure(np.pi * a, size=1.1 + 0.4 * b),
    "a turning, moving figure": lambda a, b, c: _figure(0.8 * a, 0.25 * b, 0.25 * c),
    "a lamp": lambda a, b: _bust(1.1 * a, 0.9 * b),
    "a lamp and a pose": lambda a, b, c: _bust(0.9 * a, 0.8 * b, 0.7 * c),
}


def images(name: str, seed: int) -> tuple[np.ndarray, int]:
    """100, 400 or 800 images, by their dimension, with noise of 0.02."""
    size = SCENES[name].__code__.co_argcount
    generator = np.random.default_rng([seed, *name.encode()])
    found = SCENES[name](*generator.uniform(-1, 1, (size, (100, 400, 800)[size - 1], 1)))
    return found + 0.02 * generator.normal(size=found.shape), size
