"""A bound is never below the gain that a search finds, and is close enough above it to save that search."""

import numpy as np
import pytest

from glassfit.engines.boosting.features.layout import describe_features
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.histogram import histogram_size
from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, plan_precision
from glassfit.engines.boosting.tree.search import splitting
from glassfit.engines.boosting.tree.search.bounds import NO_SPLIT
from glassfit.engines.boosting.tree.search.categories import SCRATCH_BINS
from glassfit.runtime.arrays import aligned
from glassfit.runtime.jit.compile import loop


@loop
def bound_and_gain(histogram, features, leaf, rules, scratch, best):
    splitting.prepare(leaf[0], rules[0])
    splitting._search_feature(histogram, features, 0, leaf[0], rules[0], scratch, best[0])
    return splitting._bound(histogram, features, 0, leaf[0], rules[0], scratch), best[0].gain


def random_leaf(rng, n_table, is_category, n_thresholds):
    """Some rows of a table, whose derivatives may be tiny beside the largest, and far from centred."""
    n, n_bins = int(rng.integers(2, min(n_table, 6000))), int(rng.choice([3, 9, 40, 256]))
    precision = plan_precision(n_table, n_table, "none", rng.random() < 0.3, BoostingSettings())
    rules, leaf = aligned((1,), records.RULES), aligned((1,), records.LEAF)
    for name, value in precision.items():
        rules[name] = value
    rules["min_count"] = rules["min_category_side"] = rng.choice([1, 20, 400])
    rules["l2"] = rng.choice([0, 1e-2, 1e3]) * precision["hessian_levels"]
    rules["min_hessian"] = max(0.5, 1e-3 * precision["hessian_levels"])
    rules["random_thresholds"] = n_thresholds

    codes = np.where(rng.random(n) < rng.choice([0, 0.97]), 1, rng.integers(rng.integers(2), n_bins, n))
    size, centre = 10 ** rng.uniform(-4, 0), rng.choice([0, 0.999])
    gradient = size * (centre + (1 - centre) * rng.uniform(-1, 1, n))
    gradient = np.rint(gradient * precision["gradient_levels"]).astype(np.int64)
    hessian = np.ceil(rng.uniform(0, size, n) * precision["hessian_levels"]).astype(np.int64)
    planes = [gradient, hessian << precision["count_bits"] | 1]
    leaf["gradient"], leaf["hessian_sum"], leaf["key"] = *np.sum(planes, axis=1), rng.integers(2**40)
    if precision["packed"] and n < 2**PACKED_COUNT_BITS:
        shift = 2 * PACKED_COUNT_BITS + precision["hessian_bits"]
        leaf["narrow"], planes = 1, [gradient << shift | hessian << PACKED_COUNT_BITS | 1]
    leaf["lower"], leaf["upper"] = -np.inf, np.inf

    features = describe_features(np.array([n_bins]), np.array([is_category]), np.zeros(1, np.int64))
    histogram = rng.integers(-(2**62), 2**62, (2, histogram_size(features)))  # as after the last bin
    for own, plane in zip(histogram, planes, strict=False):
        own[: features["n_bins"][0]] = [plane[codes <= code].sum() for code in range(features["n_bins"][0])]
    return histogram, features, leaf, rules


@pytest.mark.parametrize("n_table", [300, 8000, 1_000_000])
@pytest.mark.parametrize(("is_category", "n_thresholds"), [(False, 0), (False, 2), (True, 0)])
def test_no_gain_is_above_its_bound(n_table, is_category, n_thresholds):
    rng, n = np.random.default_rng(0), SCRATCH_BINS
    scratch = aligned((2, n), np.int64), aligned((2, n + 32), np.int32), aligned((n,), np.float64)
    leaves = (random_leaf(rng, n_table, is_category, n_thresholds) for _ in range(300))
    bounds, gains = np.transpose(
        [bound_and_gain(*leaf, scratch, aligned((1,), records.CANDIDATE)) for leaf in leaves]
    )
    found = gains > 0
    assert found.sum() > 30
    assert (bounds == NO_SPLIT).sum() > 10
    assert (bounds[found] >= gains[found]).all()
    assert is_category or np.median(bounds[found] / gains[found]) < 1.05
