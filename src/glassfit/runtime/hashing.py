"""Random numbers without state: each draw is a hash of (seed, purpose, stage, row number).

A draw is therefore the same on any thread or machine, and can be replayed instead of stored.
"""

import hashlib

import numpy as np

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.jit.compile import inline, loop


def stream(seed: int, purpose: str, stage: int = 0) -> int:
    """The key of one independent sequence of draws."""
    digest = hashlib.blake2b(f"{seed}/{purpose}/{stage}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@inline
def mix(key: int, position: int) -> int:
    """63 well-mixed bits: the SplitMix64 generator, read at any position."""
    bits = np.uint64(key) + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def draw(key: int, position: int) -> float:
    """A uniform number in [0, 1)."""
    return (mix(key, position) >> 10) * 2.0**-53


@loop
def _fill(key: int, first: int, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = draw(key, first + i)


def uniforms(key: int, n: int, first: int = 0) -> Floats:
    """The draws at positions `first` to `first + n`."""
    out = np.empty(n)
    _fill(key, first, out)
    return out


def permutations(key: int, count: int, n: int) -> Ints:
    """`count` random orders of `range(n)`, one a row."""
    return uniforms(key, count * n).reshape(count, n).argsort(axis=1, kind="stable")


def sample_rows(key: int, n: int, size: int, first: int = 0, total: int | None = None) -> Ints:
    """About `size` of `total` rows; returns those among the `n` that begin at row `first`."""
    total = n if total is None else total
    return np.arange(n) if total <= size else np.flatnonzero(uniforms(key, n, first) < size / total)
