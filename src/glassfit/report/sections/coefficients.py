"""A linear model's coefficients, ranked by how far each term moves the rows' scores."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.linear.model import LinearModel
from glassfit.report import charts
from glassfit.report.blocks import Chart, Table, list_chart
from glassfit.report.phrases import raw_score_name
from glassfit.runtime.arrays import Floats
from glassfit.study.study import Study

_MOST_BARS = 12
_HEADERS = {"term": "term", "class": "class", "quantile": "quantile", "coef": "per unit"}
_HEADERS |= {"per_sd": "per standard deviation", "lower": "95% from", "upper": "to", "p_value": "p"}


def ranked_coefficients(study: Study) -> pl.DataFrame:
    """The model's summary with `per_sd`: the coefficient times its term's standard deviation.

    A level's indicator hardly varies if the level is rare, so a large coefficient alone does not lead.
    The terms of a column that bends offset each other, so they have `curve` instead: the spread of their sum.
    """
    model: Any = study.model
    summary: pl.DataFrame = model.summary()
    expansion = model.model_.expansion
    if study.task == "binary" and model.classes_[0] == study.positive:  # the model scores the other class
        summary = summary.with_columns(-pl.col("coef"), lower=-pl.col("upper"), upper=-pl.col("lower"))
    terms = zip(expansion.sources.tolist(), expansion.names, expansion.spreads.tolist(), strict=True)
    spreads = {
        (study.features[model.schema_.sources[source]], name): spread for source, name, spread in terms
    }
    own = pl.Series([spreads.get(key) for key in summary.select("column", "term").rows()], dtype=pl.Float64)
    summary = summary.with_columns(curve=pl.Series(_curve_spreads(model.model_), nan_to_null=True))
    summary = summary.with_columns(per_sd=pl.when(pl.col("curve").is_null()).then(summary["coef"] * own))
    size = pl.coalesce("curve", pl.col("per_sd").abs())
    return summary.sort(size, descending=True, nulls_last=True, maintain_order=True)


def _curve_spreads(model: LinearModel) -> Floats:
    """For each row of the summary; NaN for a term that is no part of a curve."""
    expansion, spreads = model.expansion, np.full((1 + model.expansion.n_terms, model.n_outputs), np.nan)
    if model.curve_spreads is not None:
        sources = expansion.sources[: expansion.n_numbers]
        bent = np.flatnonzero(np.bincount(sources)[sources] > 1)
        spreads[1 + bent] = model.curve_spreads[sources[bent]]
    order = np.append(0, 1 + expansion.column_order)[int(not model.has_intercept) :]
    return spreads.take(order, axis=0).T.ravel()


def coefficient_chart(study: Study, ranked: pl.DataFrame) -> Chart:
    is_curve, key = pl.col("curve").is_not_null(), pl.struct("column", "curve")
    bars = ranked.drop_nulls("column").filter(~is_curve | key.is_first_distinct()).head(_MOST_BARS)
    top = bars.with_columns(
        term=pl.when(is_curve).then(pl.col("column") + " (curve)").otherwise("term")
    ).to_dicts()
    names = [" → ".join(str(row[key]) for key in ("term", "class", "quantile") if key in row) for row in top]
    sizes = [row["per_sd"] if row["curve"] is None else row["curve"] for row in top]
    hover = [
        f"{name}: {row['per_sd']:+.4g} per standard deviation; its coefficient is {row['coef']:+.4g}"
        if row["curve"] is None
        else f"{name}: its effect has a standard deviation of {row['curve']:.4g}"
        for name, row in zip(names, top, strict=True)
    ]
    colours = [
        charts.GREY if row["per_sd"] is None else charts.ORANGE if row["per_sd"] > 0 else charts.BLUE
        for row in top
    ]
    trace = charts.bars(sizes, "", colours, hover, across=True)
    across = f"change in {raw_score_name(study)}"
    caption = "Each coefficient times its term's standard deviation, so a rare level counts for little."
    if bars["curve"].is_not_null().any():
        caption += " A curve has no one direction: its bar is the standard deviation of its effect."
    return list_chart("coefficients", "Strongest terms", [trace], across, names, caption)


def coefficient_table(study: Study, ranked: pl.DataFrame) -> Table:
    shown = [name for name in _HEADERS if name in ranked.columns and ranked[name].is_not_null().any()]
    cells = ranked.select(shown).with_columns(pl.col({"term", "class"} & set(shown)).cast(pl.String)).rows()
    caption = f"Each is a change in {raw_score_name(study)}."
    if ranked["curve"].is_not_null().any():
        caption += (
            " A term with “above” or “below” counts the units beyond that value, so it changes the slope."
        )
    caption += "" if "lower" in shown else f" Intervals are {ranked['note'][0]}."
    return Table("coefficient-table", "All coefficients", [_HEADERS[name] for name in shown], cells, caption)
