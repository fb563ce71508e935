"""Why a model got worse: the inputs moved, or their relation to the outcome did."""

from typing import NamedTuple

import numpy as np

from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.errors import listing
from glassfit.study.evaluation.slices import FEWEST_ROWS
from glassfit.study.monitoring.inputs import Shift, moved_back, output_names, outputs_of, some_of
from glassfit.study.monitoring.performance import MATERIAL
from glassfit.study.monitoring.rows import NewRows

_LITTLE = 1 / 3
_ROWS_A_BIN, _MOST_BINS = 100, 10


class Cause(NamedTuple):
    """`kind` is `inputs`, `relation` or `both`."""

    kind: str
    text: str
    remedy: str


def find_cause(rows: NewRows, at: Ints, shifts: list[Shift], is_familiar: Flags, has_moved: bool) -> Cause:
    """Of the rows `at`, which have outcomes. `has_moved` is whether the inputs did, in any way."""
    target, shifts = repr(rows.study.target), [shift for shift in shifts if shift.matters]
    again = " as in training; if so, fit again on recent rows."
    refit = f"Check that {target} is recorded{again}"
    if not shifts and not has_moved:
        text = f"The inputs are as they were in training, so it is their relation to {target} that changed."
        return Cause("relation", text, refit)
    names = listing([shift.column for shift in shifts], 3)
    moved = f"The inputs moved{f' ({names})' if shifts else ''}"
    if shifts and _is_mended(rows, at, shifts):
        text = (
            f"{moved}, and the outcomes did not follow: with those columns moved back, most of the harm goes."
        )
        return Cause("inputs", text, f"Check the units and the source of {names} before fitting again.")
    at = at[is_familiar[at]]
    if len(at) >= FEWEST_ROWS and _is_worse_than_like_rows(rows, at):
        text = (
            f"{moved}, but that is not all: rows inside the training range do worse than held-out rows with "
            f"like predictions, so the relation to {target} has probably changed too."
        )
        return Cause(
            "both", text, f"Check that {names} and {target} are recorded{again}" if shifts else refit
        )
    text = f"{moved}, which may be the whole cause: nothing shows that the relation to {target} changed."
    check = f"Check the units and the source of {names}; if the change is real, fit" if shifts else "Fit"
    return Cause("inputs", text, f"{check} again with rows like these among the training rows.")


def _losses(rows: NewRows, at: Ints, predicted: Floats) -> Floats:
    """As `study.validation` has them: of a row's whole exposure."""
    own = rows.metadata.take(at)
    return own.totals(rows.study._task.loss._row_losses(own.per_unit().target, predicted))


def _is_mended(rows: NewRows, at: Ints, shifts: list[Shift]) -> bool:
    """Whether moving the columns back measurably helps, and leaves little of the harm, or none to measure."""
    some = some_of(at, len(at))
    usual = {shift.position: moved_back(rows, shift.position, at)[some] for shift in shifts}
    at, promised = at[some], rows.study.validation["loss"].to_numpy()
    now, mended = (_losses(rows, at, own) for own in (rows.predicted(at), rows.predicted_with(at, usual)))
    held, gains = rows.held_out(at).totals, np.sqrt(now) - np.sqrt(mended)  # roots, since losses are skewed
    by_chance = np.hypot(held.margin(mended), 3 * promised.std() / np.sqrt(len(promised)))
    left, harm = mended.mean() - promised.mean(), now.mean() - promised.mean()
    return bool(held.mean(gains) > held.margin(gains) and left < max(by_chance, _LITTLE * harm))


def _is_worse_than_like_rows(rows: NewRows, at: Ints) -> bool:
    """Each row's loss against the mean held-out loss at its prediction, since some predictions are harder."""
    study, predicted, names = rows.study, rows.predicted(at), output_names(rows)
    if study.exposure:  # a row's loss follows its total
        names = ["prediction" if "prediction" in study.validation.columns else names[0]]
    before = np.max([study.validation[name].to_numpy() for name in names], axis=0)
    now = outputs_of(rows, rows.metadata.take(at).totals(predicted)).max(axis=1)
    n_bins = int(np.clip(len(before) // _ROWS_A_BIN, 2, _MOST_BINS))
    edges = np.quantile(before, np.arange(1, n_bins) / n_bins)
    bins, held_out = edges.searchsorted(before), study.validation["loss"].to_numpy()
    sizes, bins_now = np.maximum(np.bincount(bins, minlength=n_bins), 1), edges.searchsorted(now)
    usual = np.bincount(bins, held_out, n_bins) / sizes
    excess, expected, held = (
        _losses(rows, at, predicted) - usual[bins_now],
        usual[bins_now].mean(),
        rows.held_out(at),
    )
    # The usual losses are estimates too, most of all in the bins to which the rows have moved.
    influence = (held_out - usual[bins]) * (np.bincount(bins_now, minlength=n_bins) / len(at) / sizes)[bins]
    margin = np.hypot(held.totals.margin(excess), 2 * np.linalg.norm(influence))
    return bool(held.totals.mean(excess) > max(margin, (MATERIAL - 1) * expected))
