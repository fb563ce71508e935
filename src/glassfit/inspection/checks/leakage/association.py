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
_FEW_FLIPS = 0.84  # a copy of two classes with 4% of its labels flipped
_EXACT = 0.98
_LEAST_ROWS = 8
_ENOUGH_FILLED = 50


class Association(NamedTuple):
    """`strength` is the share of the target's variation explained, and `derived` marks a column
    that is a function of the target. `doubt` ends a sentence with an innocent explanation.
    `like_labels` marks a column with a level for each class, and few rows at the wrong one."""

    strength: float
    description: str
    values: Floats
    discrete: bool
    derived: bool = False
    doubt: str = ""
    like_labels: bool = False
    pattern: str = ""


def _of_levels(strength: float, description: str, codes: Ints, derived: bool = False) -> Association:
    return Association(strength, description, codes.astype(np.float64), discrete=True, derived=derived)


def likeness(sample: Case, column: Column, values: Floats) -> Association | None:
    """`None` for a column that is nothing out of the ordinary. Gaps count as one more level."""
    codes = levels(values)
    if codes.max() == 0:
        return None
    few = codes.max() < min(_FEW_LEVELS, max(10, len(codes) // 4))
    as_numbers = column.kind != "category" and bool(np.isfinite(values).all())
    if sample.task.is_classification:
        return _like_classes(sample, column, values if as_numbers else None, codes, few)
    found = [
        _like_levels(sample, codes, few) if few or column.kind == "category" else None,
        _like_numbers(sample, values) if as_numbers and codes.max() >= 10 else None,
    ]
    return max(filter(None, found), key=lambda seen: (seen.derived, seen.strength), default=None)


def likeness_where(
    sample: Case, column: Column, values: Floats, kept: Flags, where: str
) -> Association | None:
    """The same in the `kept` rows alone, so that gaps cannot hide a copy. `where` describes those rows."""
    if kept.sum() < np.clip(0.2 * len(kept), 20, _ENOUGH_FILLED) or np.ptp(sample.target[kept]) == 0:
        return None
    if (seen := likeness(sample.targets_of(kept), column, values[kept])) is None:
        return None
    padded = np.full(len(kept), np.nan)
    padded[kept] = seen.values
    description = seen.description if kept.mean() > 0.95 else f"{seen.description} {where}"
    return seen._replace(description=description, values=padded)


def likeness_of_flag(sample: Case, flag: Flags, state: str) -> Association | None:
    """The same for whether a column is in some `state`, such as missing."""
    if min(flag.sum(), (~flag).sum()) < _LEAST_ROWS:
        return None
    codes, name = flag.astype(np.int64), repr(sample.target_name)
    is_gap = state == "missing"
    state = state if is_gap else repr(state)
    if sample.task.is_regression:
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
            shown = sample.task.classes[int(np.unique(sample.target)[label])]
            return _of_levels(strength, f"is {word} only where {name} is {shown}", codes, derived=True)
    if strength >= _NOTABLE_LABELS:
        return _of_levels(strength, f"has gaps that {_explain(strength, sample, 'explain')}", codes)
    return None


def _explain(strength: float, sample: Case, verb: str = "alone explains") -> str:
    return f"{verb} {strength:.1%} of the variation in {sample.target_name!r}"


def _like_numbers(sample: Case, values: Floats) -> Association | None:
    """Only a monotone relation counts: where the target turns back on itself, it is the effect."""
    target = sample.target
    if (share := _share_equal(values, target)) >= STRONG:
        description = f"equals {sample.target_name!r} in {share:.1%} of the rows"
        return Association(share, description, values, discrete=False, derived=True)
    # One huge row that the two share would make any column look like a copy.
    ordinary = np.argsort(np.abs(target - np.median(target)))[: -2 - len(target) // 1000]
    by_rank = correlation(ranks(values), ranks(target))
    strength = max(by_rank**2, correlation(values[ordinary], target[ordinary]) ** 2)
    if strength < _NOTABLE:
        return None
    return Association(strength, _explain(strength, sample), values, discrete=False)


def _share_equal(values: Floats, target: Floats) -> float:
    """Leaves out the target's commonest value, which two columns of mostly zeros share by chance."""
    codes = levels(target)
    others = codes != np.bincount(codes).argmax()
    return float(are_equal(values[others], target[others]).mean()) if others.sum() >= 20 else 0.0


def are_equal(first: Floats, second: Floats) -> Flags:
    """To single precision, in which the inputs may be held."""
    return np.isclose(first, second, rtol=2e-7, atol=0)


def _like_levels(sample: Case, codes: Ints, few: bool) -> Association | None:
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


def _like_names(sample: Case, codes: Ints) -> Association | None:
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


def _like_classes(
    sample: Case, column: Column, values: Floats | None, codes: Ints, few: bool
) -> Association | None:
    labels = levels(sample.target)
    if few and _follows_classes(codes, labels):
        description = f"is {sample.target_name!r} under other names"
        return _of_levels(_predictability(labels, codes), description, codes, derived=True)
    if codes.max() <= labels.max() + 1:  # a level for each class, and perhaps gaps
        strength = _predictability(labels, codes)
        seen = _of_levels(strength, _explain(strength, sample), codes, derived=strength >= _RELABELLED)
        return seen._replace(like_labels=strength >= _FEW_FLIPS) if strength >= _NOTABLE_LABELS else None
    if column.kind == "category":
        strength = _predictability(labels, codes)
        return _of_levels(strength, _explain(strength, sample), codes) if strength >= STRONG else None
    if values is None:
        return None
    share, tolerance = _as_class_number(values, labels)
    if share >= _NOTABLE_LABELS:
        description = f"is the class number of {sample.target_name!r} plus noise"
        return Association(share, description, values, discrete=False, derived=tolerance < 0.12)
    ordered = labels[np.argsort(values, kind="stable")]
    strength = _agreement(ordered)
    if strength < STRONG or not _one_range_each(ordered):
        return None
    return Association(strength, _explain(strength, sample), values, discrete=False)


def _one_range_each(ordered: Ints) -> bool:
    """A class that takes turns with others along a column is its effect, not its source."""
    places = np.arange(len(ordered), dtype=float)
    return explained(ordered, places).share >= 0.9 * explained(np.sort(ordered), places).share


def _as_class_number(values: Floats, labels: Ints) -> tuple[float, float]:
    """How much of a column the class explains, if its class means are 0, 1, 2, ... in some order;
    and how closely the rows pin those means down."""
    counts = np.bincount(labels)
    common = counts >= 20
    if np.abs(values).max() > 1e9 or common.sum() < 2 or counts[common].sum() < 0.5 * len(labels):
        return 0.0, np.inf
    means = group_means(labels, values)
    allowed = 0.02 + 4 * np.std(values - means[labels]) / np.sqrt(counts[common])
    whole = np.round(means[common])
    numbered = len(np.unique(whole)) == len(whole) and np.ptp(whole) < len(counts) and whole.min() >= 0
    # Every mean is within a half of some whole number.
    if not numbered or np.median(allowed) >= 0.5 or (np.abs(means[common] - whole) >= allowed).any():
        return 0.0, np.inf
    return explained(labels, values).share, float(np.median(allowed))
