"""A tree's random draws: its rows, the features that each split may use, and its mixture of outputs."""

from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Ints
from glassfit.runtime.hashing import draw, mix, stream
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.vector import get, put


def sample_key(seed: int, stage: int) -> int:
    return stream(seed, "rows", stage)


def sample_limit(subsample: float) -> int:
    return min(int(subsample * 2**63), 2**63 - 1)


@loop
def mark_sample(key: int, limit: int, first_row: int, out: Bytes) -> None:
    for i in range(len(out)):
        put(out, i, mix(key, first_row + i) <= limit)


def draw_sample(seed: int, stage: int, subsample: float, first_row: int, out: Bytes) -> None:
    """Mark the rows that a stage samples, each with chance `subsample`."""
    mark_sample(sample_key(seed, stage), sample_limit(subsample), first_row, out)


@inline
def is_drawn(key: int, at: int, n: int, needed: int) -> bool:
    """Selection sampling: whether item `at` of `n` is taken, when `needed` more are wanted."""
    return draw(key, at) * (n - at) < needed


@inline
def choose_tree_features(n_features: int, rules: Record, in_tree: Ints) -> None:
    """Fill `in_tree`, in order."""
    n = 0
    for f in range(n_features):
        if is_drawn(mix(rules.key, -4), f, n_features, len(in_tree) - n):
            in_tree[n] = f
            n += 1


@inline
def choose_split_features(in_tree: Ints, leaf: Record, rules: Record, allowed: Bytes) -> None:
    """Mark the `n_per_split` of the tree's features that a leaf's split may use."""
    needed = rules.n_per_split
    for at in range(len(in_tree)):
        taken = is_drawn(leaf.key, at, len(in_tree), needed)
        allowed[in_tree[at]] = taken
        needed -= taken


@routine
def sketch(pairs: Floats, key: int, spread_share: float, start: int, stop: int, out: Floats) -> None:
    """Write a random mixture of the outputs' gradients and hessians for some rows to `out`, as (row, 2).

    One tree, grown on it, then serves every output (SketchBoost; Iosipoi and Vakhrushev, 2022).
    Half of the classes enter it with a plus sign, and the others with a minus. Quantiles all move together,
    except in a `spread_share` of the trees, which set the high ones against the low.
    """
    block, needed = out[start:stop], len(pairs) // 2
    of_spread = draw(mix(key, -6), 0) < spread_share
    for at in range(block.size):
        put(block, at, 0.0)
    for output in range(len(pairs)):
        taken = is_drawn(mix(key, -5), output, len(pairs), needed)
        needed -= taken
        source, sign = pairs[output, start:], 1.0 if taken else -1.0
        if spread_share:
            sign = 2 * output / (len(pairs) - 1) - 1 if of_spread else 1.0
        for i in range(len(block)):
            put(block, 2 * i, get(block, 2 * i) + sign * get(source, 2 * i))
            put(block, 2 * i + 1, get(block, 2 * i + 1) + sign * sign * get(source, 2 * i + 1))
