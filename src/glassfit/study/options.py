"""What the user asked of a study, checked before any work starts."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from glassfit.estimators import parameters as rules
from glassfit.runtime.errors import InputError, suggestion
from glassfit.tables.options import ReadOptions

FAMILIES = ("linear", "boosting", "kernel")  # from the simplest

_MILLISECONDS = {"": 1.0, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}
_SECONDS = {"": 1.0, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_BYTES = {"": 1.0, "b": 1.0} | {
    letter + ending: float(base**power)
    for power, letter in enumerate("kmg", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_NAME = rules.instance_of("a name", str)
_RULES = {
    "target": _NAME,
    "model": rules.one_of("auto", *FAMILIES),
    "task": rules.one_of("regression", "classification", "binary", "multiclass", None),
    **dict.fromkeys(("metric", "weight", "time", "group"), _NAME | rules.NONE),
    "log_target": rules.BOOLEAN,
    "seed": rules.whole(0, 2**32 - 1),
    "folds": rules.whole(1, 100) | rules.NONE,
    "coverage": rules.PROPER_SHARE,
    "review_cost": rules.NON_NEGATIVE | rules.NONE,
    "set": rules.instance_of("a dict of settings by name", Mapping),
    "n_jobs": rules.COMMON_RULES["n_jobs"],
}


@dataclass
class Options:
    """The keywords of `fit`, which describes them. Quantities become seconds, milliseconds and bytes."""

    target: str
    model: str = "auto"
    task: str | None = None
    positive: Any = None
    drop: Any = ()
    use: Any = ()
    weight: str | None = None
    metric: str | None = None
    time: str | None = None
    group: str | None = None
    slice: Any = ()
    log_target: bool = False
    seed: int = 0
    folds: int | None = None
    time_limit: Any = None
    max_latency: Any = None
    max_size: Any = None
    cost: Any = None
    review_cost: float | None = None
    coverage: float = 0.9
    set: Mapping[str, Any] = field(default_factory=dict)
    n_jobs: int | None = -1

    def __post_init__(self) -> None:
        for name, rule in _RULES.items():
            if not rule.allows(value := getattr(self, name)):
                raise InputError(f"{_flag(name)} must be {rule.wanted}, not {value!r}.")
        self.drop = column_names(self.drop)
        self.use = column_names(self.use)
        self.slice = column_names(self.slice)
        self.seed, self.coverage = int(self.seed), float(self.coverage)
        self.review_cost = None if self.review_cost is None else float(self.review_cost)
        self.time_limit = _quantity("time_limit", self.time_limit, _SECONDS, "seconds, or like 5m")
        self.max_latency = _quantity("max_latency", self.max_latency, _MILLISECONDS, "like 2ms or 500us")
        self.max_size = _quantity("max_size", self.max_size, _BYTES, "bytes, or like 500kB or 2MB")

    @classmethod
    def of_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """From a function's arguments, of which some are options."""
        given = {entry.name: keywords[entry.name] for entry in fields(cls) if entry.name in keywords}
        given["set"] = given.get("set") or {}
        return cls(**given)

    def as_plain(self) -> dict[str, Any]:
        """For the record, in types that any file can hold."""
        return {entry.name: _plain(getattr(self, entry.name)) for entry in fields(self)}


def reading_options(keywords: dict[str, Any], function: str, own: list[str]) -> ReadOptions:
    """The keywords that `function` did not know must be those of `read_table`."""
    known = [entry.name for entry in fields(ReadOptions)]
    for name in keywords:
        if name not in known:
            raise InputError(f"{function} has no keyword {name!r}. {suggestion(name, own + known)}")
    return ReadOptions(**keywords)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def column_names(given: Any) -> list[str]:
    if given is None:
        return []
    is_several = hasattr(given, "__iter__") and not isinstance(given, str)
    return [str(name) for name in given] if is_several else [str(given)]


def _quantity(name: str, given: Any, units: dict[str, float], wanted: str) -> float | None:
    if given is None:
        return None
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*(\D*?)\s*", str(given).lower())
    if not match or match[2] not in units or not 0 < float(match[1]) < 1e200:
        raise InputError(f"{_flag(name)} must be above 0 ({wanted}), not {given!r}.")
    return float(match[1]) * units[match[2]]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)
