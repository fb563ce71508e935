"""A linear model's coefficients as a table, and its prediction intervals."""

from typing import Any

import numpy as np
import polars as pl
from scipy import special

from glassfit.estimators.linear.model import LinearModel
from glassfit.estimators.parameters import PROPER_SHARE
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.processes import require_polars_threads

_RATIOS = {"log": "rate_ratio", "logit": "odds_ratio"}


def _critical_value(level: float, freedom: float | None) -> float:
    if not PROPER_SHARE.allows(level):
        raise InputError(f"level must be {PROPER_SHARE.wanted}, such as 0.95, not {level!r}.")
    tail = (1 + level) / 2
    return float(special.ndtri(tail) if freedom is None else special.stdtrit(freedom, tail))


def _uncertainty(model: LinearModel, output: int, coef: Floats, level: float, robust: bool) -> dict[str, Any]:
    inference, blank = model.inference, np.full(len(coef), np.nan)
    freedom = inference.degrees_of_freedom if inference else None
    if inference and inference.n_groups and freedom is not None:
        freedom = inference.n_groups - 1
    if inference is None:
        classical = sandwich = vif = blank
        notes: list[str | None] = [f"withheld: {model.withheld}"] * len(coef)
    else:
        reasons = np.full(len(coef), "", object)
        if inference.unbounded is not None:
            reasons[inference.unbounded] = "withheld: the coefficient has no finite optimum"
        reasons[inference.dependent] = "withheld: constant, or dependent on other terms"
        classical = np.where(reasons == "", inference.errors[output], blank)
        sandwich = np.where(reasons == "", inference.robust_errors[output], blank)
        vif, notes = inference.vif, [reason or None for reason in reasons]
    errors = sandwich if robust else classical
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = -np.abs(coef / errors)
    reach = _critical_value(level, freedom) * errors
    return {
        "std_error": classical,
        "robust_std_error": sandwich,
        "lower": coef - reach,
        "upper": coef + reach,
        "p_value": 2 * (special.ndtr(ratio) if freedom is None else special.stdtr(freedom, ratio)),
        "vif": vif,
        "note": pl.Series(notes, dtype=pl.String),
    }


def summarise(
    model: LinearModel,
    columns: list[str],
    labels: dict[str, list[Any]],
    link: str,
    level: float,
    robust: bool,
) -> pl.DataFrame:
    """A row a term, in the order of the table's columns; for several outputs, that for each."""
    require_polars_threads("A summary")
    expansion, frames = model.expansion, []
    order = np.append(0, 1 + expansion.column_order)[int(not model.has_intercept) :]
    for output in range(model.n_outputs):
        slopes, intercept = model.coef[:, output], model.intercept[output]
        coef = np.append(intercept, slopes)
        standardized = np.append(intercept + expansion.means @ slopes, slopes * expansion.scales)
        frame = pl.DataFrame(
            {
                "term": ["intercept", *expansion.names],
                "column": pl.Series([None, *(columns[at] for at in expansion.sources)], dtype=pl.String),
                "coef": coef,
                "standardized_coef": standardized,
                **_uncertainty(model, output, coef, level, robust),
            },
            nan_to_null=True,
        )[order]
        for name, own in labels.items():
            frame = frame.insert_column(0, pl.Series(name, [own[output]] * len(frame)))
        if ratio := _RATIOS.get(link):
            ends = {f"{ratio}_{end}": pl.col(end).exp() for end in ("lower", "upper")}
            frame = frame.with_columns(pl.col("coef").exp().alias(ratio), **ends)
        frames.append(frame)
    return pl.concat(frames)


def prediction_intervals(model: LinearModel, values: Matrix, level: float, n_threads: int) -> pl.DataFrame:
    """Student's interval for a new row's target: the noise, and the uncertainty of the coefficients."""
    if model.inference is None:
        raise InputError(
            f"This model has no prediction intervals, because {model.withheld}. Fit with alpha=0, "
            f"or use glassfit.fit, whose intervals come from held-out rows and suit any model."
        )
    inference, prediction = model.inference, model.predict(values, n_threads)[:, 0]
    reach = _critical_value(level, inference.degrees_of_freedom) * inference.residual_sd
    reaches = reach * np.sqrt(1 + model.leverages(values))
    return pl.DataFrame(
        {"prediction": prediction, "lower": prediction - reaches, "upper": prediction + reaches}
    )
