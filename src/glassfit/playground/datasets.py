"""The built-in data. The page shows each function's body, as the start of the code that reproduces a view."""

import inspect
import textwrap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats

Data = tuple[NDArray[Any], NDArray[Any]]


def rings(n: int, noise: float, rng: np.random.Generator) -> Data:
    y = np.arange(n) % 2.0
    angle, radius = rng.uniform(0, 2 * np.pi, n), 1 - y / 2
    X = np.c_[radius * np.cos(angle), radius * np.sin(angle)] + noise * rng.normal(size=(n, 2))
    return X, y


def xor(n: int, noise: float, rng: np.random.Generator) -> Data:
    signs = rng.choice([-1, 1], (n, 2))
    y = 1.0 * (signs[:, 0] != signs[:, 1])
    X = signs * rng.uniform(0.1, 1, (n, 2)) + noise * rng.normal(size=(n, 2))
    return X, y


def moons(n: int, noise: float, rng: np.random.Generator) -> Data:
    y = np.arange(n) % 2.0
    angle, side = rng.uniform(0, np.pi, n), 1 - 2 * y
    X = 0.8 * np.c_[side * (np.cos(angle) - 0.5), side * (np.sin(angle) - 0.25)]
    X += noise * rng.normal(size=(n, 2))
    return X, y


def spirals(n: int, noise: float, rng: np.random.Generator) -> Data:
    y = np.arange(n) % 2.0
    radius = 1.2 * np.sqrt(rng.uniform(0.01, 1, n))
    angle = 7 * radius + np.pi * y
    X = np.c_[radius * np.cos(angle), radius * np.sin(angle)] + noise / 2 * rng.normal(size=(n, 2))
    return X, y


def line(n: int, noise: float, rng: np.random.Generator) -> Data:
    X = rng.uniform(0, 4, (n, 1))
    y = 2 + 0.8 * X[:, 0] + 4 * noise * rng.normal(size=n)
    return X, y


def curve(n: int, noise: float, rng: np.random.Generator) -> Data:
    X = rng.uniform(0, 4, (n, 1))
    y = 1 + X[:, 0] / 2 + np.sin(3 * X[:, 0]) + 3 * noise * rng.normal(size=n)
    return X, y


_MAKERS = {maker.__name__: maker for maker in (rings, xor, moons, spirals, line, curve)}


def generate(name: str, n: int, noise: float) -> tuple[Floats, Floats, list[str]]:
    """X, y, and the lines of Python that make them."""
    maker = _MAKERS[name]
    body = textwrap.dedent("".join(inspect.getsourcelines(maker)[0][1:-1]))
    start = f"n, noise, rng = {n}, {noise!r}, np.random.default_rng(0)"
    return *maker(n, noise, np.random.default_rng(0)), [start, *body.splitlines()]
