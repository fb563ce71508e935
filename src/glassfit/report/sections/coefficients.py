"""A linear model's coefficients, ranked by how far each term moves the rows' scores."""

from typing import Any

import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Chart, Table, list_chart
from glassfit.report.phrases import raw_score_name
from glassfit.study.study import Study

_MOST_BARS = 12
_HEADERS = {"term": "term", "class": "class", "quantile": "quantile", "coef": "per unit"}
_HEADERS |= {"per_sd": "per standard deviation", "lower": "95% from", "upper": "to", "p_value": "p"}


def ranked_coefficients(study: Study) -> pl.DataFrame:
    """The model's summary with `per_sd`: the coefficient times its term's standard deviation.

    A level's indicator hardly varies if the level is rare, so a large coefficient alone does not lead.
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
    summary = summary.with_columns(per_sd=summary["coef"] * own)
    return summary.sort(pl.col("per_sd").abs(), descending=True, nulls_last=True, maintain_order=True)


def coefficient_chart(study: Study, ranked: pl.DataFrame) -> Chart:
    top = ranked.drop_nulls("column").head(_MOST_BARS).to_dicts()
    names = [" → ".join(str(row[key]) for key in ("term", "class", "quantile") if key in row) for row in top]
    sizes = [row["per_sd"] for row in top]
    hover = [
        f"{name}: {row['per_sd']:+.4g} per standard deviation; its coefficient is {row['coef']:+.4g}"
        for name, row in zip(names, top, strict=True)
    ]
    colours = [charts.ORANGE if size > 0 else charts.BLUE for size in sizes]
    trace = charts.bars(sizes, "", colours, hover, across=True)
    across = f"change in {raw_score_name(study)}"
    caption = "Each coefficient times its term's standard deviation, so a rare level counts for little."
    return list_chart("coefficients", "Strongest terms", [trace], across, names, caption)


def coefficient_table(study: Study, ranked: pl.DataFrame) -> Table:
    shown = [name for name in _HEADERS if name in ranked.columns and ranked[name].is_not_null().any()]
    cells = ranked.select(shown).with_columns(pl.col({"term", "class"} & set(shown)).cast(pl.String)).rows()
    caption = f"Each is a change in {raw_score_name(study)}."
    caption += "" if "lower" in shown else f" Intervals are {ranked['note'][0]}."
    return Table("coefficient-table", "All coefficients", [_HEADERS[name] for name in shown], cells, caption)
