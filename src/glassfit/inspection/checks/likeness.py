"""Likeness: how much of the target one column gives away on its own, and in what manner."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.grouping import correlation, explained, group_means, levels, ranks
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.tables.columns import Column

_FEW_LEVELS = 100
STRONG = 0.95
_NOTABLE = 0.75  # below this, not even an echo of a numeric target is called a leak
_NOTABLE_LABELS = 0.55  # a copy of two classes with an eighth of its labels flipped
_NOTABLE_LEVELS = 0.9
_RELABELLED = 0.93
_EXACT = 0.98
_LEAST_ROWS = 8


class Likeness(NamedTuple):
    """`strength` is the share of the target's variation explained, and `derived` marks a column
    that is a function of the target. `doubt` ends a sentence with an innocent explanation."""

    strength: float
    description: str
    values: Floats
    discrete: bool
    derived: bool = False
    doubt: str = ""


def _of_levels(strength: float, description: str, codes: Ints, derived: bool = False) -> Likeness:
    return Likeness(strength, description, codes.astype(np.float64), discrete=True, derived=derived)


def likeness(sample: Case, column: Column, values: Floats) -> Likeness | None:
    """`None` for a column that is nothing out of the ordinary."""
    codes = levels(values)
    if codes.max() == 0:
        return None
    few = codes.max() < min(_FEW_LEVELS, max(10, len(codes) // 4))
    if sample.classes is not None:
        seen = _like_classes(sample, column, values, codes, few)
    else:
        found = [
            _like_levels(sample, codes, few) if few or column.kind == "category" else None,
            _like_numbers(sample, values) if column.kind != "category" and codes.max() >= 10 else None,
        ]
        seen = max(filter(None, found), key=lambda seen: (seen.derived, seen.strength), default=None)
    if seen and column.kind == "date":
        return seen._replace(derived=False, doubt=", or the target follows a trend in time (see --time)")
    return seen


def likeness_of_flag(sample: Case, flag: Flags, state: str) -> Likeness | None:
    """The same for whether a column is in some `state`, such as missing."""
    if min(flag.sum(), (~flag).sum()) < _LEAST_ROWS:
        return None
    codes, name = flag.astype(np.int64), repr(sample.target_name)
    is_gap = state == "missing"
    state = state if is_gap else repr(state)
    if sample.classes is None:
        strength = explained(codes, ranks(sample.target)).share
        if _cuts_the_target(sample.target, codes):
            return _of_levels(strength, f"is {state} for just one range of {name}", codes, derived=True)
        return None
    labels = levels(sample.target)
    strength = _predictability(labels, codes)
    if _follows_classes(codes, labels):
        description = f"is {state} for some classes of {name} and not others"
        return _of_levels(strength, description, codes, derived=True)
    if not is_gap:
        return None
    for side, word in ((~flag, "filled in"), (flag, "missing")):
        if (label := _class_marked_by(side, labels)) is not None:
            shown = sample.classes[int(np.unique(sample.target)[label])]
            return _of_levels(strength, f"is {word} only where {name} is {shown}", codes, derived=True)
    if strength >= _NOTABLE_LABELS:
        return _of_levels(strength, f"has gaps that {_explain(strength, sample, 'explain')}", codes)
    return None


def _explain(strength: float, sample: Case, verb: str = "alone explains") -> str:
    return f"{verb} {strength:.1%} of the variation in {sample.target_name!r}"


def _like_numbers(sample: Case, values: Floats) -> Likeness | None:
    """Only a monotone relation counts: where the target turns back on itself, it is the effect."""
    present = np.isfinite(values)
    if present.sum() < max(20, 0.2 * len(values)):
        return None
    own, target = values[present], sample.target[present]
    # One huge row that the two share would make any column look like a copy.
    ordinary = np.argsort(np.abs(target - np.median(target)))[: -2 - len(target) // 1000]
    by_rank = correlation(ranks(own), ranks(target))
    strength = max(by_rank**2, correlation(own[ordinary], target[ordinary]) ** 2)
    if strength < _NOTABLE:
        return None
    where = "" if present.mean() > 0.95 else " where it is filled in"
    return Likeness(strength, _explain(strength, sample) + where, values, discrete=False)


def _like_levels(sample: Case, codes: Ints, few: bool) -> Likeness | None:
    target = sample.target
    if not few:
        return _like_names(sample, codes)
    strength = explained(codes, ranks(target)).share
    if _cuts_the_target(target, codes):
        return _of_levels(strength, f"is {sample.target_name!r} cut into ranges", codes, derived=True)
    if strength < _NOTABLE_LEVELS or len(codes) < 2 * (codes.max() + 1):
        return None
    # Levels that stand for separate clusters of a varying target look more like its cause.
    varies = len(np.unique(target)) > 2 * (codes.max() + 1)
    clustered = varies and explained(codes, target).share > max(strength, STRONG)
    doubt = ", or be its main cause" if clustered else ""
    return _of_levels(strength, _explain(strength, sample), codes)._replace(doubt=doubt)


def _like_names(sample: Case, codes: Ints) -> Likeness | None:
    """A category of many levels can be judged only on the levels that occur more than once."""
    repeated = np.bincount(codes)[codes] > 1
    one_to_one = abs(len(np.unique(sample.target)) - codes.max() - 1) <= 0.02 * codes.max()
    if repeated.sum() < (20 if one_to_one else max(20, 0.5 * len(codes))):
        return None
    strength = explained(codes[repeated], ranks(sample.target)[repeated]).share
    return _of_levels(strength, _explain(strength, sample), codes) if strength >= STRONG else None


def _cuts_the_target(target: Floats, codes: Ints) -> bool:
    """Whether the levels are ranges of the target, with ends that fall where its values are dense.

    A cause with a large effect also parts the target into ranges, but leaves valleys between them.
    """
    counts = np.bincount(codes)
    if len(codes) - counts.max() < _LEAST_ROWS or len(counts) > len(codes) // 4:
        return False
    order = np.argsort(target, kind="stable")
    ordered = codes[order]
    if _agreement(ordered) < _EXACT or _is_switch(target, codes):
        return False
    distinct, place = np.unique(target[order], return_inverse=True)
    if len(distinct) <= len(counts):
        return True
    changes = np.flatnonzero(ordered[1:] != ordered[:-1])
    cuts = np.unique(np.minimum(place[changes], len(distinct) - 2))
    near = max(2, len(distinct) // (25 * len(counts)))

    def spacing(reach: int) -> Floats:
        low, high = np.maximum(cuts - reach, 0), np.minimum(cuts + 1 + reach, len(distinct) - 1)
        return np.asarray((distinct[high] - distinct[low]) / (high - low))

    return bool(np.median(spacing(near) / spacing(10 * near)) < 2.2)


def _is_switch(target: Floats, codes: Ints) -> bool:
    """Whether a flag only forces one value on a few rows, as a closed shop sells nothing."""
    rarer = codes == np.bincount(codes).argmin()
    return bool(codes.max() == 1 and rarer.mean() < 0.25 and np.ptp(target[rarer]) == 0)


def _agreement(ordered: NDArray[Any]) -> float:
    """1 where equal labels lie together in this order, and 0 where they are mixed as by chance."""
    counts = np.bincount(ordered)
    unavoidable = np.count_nonzero(counts) - 1
    by_chance = len(ordered) - (counts @ counts) / len(ordered) - unavoidable
    if by_chance < 0.5 * _LEAST_ROWS or len(ordered) - counts.max() < _LEAST_ROWS:
        return 0.0
    return float(1 - (np.count_nonzero(ordered[1:] != ordered[:-1]) - unavoidable) / by_chance)


def _predictability(labels: Ints, groups: Ints) -> float:
    """Goodman and Kruskal's tau, from pairs of rows in one group, so that small groups add no bias."""
    sizes = np.bincount(groups)
    paired = sizes[groups] > 1
    counts = np.bincount(labels[paired], minlength=1)
    n_paired = int(counts.sum())
    if n_paired < 0.5 * len(labels) or n_paired - counts.max() < _LEAST_ROWS:
        return 0.0
    cells = levels(groups * len(labels) + labels)
    alike = (np.bincount(cells)[cells] - 1)[paired] / (sizes[groups][paired] - 1)
    by_chance = (counts @ (counts - 1)) / (n_paired * (n_paired - 1))
    return max(0.0, float((alike.mean() - by_chance) / (1 - by_chance)))


