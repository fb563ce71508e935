"""The boosting view: F, the pseudo-residuals, the sampled rows and the new tree, stage by stage."""

import re
import textwrap
from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassfit.estimators.boosting.estimators import BoostingClassifier, BoostingRegressor
from glassfit.inspection.replay.steps import replay
from glassfit.playground.knobs import MOST_STAGES, State
from glassfit.playground.points import Points
from glassfit.playground.views.scene import (
    Answer,
    Panel,
    call,
    dots,
    grid_of,
    layers,
    over_grid,
    plane,
    program,
)
from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.report.curves import training_curve
from glassfit.report.labels import distinct_labels
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import InputError

_HELD_EVERY = 5  # odd, so that alternating classes are held out alike
_PALE = [[0, "#a9d0e8"], [0.5, "#ffffff"], [1, "#f6d48a"]]


class BoostingDemo(NamedTuple):
    model: Any
    parameters: dict[str, Any]
    held: Flags


class Stage(NamedTuple):
    """F before and after one stage, on the grid."""

    number: int
    before: Floats
    after: Floats


@lru_cache(4)
def _run(points: Points, loss: str, rate: float, leaves: int, subsample: float) -> BoostingDemo:
    numbers = np.arange(len(points.y))
    held = (numbers % _HELD_EVERY == 0) & (numbers < points.n_original)  # an added point always trains
    own = {} if points.classes else {"loss": loss} | ({"quantile": 0.9} if loss == "quantile" else {})
    parameters = {"preset": "plain", **own, "n_estimators": MOST_STAGES, "learning_rate": rate}
    parameters |= {"max_leaf_nodes": leaves, "min_samples_leaf": 3, "subsample": subsample}
    kind: Any = BoostingClassifier if points.classes else BoostingRegressor
    model = kind(**parameters, n_jobs=1)
    model.fit(points.X[~held], points.y[~held], X_val=points.X[held], y_val=points.y[held])
    if not model.n_estimators_:
        raise InputError(f"No tree could be grown. {model.trace_.stop_message}")
    return BoostingDemo(model, parameters, held)


def _run_and_stage(state: State, points: Points) -> tuple[BoostingDemo, Stage]:
    run = _run(points, state["loss"], state["learning_rate"], state["leaves"], state["subsample"])
    number = min(state["stage"], run.model.n_estimators_)
    scores = list(islice(run.model._staged_raw(grid_of(points), None), max(0, number - 2), number))
    before = scores[0] if number > 1 else np.full_like(scores[0], run.model.model_.base[0])
    return run, Stage(number, before, scores[-1])


def answer(state: State, points: Points) -> Answer:
    run, stage = _run_and_stage(state, points)
    model, number, history = run.model, stage.number, run.model.trace_.history
    figures = {
        "Training loss": f"{history['train_loss'][number]:.4g}",
        "Validation loss": f"{history['validation_loss'][number]:.4g}",
        "Best stage": f"{np.nanargmin(history['validation_loss'])}",
    }
    status = (
        f"Stage {number} grew a tree on {history['rows'][number]:.0f} of the {np.sum(~run.held)} "
        f"training points, and added {state['learning_rate']:g} of it to F. "
        f"The other {np.sum(run.held)} of the {len(run.held)} points, the hollow ones, are held out for "
        "validation."
    )
    code = program(
        points,
        f"held = (np.arange(len(y)) % {_HELD_EVERY} == 0) & (np.arange(len(y)) < {points.n_original})",
        f"model = {call(type(model).__name__, run.parameters)}",
        "model.fit(X[~held], y[~held], X_val=X[held], y_val=y[held])",
        f"print(f\"validation loss {{model.trace_.steps['validation_loss'][{number}]:.4g}}\")",
        f"print(model.rules({number}), gf.replay(model, X[~held], y[~held], steps=[{number}]))",
    )
    return Answer(_ensemble(run, points, stage), figures, status, code, last=model.n_estimators_)


def panels(state: State, points: Points) -> list[Panel]:
    run, stage = _run_and_stage(state, points)
    trace = run.model.trace_
    curve = training_curve(trace.steps, stage.number, trace.loss["name"], step_name="stage", word="now")
    rows = replay(run.model, points.X[~run.held], points.y[~run.held], [stage.number])
    counted = "Each leaf was fitted to its sampled points, and moves F for all of its training points."
    return [
        _residuals(run, points, stage, rows),
        Panel("Training and validation", "Once validation loss turns up, stages only memorise.", curve),
        Panel(
            f"The tree of stage {stage.number}", counted, text=_rules(run.model, points, stage.number, rows)
        ),
    ]


