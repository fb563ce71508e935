"""Measures of how closely one column follows another. The rows must be in random order."""

import numpy as np

from glassfit.inspection.checks.grouping import correlation, explained, group_means, levels, ranks
from glassfit.runtime.arrays import Flags, Floats, Ints

_FEWEST_OUTSIDE = 8  # rows outside the commonest level, without which an agreement may be luck
_FEWEST_TO_CUT = 50  # fewer rows are often parted cleanly by any strong predictor
_VALLEY = 2.2  # times as sparse as the values on either side


def are_equal(first: Floats, second: Floats) -> Flags:
    """To single precision, in which the inputs may be held."""
    return np.isclose(first, second, rtol=2e-7, atol=0)


def varies(codes: Ints) -> bool:
    return bool(len(codes) - np.bincount(codes, minlength=1).max() >= _FEWEST_OUTSIDE)


def monotone_r2(values: Floats, target: Floats) -> float:
    """Spearman's or Pearson's, the latter without the extremes: one huge row in common proves nothing."""
    n_ordinary = len(target) - 2 - len(target) // 1000
    ordinary = np.argpartition(np.abs(target - np.median(target)), n_ordinary)[:n_ordinary]
    by_rank = correlation(ranks(values), ranks(target))
    return max(by_rank**2, correlation(values[ordinary], target[ordinary]) ** 2)


def predictability(groups: Ints, codes: Ints, *, ordered: bool = False) -> float:
    """Goodman and Kruskal's tau, or for `ordered` codes the correlation ratio of their ranks.

    Both rest on pairs of rows in one group, so that small groups add no bias.
    """
    paired = np.bincount(groups)[groups] > 1
    if (paired.mean() < 0.5 and groups.max() != codes.max()) or not varies(codes[paired]):
        return 0.0
    groups, codes = groups[paired], codes[paired]
    if ordered:
        return explained(groups, ranks(codes)).share
    cells, counts = levels(groups * len(paired) + codes), np.bincount(codes)
    alike = np.mean((np.bincount(cells)[cells] - 1) / (np.bincount(groups)[groups] - 1))
    by_chance = (counts @ (counts - 1)) / (len(codes) * (len(codes) - 1))
    return max(0.0, float((alike - by_chance) / (1 - by_chance)))


def range_kappa(groups: Ints, codes: Ints) -> float:
    """Cohen's kappa between the groups and the ranges of `codes` that have the same sizes and order."""
    shares = np.bincount(groups) / len(groups)
    if not varies(groups) or len(shares) > len(groups) // 4:
        return 0.0
    ordered = groups[np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")]  # by radix
    place = np.argsort(np.argsort(group_means(ordered, np.arange(len(groups), dtype=float))))[ordered]
    return float(1 - np.mean(place != np.sort(place)) / (1 - shares @ shares))


def is_cut(groups: Ints, values: Floats) -> bool:
    """Whether the ranges end where the values are dense, as when someone has drawn a line.

    Species, or a cause with a large effect, part the values too, but leave valleys between them. And a
    flag that only forces one value on a few rows is a switch, as a closed shop sells nothing.
    """
    rarer = groups == np.bincount(groups).argmin()
    if len(values) < _FEWEST_TO_CUT or (
        groups.max() == 1 and rarer.mean() < 0.25 and not np.ptp(values[rarer])
    ):
        return False
    distinct, place = np.unique(values, return_inverse=True)
    ends = np.minimum(np.sort(place)[np.flatnonzero(np.diff(groups[np.argsort(place)]))], len(distinct) - 2)
    near = max(2, len(distinct) // (25 * (groups.max() + 1)))

    def spacing(start: int, stop: int) -> Floats:
        low, high = np.clip([ends + start, ends + stop], 0, len(distinct) - 1)
        return np.asarray((distinct[high] - distinct[low]) / np.maximum(high - low, 1))

    sparser_side = np.maximum(spacing(-10 * near, 0), spacing(1, 10 * near + 1))
    return len(distinct) == 2 or bool(np.mean(spacing(-near, near + 1) < _VALLEY * sparser_side) >= 0.5)
