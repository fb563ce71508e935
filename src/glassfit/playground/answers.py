"""From the knobs' values to all that the page draws."""

from typing import Any

import numpy as np

from glassfit.playground.knobs import State
from glassfit.playground.points import points_for
from glassfit.playground.table import UserTable
from glassfit.playground.views import boosting, descent, kernel
from glassfit.playground.views.scene import Answer, dots, main_chart
from glassfit.report import charts
from glassfit.runtime.errors import InputError, collecting_warnings

_VIEWS = {"kernel": kernel.answer, "descent": descent.answer, "boosting": boosting.answer}


def answer_for(state: State, table: UserTable | None) -> dict[str, Any]:
    """Points that cannot be fitted are no fault in the request: the answer says why, over the bare points."""
    points = None
    try:
        with collecting_warnings(), np.errstate(all="ignore"):  # the status line tells of any trouble
            points = points_for(state, table)
            answer = _VIEWS[state["view"]](state, points)
    except InputError as refusal:
        chart = (
            main_chart(points, dots(points)) if points else charts.figure([], charts.axis(), charts.axis())
        )
        answer = Answer(chart, {}, str(refusal), "", trouble=True)
    return vars(answer) | {
        "panels": [vars(panel) for panel in answer.panels],
        "places": [] if points is None else [charts.numbers(column) for column in points.places.T],
        "classes": points and points.classes,
    }
