"""The records that the grower's loops share. Gradient sums in them are in ticks: see `ticks.py`."""

from typing import Any

import numpy as np

Record = Any


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    """Whole cache lines, so that threads writing neighbouring records do not contend."""
    names = [*integers.split(), *floats.split()]
    formats = ["i8"] * len(integers.split()) + ["f8"] * len(floats.split())
    return np.dtype({"names": names, "formats": formats, "itemsize": -(-len(names) // 8) * 64})


# A feature's `offset` in a histogram and its `direction`, a monotonic constraint of -1, 0 or 1.
# It is tallied from `tally_at`, in that `group`; `usual_bin` is -1 unless it is in a bundle.
FEATURE = _record("offset n_bins is_category direction group tally_at usual_bin")

# What holds for a whole tree.
RULES = _record(
    "max_leaves max_depth min_count min_category_count constrained n_per_split random_thresholds key "
    "output packed hessian_bits count_bits",
    "l2 min_hessian split_noise gradient_scale hessian_scale weight_scale count_scale count_cap",
)

# A leaf's `mass` is its hessian and count in one integer, and `slot` holds its histogram. Its `key`
# depends only on the path from the root. `lower` and `upper` bound its value under monotonic
# constraints. In a large tree, it owns `start` to `stop` of the ordered rows.
LEAF = _record("gradient mass key depth slot start stop", "lower upper")

# The best split found for a leaf. Numbers go left up to bin `cut`; categories, up to that rank.
CANDIDATE = _record("feature cut missing_left", "gain")
