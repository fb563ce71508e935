"""The gradient descent view: the line, its path over the loss, and each step's arithmetic."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from glassfit.estimators.linear.estimators import LinearRegressor
from glassfit.inspection.replay.linear import parameter_path
from glassfit.inspection.replay.steps import replay
from glassfit.playground.knobs import MOST_STEPS, State
from glassfit.playground.points import Points
from glassfit.playground.views.scene import Answer, Panel, call, dots, layers, program
from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.report.curves import training_curve
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError

_ROWS_SHOWN = 3
_LEAST_SHOWN = 0.5  # of the line's length
_CONTOURS = np.array([1.9, 1.55, 1.25, 1.0, 0.75, 0.55, 0.38, 0.24, 0.13, 0.05])  # 1 passes through the start


class DescentDemo(NamedTuple):
    """`path` has (b, w) for each step and `best` the exact ones, both for z = (x - centre) / scale."""

    model: LinearRegressor
    parameters: dict[str, Any]
    path: Floats
    best: Floats
    centre: float
    scale: float

    def predict(self, at: Floats, x: Floats) -> Floats:
        predicted: Floats = at[0] + at[1] * (x - self.centre) / self.scale
        return predicted


@lru_cache(4)
def _run(points: Points, rate: float, standardize: bool) -> DescentDemo:
    x = points.X[:, 0]
    if np.ptp(x) == 0:
        raise InputError("All the points have the same x, so there is no line to find.")
    parameters = {
        "solver": "gd",
        "learning_rate": rate,
        "standardize": standardize,
        "max_iter": MOST_STEPS,
        "tol": 0,
    }
    model = LinearRegressor(n_jobs=1).set_params(**parameters).fit(points.X, points.y)
    path = parameter_path(model, model._training_again(points.X, points.y))[:, 0]
    exact = _exact(points)
    centre, scale = (float(x.mean()), float(x.std())) if standardize else (0.0, 1.0)
    best = np.array([exact.intercept_ + exact.coef_[0] * centre, exact.coef_[0] * scale])
    return DescentDemo(model, parameters, path, best, centre, scale)


@lru_cache(4)
def _exact(points: Points) -> LinearRegressor:
    return LinearRegressor(n_jobs=1).fit(points.X, points.y)


def _run_and_step(state: State, points: Points) -> tuple[DescentDemo, int]:
    run = _run(points, state["rate"], state["standardize"] == "on")
    return run, min(state["step"], len(run.path) - 1)


def answer(state: State, points: Points) -> Answer:
    run, step = _run_and_step(state, points)
    trace, ends = run.model.trace_, points.window[0]
    framed = _framing(points, run.predict(run.path[step], np.linspace(ends[0], ends[1], 21)))
    lines = [
        charts.line(ends, run.predict(run.best, ends), "exact solution", charts.INK, dash="dot", width=1.5),
        charts.line(ends, run.predict(run.path[step], ends), "this step", charts.RED, width=3),
    ]
    figures = {
        f"Loss at step {step}": f"{trace.history['train_loss'][step]:.4g}",
        "Least possible": f"{trace.details['exact_loss']:.4g}",
        "Highest stable rate": f"{trace.details['stable_limit']:.3g}",
    }
    code = program(
        points,
        f"model = {call('LinearRegressor', run.parameters)}.fit(X, y)",
        f"print(f\"loss {{model.trace_.steps['train_loss'][{step}]:.4g}}\")",
        f"print(gf.replay(model, X, y, steps=[{step}]))",
    )
    status = _status(run, step) + " The chart is zoomed out to show the line." * (framed is not points)
    is_unstable = state["rate"] > trace.details["stable_limit"]
    return Answer(
        layers(framed, lines, dots(points, size=6)), figures, status, code, is_unstable, len(run.path) - 1
    )


def _framing(points: Points, line: Floats) -> Points:
    """The points in a window that also holds the line, if little of it would show in their own."""
    low, high = points.window[1]
    if np.mean((low <= line) & (line <= high)) >= _LEAST_SHOWN or not np.isfinite(line).all():
        return points
    low, high = min(low, line.min()), max(high, line.max())
    return replace(
        points, window=np.array([points.window[0], [low - (high - low) / 30, high + (high - low) / 30]])
    )


def _status(run: DescentDemo, step: int) -> str:
    """Of the step that is shown; then of the run, if its rate dooms it."""
    trace, last = run.model.trace_, len(run.path) - 1
    losses, least = trace.history["train_loss"], trace.details["exact_loss"]
    now, before = (f"{losses[at]:.4g}" for at in (step, max(0, step - 1)))
    if step == 0:
        text = "Step 0 is the start: the line y = 0."
    elif now == f"{least:.4g}":
        text = f"By step {step} the loss is the least possible, to four digits."
    elif now == before:
        text = f"Step {step} hardly changed the loss, {now}."
    else:
        text = (
            f"Step {step} {'lowered' if losses[step] < losses[step - 1] else 'raised'} the loss from "
            f"{before} to {now}."
        )
    if run.parameters["learning_rate"] <= trace.details["stable_limit"]:
        return text
    text += " The rate is above the highest stable one, so each step overshoots by more."
    return text + f" The run diverged, and was stopped at step {last}." * (trace.stop_reason == "diverged")


def panels(state: State, points: Points) -> list[Panel]:
    run, step = _run_and_step(state, points)
    curve = training_curve(run.model.trace_.steps, step, "squared_error", word="now")
    curve["layout"]["showlegend"] = False
    guide = (
        "Along a ring the loss is the same. The path starts at w = b = 0; the cross is the exact solution."
    )
    return [
        Panel("The path over the loss", guide, _loss_contours(run, points, step)),
        Panel(f"The arithmetic of step {step}", "", text=_arithmetic(run, points, step)),
        Panel("The loss", "Above the stable rate it ends up growing.", curve),
    ]


def _loss_contours(run: DescentDemo, points: Points, step: int) -> Spec:
    """The loss is least + mean((db + dw z)^2), so its contours are ellipses about the exact solution."""
    z = (points.X[:, 0] - run.centre) / run.scale
    reach = float(np.sqrt(np.mean((run.best[0] + run.best[1] * z) ** 2))) or 1.0
    angle = np.linspace(0, 2 * np.pi, 121)
    dw = reach * np.sin(angle) / z.std()
    db = reach * np.cos(angle) - dw * z.mean()
    shade = {"fill": "toself", "fillcolor": charts.translucent(charts.BLUE, 0.07), "hoverinfo": "skip"}
    (best_b, best_w), edge = run.best, charts.translucent(charts.BLUE, 0.35)
    rings = [charts.line(best_w + size * dw, best_b + size * db, "", edge, width=1) for size in _CONTOURS]
    b, w = run.path.T
    traces = [
        *(ring | shade for ring in rings),
        charts.line(w, b, "", charts.translucent(charts.RED, 0.35), width=1),
        charts.line(w[: step + 1], b[: step + 1], "", charts.RED, dots=True, width=1.5),
        charts.points([best_w], [best_b], "", charts.INK, symbol="x", size=10),
        charts.points([w[step]], [b[step]], "", charts.RED, size=12, line={"color": "#fff", "width": 2}),
    ]
    seen = np.vstack([run.path, run.best])
    margin = 0.25 * np.ptp(seen, axis=0) + 0.15 * np.array([reach, reach / np.sqrt(np.mean(z**2))])
    up, across = np.column_stack([seen.min(axis=0) - margin, seen.max(axis=0) + margin]).tolist()
    return charts.figure(traces, charts.axis("slope w", range=across), charts.axis("intercept b", range=up))


def _arithmetic(run: DescentDemo, points: Points, step: int) -> str:
    """The engine's own numbers, from a replay."""
    rows = replay(run.model, points.X, points.y, [step], rows=range(_ROWS_SHOWN), h=0).to_dicts()
    now, rate, x = rows[0], run.parameters["learning_rate"], "z" if run.parameters["standardize"] else "x"
    w, b, dw, db = now["W"][0], now["b"], now["dW"][0], now["db"]
    lines = [f"z = (x - {run.centre:.4g}) / {run.scale:.4g}"] if x == "z" else []
    lines.append(f"{'row':<4}{x:>11}{'y':>11}{f'w·{x} + b':>11}{'error':>11}")
    for row in rows:
        across = (points.X[row["row"], 0] - run.centre) / run.scale
        cells = across, row["target"], row["prediction"], row["error"]
        lines.append(f"{row['row']:<4}" + "".join(f"{cell:>11.4g}" for cell in cells))
    lines += [
        f"… and {len(points.y) - len(rows)} more",
        "",
        f"loss = mean(error²)      = {now['loss']:.4g}",
        f"dw   = 2 mean(error · {x}) = {dw:.4g}",
        f"db   = 2 mean(error)     = {db:.4g}",
        "",
    ]
    if now["b_update"] is None:
        return "\n".join([*lines, f"The run ends here, at w = {w:.4g} and b = {b:.4g}."])
    updates = (("w", w, dw, now["W_update"][0]), ("b", b, db, now["b_update"]))
    lines += [
        f"{name} ← {value:.4g} - {rate:g} · ({slope:.4g}) = {value + change:.4g}"
        for name, value, slope, change in updates
    ]
    return "\n".join(lines)
