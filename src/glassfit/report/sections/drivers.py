"""What the model uses: effects, permutation importance, and coefficients or contributions."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.families import BLEND, BOOSTING, LINEAR
from glassfit.inspection.explain.contributions import explain
from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, list_chart
from glassfit.report.labels import distinct_labels
from glassfit.report.phrases import raw_score_name
from glassfit.report.sections.coefficients import coefficient_chart, coefficient_table, ranked_coefficients
from glassfit.report.sections.effects import effect_charts
from glassfit.report.variables import TrainingRows, sample
from glassfit.study.evaluation.metrics import metrics_for
from glassfit.study.study import Study
from glassfit.study.wording import count, figure, joined

_MOST_BARS, _MOST_EFFECTS = 12, 6
_EXPLAINED_ROWS, _EXPLAINED_LEAVES = 300, 3_000_000  # the work is rows times leaves
_EFFECTS = (
    "Each effect shows how the prediction moves with one column, from its average at 0, in rows that are "
    "otherwise alike. All are on one scale. "
)
_NOT_CAUSAL = (
    "These show what the model uses, and are not causal: changing a column in the world need not change "
    "the target, and related columns share their credit."
)


def drivers_section(study: Study, rows: TrainingRows) -> Section:
    family, ranked = study.model._family, None
    summaries = [_importance(study)] if study.importance.height else []
    if family is LINEAR:
        summaries.append(coefficient_chart(study, ranked := ranked_coefficients(study)))
    elif family.can_explain and _explained_rows(study.model):
        summaries.append(_contributions(study, rows))
    if not summaries:
        return Section("drivers", "Drivers", "There are too many columns to shuffle each in turn.")
    if len(summaries) == 1:
        summaries[0].width = "full"
    leading = _leading_features(study, ranked)
    blocks: list[Block] = [*effect_charts(study, rows, leading), *summaries]
    if ranked is not None:
        blocks.append(coefficient_table(study, ranked))
    return Section("drivers", "Drivers", (_EFFECTS if leading else "") + _NOT_CAUSAL, blocks)


def _leading_features(study: Study, coefficients: pl.DataFrame | None) -> list[str]:
    """By importance as far as it can be told from zero, and beyond that by the model's own ranking."""
    measured = study.importance["column"].to_list()
    sure = measured
    if "significant" in study.importance.columns:
        sure = study.importance.filter("significant")["column"].to_list()
    own = []
    if coefficients is not None:
        own = coefficients["column"].drop_nulls().to_list()
    elif study.model._family is BOOSTING:
        own = [study.features[at] for at in np.argsort(-study.model.feature_importances_, kind="stable")]
    texts = [study.features[at] for at in study.model.schema_.text_positions]  # which have no effect to draw
    ranked = [name for name in dict.fromkeys(sure + own + measured) if name not in texts]
    return ranked[: 3 if 0 < len(sure) <= 3 else _MOST_EFFECTS]


def _importance(study: Study) -> Chart:
    """A study that was saved before importance had an interval gets bare bars."""
    top, loss = study.importance.head(_MOST_BARS), metrics_for(study._task)[0].label
    names, rises = top["column"].to_list(), top["importance"]
    hover = [f"{name}: {figure(rise, 3)}" for name, rise in zip(names, rises, strict=True)]
    caption = "How much worse held-out predictions get when one column is shuffled."
    trace = charts.bars(rises, "", charts.BLUE, hover, across=True)
    if "significant" in top.columns:
        hover = [
            f"{text} (95% interval {figure(low, 3)} to {figure(high, 3)})"
            + ("" if sure else ", which cannot be told from zero")
            for text, (low, high, sure) in zip(
                hover, top.select("low", "high", "significant").rows(), strict=True
            )
        ]
        colours = [charts.SKY if sure else "#ccd3db" for sure in top["significant"]]
        trace = charts.bars(rises, "", colours, hover, across=True)
        trace["error_x"] = charts.error_bars(rises, top["low"], top["high"], charts.INK)
        caption += f" The lines are 95% intervals.{_not_significant(study, names)}"
    zero = [charts.rule(x=0)]
    return list_chart(
        "importance", "Permutation importance", [trace], f"rise in {loss}", names, caption, shapes=zero
    )


def _not_significant(study: Study, drawn: list[str]) -> str:
    unsure = [name for name, sure in study.importance.select("column", "significant").rows() if not sure]
    named = distinct_labels([name for name in drawn if name in unsure], 40)
    if more := len(unsure) - len(named):
        named.append(count(more, "column that is not drawn", "columns that are not drawn"))
    return f" These cannot be told from zero on the held-out rows: {joined(named)}." if named else ""


def _explained_rows(model: Any) -> int:
    """As many as take a second or two; none where even a few would take long."""
    if model._family is BLEND:
        return min(
            _EXPLAINED_ROWS if own._family is LINEAR else _explained_rows(own) for own in model.estimators_
        )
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
    names, across = [study.features[column] for column in top], f"added to {raw_score_name(study)}"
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
