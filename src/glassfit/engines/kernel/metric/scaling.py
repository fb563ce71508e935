"""Robust scales for the terms, so that neither outliers nor long tails decide a distance."""

from typing import NamedTuple

import numpy as np

from glassfit.kernels.learned import RobustScaling
from glassfit.runtime.arrays import Floats, Ints

_LINEAR_REACH = 2.0  # median deviations from the median, beyond which distances grow as a logarithm
_DEVIATION = 0.5**0.5  # of a scaled number: two rows then differ by about 1, as two levels do
_SMALLEST = 1e-290


class TermKinds(NamedTuple):
    """The terms after `n_numbers` are indicators. `missing` is as in `RobustScaling`."""

    n_numbers: int
    missing: Ints


def learn_scaling(features: Floats, kinds: TermKinds) -> RobustScaling:
    """A term with two values moves by 1 between them, however rare one is. A constant one is left out."""
    medians, spreads, factors = np.zeros((3, features.shape[1]))
    indicators = dict(kinds.missing.tolist())
    for term, column in enumerate(np.ascontiguousarray(features.T)):
        values = np.sort(column[features[:, indicators[term]] <= 0] if term in indicators else column)
        medians[term] = values[len(values) // 2] if len(values) else 0.0
        deviations = np.abs(values - medians[term])
        # Rows at the median are left out, or a column that is mostly zero would have no spread.
        deviations = deviations[deviations > _SMALLEST]
        spreads[term] = _LINEAR_REACH * np.median(deviations) if len(deviations) else 1.0
        if len(deviations):
            with np.errstate(over="ignore"):
                bent = np.arcsinh(np.nan_to_num((values - medians[term]) / spreads[term]))
            is_graded = term < kinds.n_numbers and np.count_nonzero(np.diff(values)) > 1
            factors[term] = _DEVIATION / bent.std() if is_graded else 1 / np.ptp(bent)
    return RobustScaling(medians, spreads, factors, kinds.missing)
