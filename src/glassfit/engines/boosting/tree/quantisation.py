"""A tick is the unit of a fixed-point gradient or hessian.

Integer sums are exact in any order, so the model is the same for any number of threads or
workers. A row is rounded to ticks before it is weighted, which makes a whole weight equal to that
many repeats. A *mass* is a hessian sum with the row count in its low bits.

A *word* is what a row adds to a histogram. In a packed fit one word holds a coarse gradient, hessian
and count, with room for `PACKED_ROWS` to add up. Small or weighted fits use two finer words. Either
way, these ticks only choose the splits: leaf values are computed afresh, from far finer ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Ints
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.elementary import ROUNDER, ROUNDER_BITS
from glassfit.runtime.jit.vector import get, int64, lane, load, put, reinterpret, select, splat

PACKED_BITS = 27  # for a row's gradient and hessian together
PACKED_COUNT_BITS = 12
PACKED_ROWS = 2**PACKED_COUNT_BITS - 1  # how many packed rows one 64-bit word can sum
_PACKED_HESSIAN_BITS = 13
_FINE_UP_TO = 8192  # total weight up to which exact splits are cheap enough
_FRACTION_TICKS = 16.0  # count ticks for one row, where weights are not whole


@dataclass(frozen=True)
class Precision:
    """How many ticks the largest gradient and hessian get, in a split search and in a leaf."""

    gradient_ticks: float
    hessian_ticks: float
    leaf_ticks: float
    packed: bool
    hessian_bits: int
    count_bits: int
    count_scale: float
    weight_scale: float

    @classmethod
    def plan(
        cls,
        n_rows: int,
        total_weight: float,
        weights: str,
        constant_hessian: bool,
        settings: BoostingSettings,
    ) -> "Precision":
        """`weights` is `none`, `whole` or `fractional`."""
        # Huge weights are counted in larger units, so that they leave bits for the gradients.
        weight_scale = 2.0 ** min(0, max(26, n_rows.bit_length() + 2) - math.ceil(math.log2(total_weight)))
        total_bits = math.ceil(total_weight * weight_scale).bit_length()
        count_scale = _FRACTION_TICKS if weights == "fractional" else 1.0
        counted = min(total_weight, n_rows * settings.min_samples_leaf)
        most_counted = counted * count_scale + n_rows * (count_scale > 1)
        count_bits = max(20, math.ceil(most_counted).bit_length())

        gradient_bits, hessian_bits = 50 - total_bits, max(1, 62 - count_bits - total_bits)
        coarse = weights != "fractional" and weight_scale == 1
        coarse = coarse and (constant_hessian or total_weight > _FINE_UP_TO or settings.split_noise > 0)
        if coarse:
            hessian_bits = 1 if constant_hessian else min(hessian_bits, _PACKED_HESSIAN_BITS)
            gradient_bits = min(gradient_bits, PACKED_BITS - hessian_bits)
        return cls(
            gradient_ticks=2.0**gradient_bits - 1,
            hessian_ticks=2.0**hessian_bits - 1,
            leaf_ticks=2.0 ** (51 - total_bits) - 1,
            packed=coarse and weights == "none",
            hessian_bits=hessian_bits,
            count_bits=count_bits,
            count_scale=count_scale,
            weight_scale=weight_scale,
        )


@inline
def rounded(value: float) -> int:
    """The nearest integer, for magnitudes below 2^51."""
    return reinterpret(value + ROUNDER, np.int64) - ROUNDER_BITS  # type: ignore[no-any-return]


@inline
def packed_shift(rules: Record) -> int:
    """Where a packed word's gradient begins. Its hessian lies between that and its count."""
    return (2 * PACKED_COUNT_BITS + rules.hessian_bits) & 63  # type: ignore[no-any-return]


@inline
def higher_peak(a: float, b: float) -> float:
    """Magnitudes compare as integers, which puts NaN on top."""
    return a if reinterpret(a, np.int64) > reinterpret(b, np.int64) else b


@loop
def raise_peaks(derivatives: Floats, start: int, stop: int, peaks: Floats) -> None:
    """Raise `peaks` to each output's largest gradient and hessian in some rows."""
    for output in range(len(derivatives)):
        pairs = derivatives[output, start:stop]
        top = splat(0, 16)
        whole = len(pairs) // 8 * 16
        for at in range(0, whole, 16):
            size = reinterpret(load(pairs, at, 16), np.int64) & (2**63 - 1)
            top = select(size > top, size, top)
        for side in range(2):
            peak = peaks[output, side]
            for at in range(side, 16, 2):
                peak = higher_peak(peak, reinterpret(lane(top, at), np.float64))
            for at in range(whole + side, pairs.size, 2):
                peak = higher_peak(peak, abs(get(pairs, at)))
            peaks[output, side] = peak


@routine
def make_words(
    pairs: Floats, weight: Floats, sampled: Bytes, first: int, rules: Record, words: Ints
) -> tuple[int, int]:
    """Write the words of the rows from `first`. Returns the gradient and mass of the sampled ones;
    an empty `sampled` takes all."""
    gradient_scale, hessian_scale = rules.gradient_scale, rules.hessian_scale
    count_bits, gradient_sum, mass_sum = rules.count_bits & 63, 0, 0
    gradients, masses = words[0, first:], words[-1, first:]
    if rules.packed:
        shift = packed_shift(rules)
        for i in range(len(pairs)):
            gradient = rounded(get(pairs, 2 * i) * gradient_scale)
            hessian = rounded(get(pairs, 2 * i + 1) * hessian_scale)
            put(gradients, i, gradient << shift | hessian << PACKED_COUNT_BITS | 1)
            taken = -int64(get(sampled, i)) if len(sampled) else -1
            gradient_sum += gradient & taken
            mass_sum += (hessian << count_bits | 1) & taken
        return gradient_sum, mass_sum
    weight_scale, count_scale, count_cap = rules.weight_scale, rules.count_scale, rules.count_cap
    for i in range(len(pairs)):
        repeats = get(weight, i) if len(weight) else 1.0
        gradient = rounded(np.rint(get(pairs, 2 * i) * gradient_scale) * (repeats * weight_scale))
        hessian = rounded(np.rint(get(pairs, 2 * i + 1) * hessian_scale) * (repeats * weight_scale))
        # Counting a heavy row only up to the smallest leaf decides every limit the same way.
        mass = hessian << count_bits | rounded(min(repeats, count_cap) * count_scale)
        put(gradients, i, gradient)
        put(masses, i, mass)
        taken = -int64(get(sampled, i)) if len(sampled) else -1
        gradient_sum += gradient & taken
        mass_sum += mass & taken
    return gradient_sum, mass_sum
