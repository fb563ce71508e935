"""The options of a study, each declared once: `fit`, `compare` and their commands all read them here.

The command's help imports this file, so it must import nothing heavy.
"""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import partial
from typing import Any, TypeVar

from glassfit.estimators import parameters as rules
from glassfit.estimators.families import BLEND, FAMILIES
from glassfit.runtime.errors import InputError, suggestion
from glassfit.runtime.keywords import keyword
from glassfit.tables.options import ReadOptions

Function = TypeVar("Function", bound=Callable[..., Any])

_MILLISECONDS = {"": 1.0, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}
_SECONDS = {"": 1.0, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_BYTES = {"": 1.0, "b": 1.0} | {
    letter + ending: float(base**power)
    for power, letter in enumerate("kmg", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_LOSS_SPELLINGS = dict.fromkeys(("squared", "mse", "l2"), "squared_error") | {"pinball": "quantile"}
_LOSS_SPELLINGS |= dict.fromkeys(("absolute", "mae", "l1"), "absolute_error")
_NAME = rules.instance_of("a name", str) | rules.NONE
_TASKS = rules.one_of("regression", "classification", "binary", "multiclass", None)


def _option(default: Any, metavar: str, text: str, rule: rules.Rule | None = None, **more: Any) -> Any:
    """`metavar` and `text` are for the command's help.

    In `more`: `kind`, the type that the command parses if it is not text; `convert`, which brings a value
    that has passed `rule` into the form that the study uses; and `fit_only`, if `compare` has no use for it.
    """
    return field(default=default, metadata={"metavar": metavar, "help": text, "rule": rule, **more})


def _columns(text: str) -> Any:
    return _option((), "COLUMNS", text, kind=list[str], convert=lambda given, _: column_names(given))


def _limit(metavar: str, text: str, units: dict[str, float], wanted: str) -> Any:
    return _option(None, metavar, text, convert=partial(_quantity, units, wanted), fit_only=True)


def _quantity(units: dict[str, float], wanted: str, given: Any, name: str) -> float | None:
    if given is None:
        return None
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*(\D*?)\s*", str(given).lower())
    if not match or match[2] not in units or not 0 < float(match[1]) < 1e200:
        raise InputError(f"{keyword(name)} must be above 0 ({wanted}), not {given!r}.")
    return float(match[1]) * units[match[2]]


def _loss_name(given: str) -> str:
    name = given.casefold().replace("-", "_")
    return _LOSS_SPELLINGS.get(name, name)


def _quantiles(given: Any, name: str) -> list[float] | None:
    if given is None:
        return None
    parts = given.strip("[]()").split(",") if isinstance(given, str) else plain_value(given)
    try:
        levels = sorted({float(part) for part in (parts if isinstance(parts, list) else [parts])})
    except (TypeError, ValueError):
        levels = []
    if not rules.RISING_SHARES.allows(levels):
        raise InputError(f"{keyword(name)} must be numbers between 0 and 1, like 0.1,0.5,0.9, not {given!r}.")
    return levels


@dataclass
class Options:
    """What the user asked of a study, checked before any work starts.

    Limits become seconds, milliseconds and bytes. The lines below also document `fit` and `compare`.

    Args:
        model: `auto` compares `linear`, `boosting`, `kernel` and their `blend`; or one of those.
        task: `regression` or `classification`; inferred if not given.
        positive: The class that counts as positive, of two.
        drop: Columns to leave out.
        use: Columns that are known at the moment of prediction, although they look like identifiers or leaks.
        weight: A column of row weights.
        metric: What decides: `rmse`, `mae`, `mse`, `r2`, `deviance` or `pinball`; `log_loss`, `auc`,
            `brier`, `average_precision`, or of the decisions `accuracy`, `balanced_accuracy` or `f1`. By
            default it follows the loss.
        time: A column of dates or numbers. Models are then judged on later rows than they learn from.
        group: A column whose groups never straddle a split. It is not an input.
        slice: Columns within whose values the score is also reported.
        log_target: Fit the target's logarithm. Scores and predictions stay in its own units.
        seed: Decides the splits and every model's chance.
        folds: The number of folds; 5, 3 or a single split, by the table's size, if not given.
        time_limit: Seconds, or text such as `5m`, that the study may take. Fits then keep what they have.
        max_latency: Rule out a model that takes longer for one row: milliseconds, or like `500us`.
        max_size: Rule out a model that is larger when saved: bytes, or like `2MB`.
        cost: The costs of mistakes, as `{"fn": 5, "fp": 1}` or a matrix with a row for each true class.
        review_cost: The cost of passing a row to a person. Rows for which that is cheaper are flagged.
        coverage: The share of rows that prediction intervals should cover.
        set: Estimator settings, such as `{"learning_rate": 0.05}` or `{"linear.alpha": 1.0}`.
        n_jobs: Threads; -1 is every core.
        refit: Score the test set once, then refit the chosen model on all rows.
        loss: What every model of a number minimises and is judged by: `squared`, `absolute`, `huber`,
            `poisson`, `gamma` or `tweedie`. A family that cannot minimise it sits out.
        power: The power of the Tweedie loss, from 1 (Poisson) to 2 (gamma); 1.5 if not given.
        exposure: A column of how much of each row was observed, such as years insured. The target is a
            total over it, and models predict a rate.
        quantiles: The quantiles to predict, such as `[0.1, 0.5, 0.9]`, in place of one number.
        text: The columns whose words are learned, or `none`. By default they are found.
    """

    target: str
    model: str = _option(
        "auto",
        "NAME",
        "auto (default), linear, boosting, kernel or blend.",
        rules.AUTO | rules.named_in(FAMILIES) | rules.one_of(BLEND.name),
    )
    task: str | None = _option(None, "TASK", "regression or classification; inferred if not given.", _TASKS)
    positive: Any = _option(None, "CLASS", "The positive one of two classes.")
    drop: Any = _columns("Leave these columns out.")
    use: Any = _columns("Trust these, though they look like identifiers or leaks.")
    weight: str | None = _option(None, "COLUMN", "Row weights: 2 counts a row twice.", _NAME)
    metric: str | None = _option(
        None,
        "NAME",
        "What decides; by default, the loss: rmse, mae, mse, r2, deviance, pinball; log_loss, auc, brier, "
        "average_precision, accuracy, balanced_accuracy, f1.",
        _NAME,
    )
    time: str | None = _option(None, "COLUMN", "Judge models on later rows than they learn from.", _NAME)
    group: str | None = _option(None, "COLUMN", "Keep each group on one side of every split.", _NAME)
    slice: Any = _columns("Also score within each value of these.")
    log_target: bool = _option(
        False, "", "Fit the logarithm; results keep their units.", rules.BOOLEAN, kind=bool
    )
    seed: int = _option(
        0, "N", "Decides the splits and all other chance. Default: 0.", rules.whole(0, 2**32 - 1), kind=int
    )
    folds: int | None = _option(
        None,
        "N",
        "Default: 5, 3 or 1, by the table's size.",
        rules.whole(1, 100) | rules.NONE,
        kind=int,
        fit_only=True,
    )
    time_limit: Any = _limit("TIME", "Seconds, or like 5m.", _SECONDS, "seconds, or like 5m")
    max_latency: Any = _limit(
        "TIME",
        "Rule out slower models: milliseconds a row, or like 500us.",
        _MILLISECONDS,
        "like 2ms or 500us",
    )
    max_size: Any = _limit(
        "SIZE", "Rule out larger models: bytes, or like 2MB.", _BYTES, "bytes, or like 500kB or 2MB"
    )
    cost: Any = _option(None, "COSTS", "Costs of mistakes: fn=5,fp=1, or a matrix by true class: '0,1;5,0'.")
    review_cost: float | None = _option(
        None,
        "COST",
        "Flag rows for which a review is cheaper than deciding.",
        rules.NON_NEGATIVE | rules.NONE,
        kind=float,
    )
    coverage: float = _option(
        0.9,
        "SHARE",
        "What prediction intervals should cover. Default: 0.9.",
        rules.PROPER_SHARE,
        kind=float,
        fit_only=True,
    )
    set: Any = _option(
        None,
        "NAME=VALUE",
        "An estimator setting, such as learning_rate=0.05 or linear.alpha=1.",
        rules.instance_of("a dict of settings by name", Mapping),
        kind=list[str],
    )
    n_jobs: int | None = _option(
        -1, "N", "Threads. Default: every core.", rules.COMMON_RULES["n_jobs"], kind=int
    )
    refit: bool = _option(
        False,
        "",
        "Score the test rows once, then refit on all rows.",
        rules.BOOLEAN,
        kind=bool,
        fit_only=True,
    )
    loss: str | None = _option(
        None,
        "NAME",
        "What to minimise: squared (default), absolute, huber, poisson, gamma or tweedie.",
        _NAME,
        convert=lambda given, _: given and _loss_name(given),
    )
    power: float | None = _option(
        None, "P", "Tweedie's power, from 1 to 2. Default: 1.5.", rules.TWEEDIE_POWER | rules.NONE, kind=float
    )
    exposure: str | None = _option(None, "COLUMN", "What the target is a total over, such as years.", _NAME)
    quantiles: Any = _option(None, "SHARES", "Predict these quantiles, like 0.1,0.5,0.9.", convert=_quantiles)
    text: Any = _option(
        None,
        "COLUMNS",
        "Learn from the words of just these, or of none. Default: found.",
        kind=list[str],
        convert=lambda given, _: None if given is None else column_names(given),
    )

    def __post_init__(self) -> None:
        if not isinstance(self.target, str):
            raise InputError(f"{keyword('target')} must be a name, not {self.target!r}.")
        self.set = self.set or {}
        for option in options_of("fit"):
            name, value, about = option.name, getattr(self, option.name), option.metadata
            if about["rule"] and not about["rule"].allows(value):
                raise InputError(f"{keyword(name)} must be {about['rule'].wanted}, not {value!r}.")
            if "convert" in about:
                setattr(self, name, about["convert"](value, name))
            elif about.get("kind") in (int, float) and value is not None:
                setattr(self, name, about["kind"](value))
        _ = self.settings  # refuses a contradiction now

    @property
    def settings(self) -> dict[str, Any]:
        """`set`, with the estimators' parameters that `loss`, `power` and `quantiles` stand for."""
        settings = dict(self.set)
        if isinstance(settings.get("loss"), str):
            settings["loss"] = _loss_name(settings["loss"])
        stated: list[tuple[str, str, Any]] = [("loss", "loss", self.loss)] if self.loss else []
        if self.power is not None:
            stated += [("power", "loss", "tweedie"), ("power", "power", self.power)]
        if self.quantiles:
            levels = self.quantiles if len(self.quantiles) > 1 else self.quantiles[0]
            stated += [("quantiles", "loss", "quantile"), ("quantiles", "quantile", levels)]
        if isinstance(settings.get("quantile"), list | tuple):
            stated.append(("set", "loss", "quantile"))
        for option, name, value in stated:
            if settings.setdefault(name, value) != value:
                raise InputError(
                    f"{keyword(option)} asks for {name}={value!r}, but another option for {settings[name]!r}."
                )
        return settings

    def as_plain(self) -> dict[str, Any]:
        """For the record, in types that any file can hold."""
        return {entry.name: plain_value(getattr(self, entry.name)) for entry in fields(self)}


def options_of(function: str) -> list[Field[Any]]:
    """Those that `fit` or `compare` takes, apart from the target."""
    return [
        option for option in fields(Options)[1:] if function == "fit" or "fit_only" not in option.metadata
    ]


def taking_options(function: Function) -> Function:
    """The options arrive in `**keywords`. Show them in the signature, and at `{options}` in the help."""
    signature, options = inspect.signature(function), options_of(function.__name__)
    *own, rest = signature.parameters.values()
    added = [
        inspect.Parameter(
            option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=option.type
        )
        for option in options
    ]
    vars(function)["__signature__"] = signature.replace(
        parameters=[*own, *added, rest.replace(name="reading")]
    )
    described = dict(re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(Options) or ""))
    lines = "\n    ".join(f"{option.name}: {described.get(option.name)}" for option in options)
    function.__doc__ = (inspect.getdoc(function) or "").replace("{options}", lines)
    return function


def split_keywords(
    function: Callable[..., Any], target: str, keywords: dict[str, Any]
) -> tuple[Options, ReadOptions]:
    """The `**keywords` of a function that is `taking_options`."""
    own = list(inspect.signature(function).parameters)[:-1]
    options = Options(target, **{name: value for name, value in keywords.items() if name in own})
    others = {name: value for name, value in keywords.items() if name not in own}
    return options, reading_options(others, function.__name__, own)


def reading_options(keywords: dict[str, Any], function: str, own: list[str]) -> ReadOptions:
    """The keywords that `function` did not know must be those of `read_table`."""
    known = [entry.name for entry in fields(ReadOptions)]
    for name in keywords:
        if name not in known:
            raise InputError(f"{function} has no keyword {name!r}. {suggestion(name, own + known)}")
    return ReadOptions(**keywords)


def column_names(given: Any) -> list[str]:
    if given is None:
        return []
    is_several = hasattr(given, "__iter__") and not isinstance(given, str)
    return [str(name) for name in given] if is_several else [str(given)]


def plain_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain_value(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(entry) for entry in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)
