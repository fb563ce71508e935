"""A link turns a raw score into a prediction. It is all that a fitted model needs of its loss."""

from collections.abc import Callable

import numpy as np

from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.elementary import exp
from glassfit.runtime.jit.vector import put


def sigmoid(raw: Floats) -> Floats:
    probability: Floats = 1 / (1 + np.exp(-np.maximum(raw, -700.0)))
    return probability


def softmax(raw: Floats) -> Floats:
    scores: Floats = np.exp(raw - raw.max(axis=-1, keepdims=True))
    scores /= scores.sum(axis=-1, keepdims=True)
    return scores


@loop
def _both_sides(raw: Floats, out: Floats) -> None:
    for i in range(len(raw)):
        odds = exp(-abs(raw[i]))
        likelier, rarer = 1 / (1 + odds), odds / (1 + odds)
        put(out, 2 * i, rarer if raw[i] > 0 else likelier)
        put(out, 2 * i + 1, likelier if raw[i] > 0 else rarer)


def class_probabilities(raw: Floats) -> Floats:
    """A column a class, from the second class's log odds (one score a row) or from class scores."""
    if raw.ndim == 2:
        return softmax(raw)
    probabilities = np.empty((len(raw), 2))
    _both_sides(raw, probabilities)
    return probabilities


INVERSE_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda raw: raw,
    "log": np.exp,
    "logit": sigmoid,
    "softmax": softmax,
    "sort": lambda raw: np.sort(raw, axis=-1),  # quantiles in order never cross, and lose no more than before
}

# From a predicted number back to its raw score.
LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda predicted: predicted,
    "log": np.log,
    "sort": lambda predicted: predicted,
}
