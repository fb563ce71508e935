"""A sketch lets one tree serve every class: it is grown on one random mixture of their gradients.

Each leaf then takes its own Newton step for each class (SketchBoost; Iosipoi and Vakhrushev, 2022).
"""

from glassfit.engines.boosting.tree.sampling import is_drawn
from glassfit.runtime.arrays import Floats
from glassfit.runtime.hashing import mix
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.vector import get, put


@inline
def sketch(pairs: Floats, key: int, start: int, stop: int, out: Floats) -> None:
    """Write the mixture's gradient and hessian for some rows to `out`, which is (row, 2).

    Half of the classes enter it with a plus sign, and the others with a minus.
    """
    block, needed = out[start:stop], len(pairs) // 2
    for at in range(block.size):
        put(block, at, 0.0)
    for output in range(len(pairs)):
        taken = is_drawn(mix(key, -5), output, len(pairs), needed)
        needed -= taken
        source, sign = pairs[output, start:], 1.0 if taken else -1.0
        for i in range(len(block)):
            put(block, 2 * i, get(block, 2 * i) + sign * get(source, 2 * i))
            put(block, 2 * i + 1, get(block, 2 * i + 1) + get(source, 2 * i + 1))
