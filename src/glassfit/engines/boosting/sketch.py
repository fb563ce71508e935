"""A sketch lets one tree serve every class: it is grown on one random mixture of their gradients.

Each leaf then takes its own Newton step for each class (SketchBoost; Iosipoi and Vakhrushev, 2022).
"""

import numpy as np

from glassfit.engines.boosting.ticks import find_peaks
from glassfit.runtime.arrays import Floats
from glassfit.runtime.compile import loop
from glassfit.runtime.hashing import uniforms
from glassfit.runtime.vector import get, put


@loop
def _mix_outputs(pairs: Floats, mixture: Floats, out: Floats) -> None:
    for first in range(0, len(out), 1024):
        block = out[first : first + 1024]
        for at in range(block.size):
            put(block, at, 0.0)
        for output in range(len(pairs)):
            source, share = pairs[output, first:], mixture[output]
            for i in range(len(block)):
                put(block, 2 * i, get(block, 2 * i) + share * get(source, 2 * i))
                put(block, 2 * i + 1, get(block, 2 * i + 1) + share * share * get(source, 2 * i + 1))


def sketch(pairs: Floats, key: int, out: Floats) -> Floats:
    """Write the mixture's gradients and hessians to `out`, which is (1, row, 2); returns their peaks."""
    mixture = np.where(uniforms(key, len(pairs)).argsort() % 2, 1.0, -1.0)
    _mix_outputs(pairs, mixture, out[0])
    peaks = np.empty((1, 2))
    find_peaks(out, 0, out.shape[1], peaks)
    return peaks
