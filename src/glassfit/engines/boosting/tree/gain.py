"""A cut parts a row of cumulative sums in two. Its gain is the drop in second-order loss:

    G_left^2 / (H_left + l2) + G_right^2 / (H_right + l2) - G^2 / (H + l2)

Sums are read as they lie in the leaf's histogram, wide or narrow: one word for the gradient and one,
which may be the same, for the mass.
"""

import numpy as np

from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, packed_shift
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.elementary import ROUNDER, ROUNDER_BITS
from glassfit.runtime.jit.vector import (
    Vector,
    get,
    int64,
    lane,
    load,
    lowest_bit,
    mask_bits,
    multiply_add,
    reinterpret,
    select,
    splat,
    store,
)

_ROUNDING_GAIN = 1e-13  # as a share of the leaf's own score
_SIGN = np.int64(-(2**63))  # added to a word, it lets a shift that ignores signs do for one that keeps them


@inline
def count_of(mass: int, rules: Record) -> int:
    return mass & ((1 << rules.count_bits) - 1)  # type: ignore[no-any-return]


@inline
def step_of(gradient: int, mass: int, rules: Record) -> float:
    """The Newton step, in ticks."""
    return -gradient / ((mass >> rules.count_bits) + rules.l2 + 1e-9)  # type: ignore[no-any-return]


@inline
def bounded_step(leaf: Record, rules: Record) -> float:
    return min(max(step_of(leaf.gradient, leaf.mass, rules), leaf.lower), leaf.upper)


@inline
def prepare(leaf: Record, rules: Record) -> None:
    """Work out what all of a leaf's cuts have in common."""
    leaf.gradient_shift = shift = packed_shift(rules) if leaf.narrow else 0
    leaf.count_bits = PACKED_COUNT_BITS if leaf.narrow else rules.count_bits
    leaf.hessian_mask = (1 << (shift - PACKED_COUNT_BITS)) - 1 if leaf.narrow else -1
    l2, least, step = rules.l2, rules.l2 + rules.min_hessian, bounded_step(leaf, rules)
    leaf.hessian = hessian = (leaf.mass >> rules.count_bits) + 2 * l2
    leaf.mean = mean = leaf.gradient / hessian
    leaf.smallest_product = least * (hessian - least) if hessian >= 2 * least else np.inf
    leaf.own_score = -step * (2 * leaf.gradient + step * (hessian - l2))
    leaf.gain_offset = mean * mean * hessian * l2 / (hessian - l2)


@inline
def mass_plane(sums: Ints, leaf: Record) -> int:
    """How far a mass's word lies from its gradient's."""
    return 0 if leaf.narrow else sums.shape[1]


@inline
def decode(gradient_word: int, mass_word: int, leaf: Record, rules: Record) -> tuple[int, int]:
    """The gradient and the mass."""
    hessian = mass_word >> leaf.count_bits & leaf.hessian_mask
    count = mass_word & ((1 << leaf.count_bits) - 1)
    return gradient_word >> leaf.gradient_shift, hessian << rules.count_bits | count


@inline
def count_below(sums: Ints, first: int, n: int, count: int, leaf: Record) -> int:
    """How many of `n` cumulative masses from `first`, the last aside, count fewer rows than `count`."""
    at, count_mask = first, (1 << leaf.count_bits) - 1
    while n > 1:
        at += (n >> 1) & -int64(get(sums, at + (n >> 1) - 1) & count_mask < count)
        n -= n >> 1
    return at - first


@inline
def _shifted(words: Vector, bits: int) -> Vector:
    return reinterpret(reinterpret(words, np.uint64) >> bits, np.int64)


@inline
def _floats(integers: Vector) -> Vector:
    return reinterpret(integers + ROUNDER_BITS, np.float64) - ROUNDER


@inline
def _bounded(step: Vector, leaf: Record) -> Vector:
    step = select(step < leaf.lower, leaf.lower, step)
    return select(step > leaf.upper, leaf.upper, step)


