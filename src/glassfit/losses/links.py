"""A link turns a raw score into a prediction. It is all that a fitted model needs of its loss."""

from collections.abc import Callable

import numpy as np

from glassfit.runtime.arrays import Floats


def sigmoid(raw: Floats) -> Floats:
    probability: Floats = 1 / (1 + np.exp(-np.maximum(raw, -700.0)))
    return probability


def softmax(raw: Floats) -> Floats:
    scores: Floats = np.exp(raw - raw.max(axis=-1, keepdims=True))
    scores /= scores.sum(axis=-1, keepdims=True)
    return scores


def class_probabilities(raw: Floats) -> Floats:
    """A column a class, from the second class's log odds (one score a row) or from class scores."""
    return softmax(raw) if raw.ndim == 2 else sigmoid(raw[:, None] * _BOTH_SIDES)


_BOTH_SIDES = np.array([-1.0, 1.0])

INVERSE_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda raw: raw,
    "log": np.exp,
    "logit": sigmoid,
    "softmax": softmax,
}
