"""The kernel view: an SVM or a perceptron, and its boundary."""

from typing import Any

import numpy as np

from glassfit import kernels
from glassfit.estimators.kernel.perceptron import KernelPerceptron
from glassfit.estimators.kernel.svm import SVMClassifier
from glassfit.playground.knobs import State
from glassfit.playground.points import Points
from glassfit.playground.views import kernel_panels
from glassfit.playground.views.scene import Answer, Panel, call, dots, grid_of, layers, over_grid, program
from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError

_MOST_ITERATIONS = 10_000
_DISTANCE = "lambda A, B: np.linalg.norm(A[:, None] - B, axis=2)"
_SHADES = ("#c4dff0", "#e6f1f8", "#fdf4df", "#f9e2ad")


def _kernel(state: State) -> tuple[Any, str]:
    """The kernel and its source."""
    gamma, degree = state["gamma"], state["degree"]
    return {
        "linear": (kernels.Linear(), "gf.kernels.Linear()"),
        "poly": (
            kernels.Polynomial(degree, gamma),
            f"gf.kernels.Polynomial(degree={degree}, gamma={gamma!r})",
        ),
        "rbf": (kernels.RBF(gamma), f"gf.kernels.RBF(gamma={gamma!r})"),
        "distance": (kernel_panels.distance, _DISTANCE),
    }[state["kernel"]]


def answer(state: State, points: Points) -> Answer:
    kernel, source = _kernel(state)
    is_svm = state["machine"] == "svm"
    kind: Any = SVMClassifier if is_svm else KernelPerceptron
    own = {"C": state["C"], "max_iter": _MOST_ITERATIONS} if is_svm else {}
    parameters = {"kernel": kernel, **own, "standardize": points.own_units}
    code = program(
        points,
        f"kernel = {source}",
        f"model = {call(kind.__name__, parameters, kernel='kernel')}.fit(X, y)",
        'print(f"accuracy {model.score(X, y):.1%}, {len(model.support_)} support vectors")',
    )
    try:
        model = kind(**parameters, n_jobs=1).fit(points.X, points.y)
    except InputError as refusal:
        figures = {"Accuracy": "refused", "Support vectors": "none"}
        return Answer(layers(points, [], dots(points)), figures, str(refusal), code, trouble=True)

    across, up = points.X[model.support_].T
    rings = charts.points(across, up, "support vector", charts.INK, symbol="circle-open", size=13)
    fit = [*_boundary(points, model.predict_raw(grid_of(points)), is_svm), rings]
    figures = {
        "Accuracy": f"{np.mean(model.predict(points.X) == points.y):.1%}",
        "Support vectors": f"{len(model.support_)} of {len(points.y)}",
    }
    margin = " The pale band is the margin." if is_svm else ""
    status = f"{model.trace_.stop_message}{margin} Accuracy is on these same points."
    return Answer(layers(points, fit, dots(points)), figures, status, code, bool(model.trace_.findings))


def panels(state: State, points: Points) -> list[Panel]:
    return kernel_panels.panels(points, _kernel(state)[0])


def _boundary(points: Points, scores: Floats, has_margin: bool) -> list[Spec]:
    """The two sides shaded, paler within an SVM's margin, and a line where the score is 0."""
    if not has_margin:  # a perceptron's scores have no scale of their own, so only their sign is shaded
        scores = scores / (np.abs(scores).max() * 1.001 or 1.0)
    # Squashing keeps the levels -1, 0 and 1 where they are, and leaves enough digits near them.
    surface = {"type": "contour", "showscale": False, **over_grid(points, np.arcsinh(scores) / np.arcsinh(1))}
    shades = [[at / 3, shade] for at, shade in enumerate(_SHADES)]
    sides = {"contours": {"start": -1, "end": 1, "size": 1, "showlines": False}, "colorscale": shades}
    zero = {"contours": {"start": 0, "end": 0, "size": 1, "coloring": "none"}, "showlegend": False}
    return [
        surface | sides | {"zmin": -1.5, "zmax": 1.5},
        surface | zero | {"line": {"color": charts.INK, "width": 2}},
    ]
