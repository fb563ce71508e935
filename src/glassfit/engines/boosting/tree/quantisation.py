"""Gradients and hessians are quantised: scaled for each tree, and rounded to integers.

Integer sums are exact in any order, so the model is the same for any number of threads or workers. A row
is rounded before it is weighted, which makes a whole weight equal to that many repeats. A `hessian_sum`
always carries the row count in its low `count_bits`, so that one addition updates both.

In a *packed* fit, a row's gradient, hessian and count share one 64-bit integer, with room for `PACKED_ROWS`
rows to add up. Small or weighted fits use two integers, with more bits. Either way these values only choose
the splits: leaf values come from a separate, much finer quantisation.
"""

import math

import numpy as np

from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Ints
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.elementary import ROUNDER, ROUNDER_BITS
from glassfit.runtime.jit.vector import get, int64, lane, load, put, reinterpret, select, splat

PACKED_BITS = 27  # for a row's gradient and hessian together
PACKED_COUNT_BITS = 12
PACKED_ROWS = 2**PACKED_COUNT_BITS - 1  # how many packed rows one 64-bit integer can sum
_PACKED_HESSIAN_BITS = 13
_FINE_UP_TO = 8192  # total weight up to which exact splits are cheap enough
_FRACTIONAL_COUNT = 16.0  # what one row counts for, where weights are not whole


def kind_of_weights(weight: Floats) -> str:
    return "none" if not len(weight) else "whole" if (weight == weight.round()).all() else "fractional"


def plan_precision(
    n_rows: int, total_weight: float, weights: str, constant_hessian: bool, settings: BoostingSettings
) -> dict[str, float]:
    """The fields of the rules that say how to quantise. `weights` is from `kind_of_weights`.

    The largest gradient and hessian become `gradient_levels` and `hessian_levels` in a split search, and
    `leaf_levels` in a leaf's totals. `gradient_bits` hold any sum of gradients; `hessian_bits`, one hessian.
    """
    # Huge weights are counted in larger units, so that they leave bits for the gradients.
    weight_scale = 2.0 ** min(0, max(26, n_rows.bit_length() + 2) - math.ceil(math.log2(total_weight)))
    total_bits = math.ceil(total_weight * weight_scale).bit_length()
    count_scale = _FRACTIONAL_COUNT if weights == "fractional" else 1.0
    cap = max(settings.min_samples_leaf, settings.min_samples_category)
    counted = n_rows if settings.lightgbm_rules else min(total_weight, n_rows * cap)
    most_counted = counted * count_scale + n_rows * (count_scale > 1)
    count_bits = max(20, math.ceil(most_counted).bit_length())

    gradient_bits, hessian_bits = 50 - total_bits, max(1, 62 - count_bits - total_bits)
    coarse = weights != "fractional" and weight_scale == 1
    coarse = coarse and (constant_hessian or total_weight > _FINE_UP_TO or settings.split_noise > 0)
    if coarse:
        hessian_bits = 1 if constant_hessian else min(hessian_bits, _PACKED_HESSIAN_BITS)
        gradient_bits = min(gradient_bits, PACKED_BITS - hessian_bits)
    return {
        "gradient_levels": 2.0**gradient_bits - 1,
        "hessian_levels": 2.0**hessian_bits - 1,
        "leaf_levels": 2.0 ** (51 - total_bits) - 1,
        "packed": coarse and weights == "none",
        "hessian_bits": hessian_bits,
        "gradient_bits": gradient_bits + total_bits,
        "count_bits": count_bits,
        "count_scale": count_scale,
        "weight_scale": weight_scale,
    }


@inline
def rounded(value: float) -> int:
    """The nearest integer, for magnitudes below 2^51."""
    return reinterpret(value + ROUNDER, np.int64) - ROUNDER_BITS  # type: ignore[no-any-return]


@inline
def packed_shift(rules: Record) -> int:
    """The bit at which a packed gradient begins. Below it lie the hessian, and then the count."""
    return (2 * PACKED_COUNT_BITS + rules.hessian_bits) & 63  # type: ignore[no-any-return]


@inline
def larger_magnitude(a: float, b: float) -> float:
    """Magnitudes compare as integers, which puts NaN on top."""
    return a if reinterpret(a, np.int64) > reinterpret(b, np.int64) else b


@loop
def update_max_abs(derivatives: Floats, start: int, stop: int, max_abs: Floats) -> None:
    """Raise `max_abs` to each output's largest gradient and hessian in some rows."""
    for output in range(len(derivatives)):
        pairs = derivatives[output, start:stop]
        top = splat(0, 16)
        whole = len(pairs) // 8 * 16
        for at in range(0, whole, 16):
            size = reinterpret(load(pairs, at, 16), np.int64) & (2**63 - 1)
            top = select(size > top, size, top)
        for side in range(2):
            largest = max_abs[output, side]
            for at in range(side, 16, 2):
                largest = larger_magnitude(largest, reinterpret(lane(top, at), np.float64))
            for at in range(whole + side, pairs.size, 2):
                largest = larger_magnitude(largest, abs(get(pairs, at)))
            max_abs[output, side] = largest


@routine
def quantise(
    pairs: Floats, weight: Floats, sampled: Bytes, first: int, rules: Record, quantised: Ints
) -> tuple[int, int]:
    """Quantise the rows from `first`. Returns the gradient and hessian sums of the sampled ones;
    an empty `sampled` takes all."""
    gradient_scale, hessian_scale = rules.gradient_scale, rules.hessian_scale
    count_bits, gradient_sum, hessian_sum = rules.count_bits & 63, 0, 0
    gradients, hessians = quantised[0, first:], quantised[-1, first:]
    if rules.packed:
        shift = packed_shift(rules)
        for i in range(len(pairs)):
            gradient = rounded(get(pairs, 2 * i) * gradient_scale)
            hessian = rounded(get(pairs, 2 * i + 1) * hessian_scale)
            put(gradients, i, gradient << shift | hessian << PACKED_COUNT_BITS | 1)
            taken = -int64(get(sampled, i)) if len(sampled) else -1
            gradient_sum += gradient & taken
            hessian_sum += (hessian << count_bits | 1) & taken
        return gradient_sum, hessian_sum
    weight_scale, count_scale, count_cap = rules.weight_scale, rules.count_scale, rules.count_cap
    count_floor = rules.count_floor
    for i in range(len(pairs)):
        repeats = get(weight, i) if len(weight) else 1.0
        gradient = rounded(np.rint(get(pairs, 2 * i) * gradient_scale) * (repeats * weight_scale))
        hessian = rounded(np.rint(get(pairs, 2 * i + 1) * hessian_scale) * (repeats * weight_scale))
        # A weight above `min_samples_leaf` passes that limit anyway, so the count is capped there.
        with_count = hessian << count_bits | rounded(min(max(repeats, count_floor), count_cap) * count_scale)
        put(gradients, i, gradient)
        put(hessians, i, with_count)
        taken = -int64(get(sampled, i)) if len(sampled) else -1
        gradient_sum += gradient & taken
        hessian_sum += with_count & taken
    return gradient_sum, hessian_sum
