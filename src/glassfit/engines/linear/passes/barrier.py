"""The interior-point method's arithmetic on each row.

`state` has a row for each of: the residual, its slope a, its parts `above` and `below` zero, and a's
distances to its high and low bound. `step` has the changes of a, `above` and `below`.
"""

from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import loop, summing_loop


@loop
def aim_rows(
    state: Floats, softness: Floats, weight: Floats, step: Floats, centre: float, out: Floats
) -> None:
    """Aim at products of `centre`, allowing for those of `step`.

    `out` receives the targets of `above` and `below`, how easily a moves, and the row's part in the normal
    equations: its curvature and its pull.
    """
    residuals, slopes, above, below, to_high, to_low = (
        state[0],
        state[1],
        state[2],
        state[3],
        state[4],
        state[5],
    )
    ups, downs, eases, curvatures, pulls = out[0], out[1], out[2], out[3], out[4]
    for i in range(len(weight)):
        ups[i] = (centre + step[1, i] * step[0, i]) / to_high[i]
    for i in range(len(weight)):
        downs[i] = (centre - step[2, i] * step[0, i]) / to_low[i]
    for i in range(len(weight)):
        eases[i] = 1 / (softness[i] + above[i] / to_high[i] + below[i] / to_low[i])
    for i in range(len(weight)):
        miss = residuals[i] - softness[i] * slopes[i] - ups[i] + downs[i]
        curvatures[i], pulls[i] = weight[i] * eases[i], weight[i] * (slopes[i] + eases[i] * miss)


@loop
def step_rows(
    state: Floats, softness: Floats, aims: Floats, scores: Floats, step: Floats
) -> tuple[float, float]:
    """The step for this change of the scores. Returns its largest primal and dual fall, as shares."""
    residuals, slopes, above, below, to_high, to_low = (
        state[0],
        state[1],
        state[2],
        state[3],
        state[4],
        state[5],
    )
    primal = dual = 0.0
    for i in range(len(scores)):
        change = aims[2, i] * (residuals[i] - softness[i] * slopes[i] - aims[0, i] + aims[1, i] - scores[i])
        rise, fall = change / to_high[i], change / to_low[i]
        up, down = aims[0, i] + above[i] * (rise - 1), aims[1, i] - below[i] * (fall + 1)
        step[0, i], step[1, i], step[2, i] = change, up, down
        if -up > primal * above[i] or -down > primal * below[i]:
            primal = max(-up / above[i], -down / below[i])
        if rise > dual or -fall > dual:
            dual = max(rise, -fall)
    return primal, dual


@summing_loop
def gap_after(state: Floats, weight: Floats, step: Floats, primal: float, dual: float) -> float:
    above, below, to_high, to_low, gap = state[2], state[3], state[4], state[5], 0.0
    for i in range(len(weight)):
        upper = (above[i] + primal * step[1, i]) * (to_high[i] - dual * step[0, i])
        gap += weight[i] * (upper + (below[i] + primal * step[2, i]) * (to_low[i] + dual * step[0, i]))
    return gap


@loop
def move_rows(state: Floats, scores: Floats, step: Floats, primal: float, dual: float) -> None:
    changes = scores, step[0], step[1], step[2], step[0], step[0]
    for k, length in enumerate((-primal, dual, primal, primal, -dual, dual)):
        own, change = state[k], changes[k]
        for i in range(len(own)):
            own[i] += length * change[i]
