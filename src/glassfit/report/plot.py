"""`gf.plot`"""

from typing import Any

from plotly.graph_objects import Figure

from glassfit.estimators.base import Estimator
from glassfit.estimators.blend import heaviest_member
from glassfit.estimators.linear.path import PenaltyPath
from glassfit.report.charts import Spec, label
from glassfit.report.curves import path_curves, trace_curve
from glassfit.runtime.errors import InputError

_MOST_STEPS = 20_000


def plot(model: Any) -> Figure:
    """The training curve of a fitted estimator, or of a study's model, with the kept step marked.

    Args:
        model: A fitted estimator, a `Study`, or what `path` returned. A blend's heaviest member is drawn.

    Returns:
        A Plotly figure of the loss at each step; for a path, of the coefficients at each penalty.

    Examples:
        >>> import glassfit as gf
        >>> model = gf.LinearRegressor(solver="gd").fit([[1], [2], [3]], [3, 5, 7])
        >>> type(gf.plot(model)).__name__
        'Figure'
    """
    if isinstance(model, PenaltyPath):
        return _titled(path_curves(model), "Coefficients as the penalty falls", "closest")
    estimator = getattr(model, "model", model)
    if not isinstance(estimator, Estimator):
        raise InputError(f"plot needs a fitted glassfit estimator or a study, not a {type(model).__name__}.")
    estimator._check_fitted()
    estimator = heaviest_member(estimator)
    trace = estimator.trace_
    return _titled(
        trace_curve(trace, _MOST_STEPS), f"{type(estimator).__name__}: {trace.solver}", "x unified"
    )


def _titled(spec: Spec, text: str, hovermode: str) -> Figure:
    figure, title = Figure(spec), {"text": label(text, 110, line=110), "x": 0.01, "font_size": 15}
    figure.update_layout(title=title, margin_t=80, template="none", hovermode=hovermode)
    return figure
