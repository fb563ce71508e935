"""From the knobs' values to what the page draws: first the main chart, then on request the side panels."""

from typing import Any

import numpy as np

from glassfit.playground.knobs import State
from glassfit.playground.points import points_for
from glassfit.playground.table import UserTable
from glassfit.playground.views import boosting, descent, kernel
from glassfit.playground.views.scene import Answer, dots, layers
from glassfit.report import charts
from glassfit.report.labels import distinct_labels
from glassfit.runtime.errors import InputError, collecting_warnings

_VIEWS = {"kernel": kernel, "descent": descent, "boosting": boosting}


def answer_for(state: State, table: UserTable | None) -> dict[str, Any]:
    """Points that cannot be fitted are no fault in the request: the answer says why, over the bare points."""
    points = None
    try:
        with collecting_warnings(), np.errstate(all="ignore"):  # the status line tells of any trouble
            points = points_for(state, table)
            answer = _VIEWS[state["view"]].answer(state, points)
    except InputError as refusal:
        bare = layers(points, [], dots(points)) if points else {}
        answer = Answer(bare, {}, str(refusal), "", trouble=True)
    places = [] if points is None else [charts.numbers(column) for column in points.places.T]
    classes = points.classes if points else None
    return {
        **vars(answer),
        "status": f"{answer.status} {points.note if points else ''}".strip(),
        "view": state["view"],
        "places": places,
        "original": points.n_original if points else 0,
        "classes": classes,
        "labels": distinct_labels(classes or (), 16),
    }


def panels_for(state: State, table: UserTable | None) -> list[dict[str, Any]]:
    try:
        with collecting_warnings(), np.errstate(all="ignore"):
            return [vars(panel) for panel in _VIEWS[state["view"]].panels(state, points_for(state, table))]
    except InputError:  # the main answer has said why
        return []
