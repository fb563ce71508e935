"""Rules for parameters, so that a bad one is refused by name before any work starts."""

import math
import numbers
from collections.abc import Callable, Collection, Iterable, Sized
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple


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


def named_in(table: Collection[str]) -> Rule:
    """One of a registry's names, including any that are added later."""
    return one_of(*table)._replace(allows=lambda value: isinstance(value, str) and value in table)


def instance_of(wanted: str, *kinds: type | str) -> Rule:
    """A class given as `module:name` is imported on first use, since the command's help loads these rules."""
    return Rule(wanted, lambda value: any(isinstance(value, _class(kind)) for kind in kinds))


@cache
def _class(kind: type | str) -> Any:
    return resolve_name(kind) if isinstance(kind, str) else kind


def _real(wanted: str, test: Callable[[float], bool]) -> Rule:
    return Rule(wanted, lambda value: _is(numbers.Real, value) and math.isfinite(value) and test(value))


NONE = one_of(None)
AUTO = one_of("auto")
BOOLEAN = instance_of("True or False", bool, "numpy:bool_")
NUMBER = _real("a finite number", lambda value: True)
POSITIVE = _real("a number above 0", lambda value: value > 0)
NON_NEGATIVE = _real("a number of at least 0", lambda value: value >= 0)
SHARE = _real("a number above 0 and at most 1", lambda value: 0 < value <= 1)
PROPER_SHARE = _real("a number between 0 and 1", lambda value: 0 < value < 1)
TWEEDIE_POWER = _real("a number from 1 (Poisson) to 2 (gamma)", lambda value: 1 <= value <= 2)


def _rise(values: Any) -> bool:
    shares = list(values) if isinstance(values, Sized) and isinstance(values, Iterable) else []
    return bool(shares) and all(map(PROPER_SHARE.allows, shares)) and shares == sorted(set(shares))


RISING_SHARES = Rule("a list of rising numbers between 0 and 1", _rise)

_THREADS = Rule("a whole number other than 0", lambda value: _is(numbers.Integral, value) and value != 0)
_GENERATOR = instance_of("a NumPy generator", "numpy.random:RandomState", "numpy.random:Generator")

COMMON_RULES = {
    "n_jobs": _THREADS | NONE,
    "random_state": whole(0) | _GENERATOR | NONE,
    "categorical_features": instance_of("a list of names or positions, or a mask", Iterable) | NONE,
    "text_features": instance_of("'auto', a list of names or positions, or a mask", Iterable) | NONE,
    "class_weight": instance_of("a dict by class", dict) | one_of("balanced", None),
    "standardize": BOOLEAN,
}
