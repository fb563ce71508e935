"""The structured dtypes that the grower's loops share. `quantisation.py` explains their integer sums."""

from typing import Any

import numpy as np

Record = Any


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    """Whole cache lines, so that threads writing neighbouring records do not contend."""
    names = [*integers.split(), *floats.split()]
    formats = ["i8"] * len(integers.split()) + ["f8"] * len(floats.split())
    return np.dtype({"names": names, "formats": formats, "itemsize": -(-len(names) // 8) * 64})


# A feature's `offset` in a histogram, its monotonic `direction` (-1, 0 or 1) and the `cost` of searching it.
# Its codes are in one `column` of a feature `group`; one that it shares with others has `n_codes` in all.
# In a bundle, its bins begin at `first_code` and it has a `most_freq_bin`, which is otherwise -1. In a joint
# column, its bins from `first_code` are a digit with that `radix` and `place_value`. In a row list, `column`
# numbers it among all the listed features, and `most_freq_bin` is the bin of zero. The first eight fields
# are one cache line, and all that a row list reads.
FEATURE = _record(
    "offset n_bins is_category direction group column first_code most_freq_bin cost n_codes radix place_value"
)

# The parameters of one tree; `rules.py` fills them in and explains them.
RULES = _record(
    "max_leaves max_depth min_count min_category_count constrained n_in_tree n_per_split n_thresholds "
    "packed hessian_bits count_bits sample_limit key sample_key output random_thresholds "
    "min_parent_count min_category_side min_category_step lightgbm_rules estimates_rows gradient_bits",
    "rate leaf_l2 leaf_min_hessian split_noise gradient_levels hessian_levels leaf_levels weight_scale "
    "count_scale count_cap gradient_scale hessian_scale l2 min_hessian gain_unit power "
    "spread_share leaf_l1 l1 min_split_gain min_gain min_child_weight leaf_category_l2 category_l2 "
    "quantile count_floor min_estimated_rows hessian_unit penalty_factor",
)

# A leaf's `hessian_sum` has its row count in the low bits. Its random `key` depends only on the path from
# the root. `lower` and `upper` bound its value under monotonic constraints. In a large tree, it owns
# `start` to `stop` of the ordered rows. `slot` holds its histogram, which may be `narrow`. The rest
# follows from these, and is set by `splitting.prepare`.
LEAF = _record(
    "gradient hessian_sum key depth slot narrow start stop gradient_shift count_bits hessian_mask "
    "gradient_drop hessian_drop",
    "lower upper hessian mean smallest_product own_score gain_offset rows_per_hessian "
    "low_l2 low_product low_mean root_scale root_error",
)

# The grower's progress. The first eight fields, which every task reads, fill one cache line: the current
# `job`, its rows a task (`span`), the two newest leaves, and whether their histogram is built `by_rows`.
# `request` numbers the tree. The last six are fixed for the fit.
STATE = _record(
    "job span smaller larger by_rows n_splits request idle_spins first_block sketch_key sketches_ahead "
    "n_sets n_open n_free n_slots min_by_rows finishes loss_pass block n_trees n_shares"
)

# One tree that a grower is asked for, and then how it turned out. A stage's first has its total losses.
TREE_REQUEST = _record("output key sample_key n_splits n_sets depth n_sampled", "train_loss valid_loss")

# The best split found for a leaf. Numbers go left up to bin `cut`; sorted categories, up to that rank.
CANDIDATE = _record("feature cut missing_left", "gain")
