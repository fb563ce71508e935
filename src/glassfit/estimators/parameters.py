"""Rules for parameters, so that a bad one is refused by name before any work starts."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    """`wanted` completes the sentence "x must be ...". Rules combine with `|`."""

    wanted: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wanted} or {other.wanted}", lambda value: self.allows(value) or other.allows(value)
        )


def _is(kind: type, value: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def whole(low: int, high: float = math.inf) -> Rule:
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(f"a whole number {span}", lambda value: _is(numbers.Integral, value) and low <= value <= high)


def one_of(*options: str | None) -> Rule:
    return Rule(
        " or ".join(map(repr, options)),
        lambda value: (value is None or isinstance(value, str)) and value in options,
    )


def instance_of(wanted: str, *kinds: type) -> Rule:
    return Rule(wanted, lambda value: isinstance(value, kinds))


def _real(wanted: str, test: Callable[[float], bool]) -> Rule:
    return Rule(wanted, lambda value: _is(numbers.Real, value) and math.isfinite(value) and test(value))


NONE = one_of(None)
AUTO = one_of("auto")
BOOLEAN = instance_of("True or False", bool, np.bool_)
NUMBER = _real("a finite number", lambda value: True)
POSITIVE = _real("a number above 0", lambda value: value > 0)
NON_NEGATIVE = _real("a number of at least 0", lambda value: value >= 0)
SHARE = _real("a number above 0 and at most 1", lambda value: 0 < value <= 1)
PROPER_SHARE = _real("a number between 0 and 1", lambda value: 0 < value < 1)

_THREADS = Rule("a whole number other than 0", lambda value: _is(numbers.Integral, value) and value != 0)
_GENERATOR = instance_of("a NumPy generator", np.random.RandomState, np.random.Generator)

COMMON_RULES = {
    "n_jobs": _THREADS | NONE,
    "random_state": whole(0) | _GENERATOR | NONE,
    "categorical_features": Rule("a list of names or positions, or a mask", np.iterable) | NONE,
    "class_weight": instance_of("a dict by class", dict) | one_of("balanced", None),
    "standardize": BOOLEAN,
}
