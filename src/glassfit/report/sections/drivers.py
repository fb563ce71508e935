"""What the model uses: coefficients, contributions and permutation importance."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.families import LINEAR
from glassfit.inspection.explain.contributions import explain
from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table, list_chart
from glassfit.report.phrases import class_label
from glassfit.report.variables import TrainingRows, sample
from glassfit.study.evaluation.metrics import metrics_for
from glassfit.study.study import Study
from glassfit.study.wording import figure

_MOST_BARS = 12
_EXPLAINED_ROWS, _EXPLAINED_LEAVES = 300, 3_000_000  # the work is rows times leaves
_NOT_CAUSAL = (
    "These show what the model uses, and are not causal: changing a column in the world need not change "
    "the target, and related columns share their credit."
)


def drivers_section(study: Study, rows: TrainingRows) -> Section:
    blocks: list[Block] = []
    if study.model._family is LINEAR:
        blocks += _coefficients(study)
    elif study.model._family.can_explain and _explained_rows(study.model):
        blocks.append(_contributions(study, rows))
    if study.importance.height:
        blocks.insert(1, _importance(study))
    elif not blocks:
        return Section("drivers", "Drivers", "There are too many columns to shuffle each in turn.")
    if sum(isinstance(block, Chart) for block in blocks) == 1:
        blocks[0].width = "full"
    return Section("drivers", "Drivers", _NOT_CAUSAL, blocks)


def _score_name(study: Study) -> str:
    if study._task.is_regression:
        return study.target if study.transform.kind == "identity" else f"log of {study.target}"
    if study.task == "binary" and study.model._link == "identity":
        return f"score for “{class_label(study, study.positive)}”"
    return f"log odds of “{class_label(study, study.positive)}”" if study.task == "binary" else "class score"


def _importance(study: Study) -> Chart:
    top = study.importance.head(_MOST_BARS)
    trace = charts.bars(top["importance"], across=True) | {"hoverinfo": "x"}
    loss = metrics_for(study._task)[0].label
    names = top["column"].to_list()
    caption = "How much worse held-out predictions get when one column is shuffled."
    return list_chart("importance", "Permutation importance", [trace], f"rise in {loss}", names, caption)


def _coefficients(study: Study) -> list[Block]:
    model: Any = study.model
    summary = model.summary()
    if study.task == "binary" and model.classes_[0] == study.positive:  # the model scores the other class
        summary = summary.with_columns(
            -pl.col("coef", "standardized_coef"), lower=-pl.col("upper"), upper=-pl.col("lower")
        )
    ranked = summary.sort(pl.col("column").is_null(), -pl.col("standardized_coef").abs(), maintain_order=True)
    top = ranked.drop_nulls("column").head(_MOST_BARS)
    names = [row["term"] + (f" → {row['class']}" if "class" in row else "") for row in top.to_dicts()]
    sizes = top["standardized_coef"]
    colours = [charts.ORANGE if size > 0 else charts.BLUE for size in sizes]
    hover = [f"{name}: {size:+.4g}" for name, size in zip(names, sizes, strict=True)]
    trace = charts.bars(sizes, "", colours, hover, across=True)
    across = f"change in {_score_name(study)}"
    caption = "For one standard deviation of a number, or for being in a category."
    headers = {"term": "term", "class": "class", "coef": "in your units", "standardized_coef": "standardised"}
    headers |= {"lower": "95% from", "upper": "to", "p_value": "p"}
    shown = [name for name in headers if name in ranked.columns and ranked[name].is_not_null().any()]
    cells = ranked.select(shown).with_columns(pl.col({"term", "class"} & set(shown)).cast(pl.String)).rows()
    withheld = "" if "lower" in shown else f"Intervals are {ranked['note'][0]}."
    return [
        list_chart("coefficients", "Largest coefficients", [trace], across, names, caption),
        Table("coefficient-table", "All coefficients", [headers[name] for name in shown], cells, withheld),
    ]


def _explained_rows(model: Any) -> int:
    """As many as take a second or two; none where even a few would take long."""
    if "trees" in model._family.shape(model):
        return int(np.clip(_EXPLAINED_LEAVES // max(1, len(model.model_.values)), 30, _EXPLAINED_ROWS))
    n_centres, n_terms = model.model_.machine.centres.shape
    n_rows = 150_000_000 // max(1, model.n_features_in_ * n_centres * (n_terms + 20))
    return int(np.clip(n_rows, 20, _EXPLAINED_ROWS)) if n_rows > 2 else 0


def _contributions(study: Study, rows: TrainingRows) -> Chart:
    at = sample(len(rows.numbers), _explained_rows(study.model))
    explained = explain(study.model, rows.X[at], label=study.positive, return_std=True)
    parts, errors = (frame.to_numpy()[:, :-1] for frame in explained)
    top = np.argsort(-np.abs(parts).mean(axis=0), kind="stable")[:_MOST_BARS]
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(at))
    scale = [[0, charts.BLUE], [0.5, "#c3c9cf"], [1, charts.ORANGE]]
    traces = []
    for place, column in enumerate(top):
        values = rows.feature(study.features[column]).numbers
        shade: dict[str, Any] = {"colour": charts.GREY}
        if values is not None:
            shade = {"colour": _ranks(values[at]), "colorscale": scale, "cmin": 0, "cmax": 1}
        dots = charts.points(parts[:, column], place + jitter, size=5, opacity=0.75, **shade)
        traces.append(dots | {"hoverinfo": "x"})
    names, across = [study.features[column] for column in top], f"added to {_score_name(study)}"
    zero = [charts.rule(x=0)]
    whose, error = (
        " to the highest-scoring class" if study.task == "multiclass" else "",
        errors[:, top[0]].mean(),
    )
    caption = f"What each column adds{whose}, for {len(at)} rows. "
    if not np.isnan(error):
        caption += "These are estimates by sampling. "
        caption += f"The top column's have a mean standard error of {figure(error, 2)}. "
    caption += "Orange is a high value of the column, blue a low one, grey a category."
    return list_chart("contributions", "Contributions", traces, across, names, caption, shapes=zero)


def _ranks(values: Any) -> list[float]:
    """From 0 for the lowest value to 1 for the highest; a missing value is in the middle."""
    distinct = np.unique(values[~np.isnan(values)])
    ranks = distinct.searchsorted(values) / max(1, len(distinct) - 1)
    return charts.numbers(np.where(np.isnan(values), 0.5, ranks).round(2))
