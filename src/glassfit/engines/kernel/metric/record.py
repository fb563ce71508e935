"""The trace of a fit that learned its metric: the constant, each round, and then the fit on all rows."""

from dataclasses import replace

import numpy as np

from glassfit.engines.kernel.metric.learn import LearnedMetric
from glassfit.engines.kernel.metric.sample import LEAST_ROWS
from glassfit.trace.record import Choice, Trace, numbered_steps


def with_rounds(solved: Trace, learned: LearnedMetric, unit: float) -> Trace:
    """`solved` is the trace of the last fit. The rounds' losses are in squares of `unit`."""
    rounds, held, losses = learned.rounds, learned.scores, solved.history["train_loss"]
    constant = float(np.average((held.targets**2).mean(axis=1), weights=held.weight)) if held else np.nan
    shares = {id(each): share for each, share in zip(learned.kept, learned.kernel.shares, strict=True)}
    history = numbered_steps(
        train_loss=[losses[0], *(each.train_loss * unit * unit for each in rounds), losses[-1]],
        validation_loss=[
            loss * unit * unit for loss in (constant, *(r.validation_loss for r in rounds), np.nan)
        ],
        metric=["none", *(each.metric.norm for each in rounds), "final"],
        alpha=[np.nan, *(each.alpha for each in rounds), solved.details["alpha"]],
        share=[np.nan, *(shares.get(id(each), 0.0) for each in rounds), np.nan],
    )
    steps = " and ".join(str(step) for step, each in enumerate(rounds, 1) if id(each) in shares)
    if held:
        reason = f"step{'s' * (len(shares) > 1)} {steps} did best on {len(held.weight):,} validation rows"
        message = f"Learned the metric in {len(rounds)} rounds."
        if learned.was_cut_short:
            message = f"The time limit ended the learning of the metric after round {len(rounds)}."
    else:
        reason = f"with under {LEAST_ROWS} rows to learn from, all columns weigh the same"
        message = "There are too few rows to learn a metric."
    return replace(
        solved,
        solver=f"learned metric, then {solved.solver}",
        history=history,
        best_step=len(rounds) + 1,
        stop_reason="time_limit" if learned.was_cut_short else solved.stop_reason,
        stop_message=f"{message} {solved.stop_message}",
        choices=(Choice("kernel", repr(learned.kernel), reason), *solved.choices),
        details={**solved.details, "iterations": len(losses) - 1},
        validation_looks=len(rounds) if held else 0,
    )