@inline
def _constrained_gains(left_g: Vector, left_h: Vector, direction: int, leaf: Record) -> Vector:
    """With both sides' steps held within the leaf's bounds; zero where they are in the wrong order."""
    right_g, right_h = float(leaf.gradient) - left_g, leaf.hessian - left_h
    left, right = _bounded((0.0 - left_g) / left_h, leaf), _bounded((0.0 - right_g) / right_h, leaf)
    losses = left * (2.0 * left_g + left * left_h) + right * (2.0 * right_g + right * right_h)
    return select((right - left) * direction >= 0.0, (-leaf.own_score) - losses, 0.0)


@inline
def _highest_score(
    sums: Ints,
    first: int,
    n: int,
    moved: int,
    direction: int,
    leaf: Record,
    rules: Record,
    scores: Floats,
    constrained: int,
) -> tuple[float, int]:
    """Score the cuts that might be allowed. Returns the highest score, and where those cuts begin."""
    masses, count_bits, shift = first + mass_plane(sums, leaf), leaf.count_bits & 63, leaf.gradient_shift & 63
    moved_gradient, moved_mass = get(sums, first) * moved, get(sums, masses) * moved
    count_mask, hessian_mask, fewest = (1 << count_bits) - 1, leaf.hessian_mask, rules.min_count
    most, low, high = count_of(leaf.mass, rules) - fewest, 0, n
    if n > 32 and most < 16 * fewest:  # in a small leaf, many cuts leave too few rows on one side
        low = count_below(sums, masses, n, fewest + (moved_mass & count_mask), leaf) & -4
        high = count_below(sums, masses, n, most + (moved_mass & count_mask) + 1, leaf) + 1
    hessian, mean, smallest_product = leaf.hessian, leaf.mean, leaf.smallest_product
    l2, best = rules.l2, splat(0.0, 4)
    for vector in range(low >> 2, (high + 3) >> 2):
        mass = load(sums, masses + 4 * vector, 4) - moved_mass
        gradient = _shifted(load(sums, first + 4 * vector, 4) + (_SIGN - moved_gradient), shift)
        left_g = reinterpret(gradient + (ROUNDER_BITS + (_SIGN >> shift)), np.float64) - ROUNDER
        left_h = _floats(_shifted(mass, count_bits) & hessian_mask) + l2
        count, product = mass & count_mask, left_h * (hessian - left_h)
        if constrained:
            score = _constrained_gains(left_g, left_h, direction, leaf)
        else:
            # The gain, rearranged so that no large terms cancel, is a constant plus this times the hessian.
            excess = multiply_add(left_h, -mean, left_g)
            score = excess * excess / product
        score = select((count > fewest - 1) & (count < most + 1) & (product >= smallest_product), score, 0.0)
        store(scores, 4 * vector, score)
        best = select(score > best, score, best)
    return max(max(lane(best, 0), lane(best, 1)), max(lane(best, 2), lane(best, 3))), low


@inline
def best_cut(
    sums: Ints,
    first: int,
    n: int,
    moved: int,
    direction: int,
    leaf: Record,
    rules: Record,
    to_beat: float,
    scores: Floats,
) -> tuple[float, int]:
    """The highest gain among `n` cumulative sums from `first` and the earliest cut that has it; or 0,
    if that is no more than `to_beat`. With `moved`, the first sum (the missing rows) goes right."""
    if rules.constrained:  # tested here, so that the usual loop prepares nothing for constraints
        top, low = _highest_score(sums, first, n, moved, direction, leaf, rules, scores, int64(1))
        gain = top
    else:
        top, low = _highest_score(sums, first, n, moved, direction, leaf, rules, scores, int64(0))
        gain = top * leaf.hessian - leaf.gain_offset
    if not gain > max(to_beat, _ROUNDING_GAIN * abs(leaf.own_score)):
        return 0.0, 0
    while not mask_bits(load(scores, low, 4) == top):
        low += 4
    return gain, low + lowest_bit(mask_bits(load(scores, low, 4) == top))
