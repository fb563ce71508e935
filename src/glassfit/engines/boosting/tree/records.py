"""The records that the grower's loops share. Gradient sums in them are in ticks: see `ticks.py`."""

from typing import Any

import numpy as np

Record = Any


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    """Whole cache lines, so that threads writing neighbouring records do not contend."""
    names = [*integers.split(), *floats.split()]
    formats = ["i8"] * len(integers.split()) + ["f8"] * len(floats.split())
    return np.dtype({"names": names, "formats": formats, "itemsize": -(-len(names) // 8) * 64})


# A feature's `offset` in a histogram, its `direction` (a constraint of -1, 0 or 1) and a search's `cost`.
# It is tallied from a `column` of a `group`. In a bundle, its bins begin at `first_code` and it has a
# `usual_bin`, which is otherwise -1.
FEATURE = _record("offset n_bins is_category direction cost group column first_code usual_bin")

# What holds for a whole tree; `rules.py` fills it in and explains it.
RULES = _record(
    "max_leaves max_depth min_count min_category_count constrained n_in_tree n_per_split n_thresholds "
    "packed hessian_bits count_bits sample_limit key sample_key output random_thresholds",
    "rate leaf_l2 leaf_min_hessian split_noise gradient_ticks hessian_ticks leaf_ticks weight_scale "
    "count_scale count_cap gradient_scale hessian_scale l2 min_hessian gain_unit",
)

# A leaf's `mass` is its hessian and count in one integer. Its `key` depends only on the path from the
# root. `lower` and `upper` bound its value under monotonic constraints. In a large tree, it owns
# `start` to `stop` of the ordered rows. `slot` holds its histogram, which may be `narrow`. The rest
# follows from these, and is set by `cuts.prepare`.
LEAF = _record(
    "gradient mass key depth slot narrow start stop gradient_shift count_bits hessian_mask",
    "lower upper hessian mean smallest_product own_score gain_offset",
)

# One tree that a grower is asked for, and then how it turned out. The losses are totals.
ORDER = _record("output key sample_key n_splits n_sets depth n_sampled", "train_loss held_loss")

# The best split found for a leaf. Numbers go left up to bin `cut`; categories, up to that rank.
CANDIDATE = _record("feature cut missing_left", "gain")