def _rules(model: Any, points: Points, number: int, rows: pl.DataFrame) -> str:
    """With the axes' names, thresholds cut to a readable length, and each leaf's share of the sample."""
    text = textwrap.dedent(model.rules(number).partition("\n")[2])
    text = re.sub(r"\d+\.\d{4,}(?=:)", lambda match: f"{float(match[0]):.6g}", text)
    sampled = Counter(rows.filter("sampled")["leaf"].to_list())
    text = re.sub(
        r"(leaf (\d+) .*)\(([\d,]+) rows?\)",
        lambda leaf: f"{leaf[1]}({sampled[int(leaf[2])]} of {leaf[3]} sampled)",
        text,
    )
    axes = distinct_labels(points.axes, 32)
    return re.sub(r"\bx([01])\b", lambda match: axes[int(match[1])], text)


def _hollow(trace: Spec) -> Spec:
    symbol = trace["marker"].get("symbol", "circle")
    return trace | {"showlegend": False, "marker": trace["marker"] | {"symbol": f"{symbol}-open"}}


def _ensemble(run: BoostingDemo, points: Points, stage: Stage) -> dict[str, Spec]:
    hollow = [_hollow(trace) for trace in dots(points, among=run.held)]
    shown = [*dots(points, among=~run.held, size=7 if points.classes else 6), *hollow]
    if points.classes:
        surface = charts.heatmap([], _PALE, zmin=-3, zmax=3) | over_grid(points, stage.after)
        return layers(points, [surface], shown)
    x = grid_of(points)[:, 0]
    before = charts.line(x, stage.before, "F before this stage", charts.GREY, width=1.5)
    after = charts.line(x, stage.after, "F after it", charts.RED, width=3)
    return layers(points, [before, after], shown)


def _residuals(run: BoostingDemo, points: Points, stage: Stage, rows: pl.DataFrame) -> Panel:
    X, title = points.X[~run.held], "Pseudo-residuals and the new tree"
    tree = (stage.after - stage.before) / run.parameters["learning_rate"]
    residuals, sampled = (rows[name].to_numpy() for name in ("pseudo_residual", "sampled"))
    if points.classes:
        traces = [
            charts.heatmap([], _PALE, zmid=0, hoverinfo="z") | over_grid(points, tree),
            _sized_dots(X, residuals, sampled & (residuals <= 0), "F too high", charts.BLUE, "circle"),
            _sized_dots(X, residuals, sampled & (residuals > 0), "F too low", charts.ORANGE, "diamond"),
            _sized_dots(X, residuals, ~sampled, "not sampled", charts.GREY, "x-thin-open"),
        ]
        caption = (
            "A point's size is |y - p|. The shading is the new tree, grown on the coloured points alone."
        )
        figure = plane(points, traces)
        figure["layout"]["legend"]["itemsizing"] = "constant"
        return Panel(title, caption, figure)
    x, blue = X[:, 0], charts.translucent(charts.BLUE, 0.7)
    traces = [
        charts.points(x[sampled], residuals[sampled], "sampled", blue, size=5),
        charts.points(
            x[~sampled], residuals[~sampled], "not sampled", charts.GREY, size=5, symbol="x-thin-open"
        ),
        charts.line(grid_of(points)[:, 0], tree, "new tree", charts.RED, width=2.5),
    ]
    caption = (
        "What F still gets wrong, as the loss's negative gradient. The tree sees only the sampled points."
    )
    if run.parameters["loss"] != "squared_error":
        caption += " The dots choose its splits, but its heights are the best steps for F, in the units of y."
    return Panel(title, caption, plane(points, traces, "pseudo-residual", shapes=[charts.rule(y=0)]))


def _sized_dots(X: Floats, residuals: Floats, among: Flags, name: str, colour: str, symbol: str) -> Spec:
    sizes, edge = charts.numbers(3 + 11 * np.abs(residuals[among])), {"width": 1, "color": colour}
    return charts.points(
        X[among, 0], X[among, 1], name, colour, symbol=symbol, opacity=1, line=edge, size=sizes
    )
