"""The records that the grower's loops share. Gradient sums in them are in ticks: see `ticks.py`."""

from typing import Any

import numpy as np

Record = Any


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    """Whole cache lines, so that threads writing neighbouring records do not contend."""
    names = [*integers.split(), *floats.split()]
    formats = ["i8"] * len(integers.split()) + ["f8"] * len(floats.split())
    return np.dtype({"names": names, "formats": formats, "itemsize": -(-len(names) // 8) * 64})


# A feature's place in a histogram. `direction` is its monotonic constraint: -1, 0 or 1.
FEATURE = _record("offset n_bins is_category direction")

# What holds for a whole tree.
RULES = _record(
    "max_leaves max_depth min_count min_category_count constrained n_per_split random_thresholds key "
    "output packed hessian_bits count_bits",
    "l2 min_hessian split_noise gradient_scale hessian_scale weight_scale count_scale count_cap",
)

# A leaf owns entries `start` to `stop` on one `side` of the entry buffer, and a histogram `slot`.
# `mass` is its hessian and count in one integer. `key` depends only on the path from the root.
# `lower` and `upper` bound its value under monotonic constraints.
LEAF = _record("start stop side slot depth key gradient mass", "lower upper")

# The best split found for a leaf. Numbers go left up to bin `cut`; categories, up to that rank.
CANDIDATE = _record("feature cut missing_left", "gain")