def _follows_classes(codes: Ints, labels: Ints) -> bool:
    """Whether the class decides the level. In a small table that may be a true trait of the class."""
    return _predictability(codes, labels) >= _EXACT and (len(labels) >= 150 or codes.max() >= labels.max())


def _class_marked_by(flag: Flags, labels: Ints) -> int | None:
    """The class that has the flag in a good part of its rows, if the others all but never have it."""
    marked, counts = np.bincount(labels, flag), np.bincount(labels)
    label = int((marked / counts).argmax())
    rate, n_others = marked[label] / counts[label], len(labels) - counts[label]
    expected, strays = rate * n_others, marked.sum() - marked[label]
    is_marked = rate >= 0.3 and min(marked[label], expected) >= 30 and strays <= 0.005 * expected
    return label if is_marked else None


def _like_classes(sample: Case, column: Column, values: Floats, codes: Ints, few: bool) -> Likeness | None:
    labels = levels(sample.target)
    if few and _follows_classes(codes, labels):
        description = f"is {sample.target_name!r} under other names"
        return _of_levels(_predictability(labels, codes), description, codes, derived=True)
    if codes.max() <= labels.max() + 1:  # a level for each class, and perhaps gaps
        strength = _predictability(labels, codes)
        seen = _of_levels(strength, _explain(strength, sample), codes, derived=strength >= _RELABELLED)
        return seen if strength >= _NOTABLE_LABELS else None
    if column.kind == "category":
        strength = _predictability(labels, codes)
        return _of_levels(strength, _explain(strength, sample), codes) if strength >= STRONG else None
    present = np.isfinite(values)
    if present.sum() < max(20, 0.2 * len(values)):
        return None
    own, labels = values[present], labels[present]
    share, tolerance = _as_class_number(own, labels)
    if share >= _NOTABLE_LABELS:
        description = f"is the class number of {sample.target_name!r} plus noise"
        return Likeness(share, description, values, discrete=False, derived=tolerance < 0.12)
    ordered = labels[np.argsort(own, kind="stable")]
    strength = _agreement(ordered)
    if strength < STRONG or not _one_range_each(ordered):
        return None
    return Likeness(strength, _explain(strength, sample), values, discrete=False)


def _one_range_each(ordered: Ints) -> bool:
    """A class that takes turns with others along a column is its effect, not its source."""
    places = np.arange(len(ordered), dtype=float)
    return explained(ordered, places).share >= 0.9 * explained(np.sort(ordered), places).share


def _as_class_number(values: Floats, labels: Ints) -> tuple[float, float]:
    """How much of a column the class explains, if its class means are 0, 1, 2, ... in some order;
    and how closely the rows pin those means down."""
    counts = np.bincount(labels)
    common = counts >= 20
    if np.abs(values).max() > 1e9 or common.sum() < 2:
        return 0.0, np.inf
    means = group_means(labels, values)
    allowed = 0.02 + 4 * np.std(values - means[labels]) / np.sqrt(counts[common])
    whole = np.round(means[common])
    numbered = len(np.unique(whole)) == len(whole) and np.ptp(whole) < len(counts) and whole.min() >= 0
    if not numbered or (np.abs(means[common] - whole) >= allowed).any():
        return 0.0, np.inf
    return explained(labels, values).share, float(np.median(allowed))
