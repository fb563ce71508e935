import numpy as np

from glassfit.engines.kernel.ridge.held_out import merge_copies
from glassfit.engines.kernel.rows import Batch


def test_only_exact_copies_of_scored_rows_hand_over_their_weight():
    # The last two are scored. Row 0 copies row 5, row 1 has another target, and rows 2 and 3 copy each other.
    features, targets = np.array([[7.0, 7, 2, 2, 9, 7]]).T, np.array([[1.0, 0, 1, 1, 1, 1]]).T
    merged = merge_copies(Batch(features, targets, np.arange(1.0, 7), np.arange(6), np.zeros(6, bool)), 2)
    assert merged.row_numbers.tolist() == [1, 2, 3, 4, 5]
    assert merged.weight.tolist() == [2, 3, 4, 5, 7]
