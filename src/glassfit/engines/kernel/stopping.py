"""Why an iterative kernel solver stops."""

from glassfit.runtime.progress import out_of_time

ENDINGS = {
    "converged": "Converged",
    "max_iter": "Reached max_iter",
    "stalled": "Reached the limit of rounding",
    "time_limit": "Ran out of time",
}


def stop_reason(converged: bool, at_max_iter: bool, stalled: bool = False) -> str | None:
    """The first of `ENDINGS` that applies, or `None` to go on."""
    holds = converged, at_max_iter, stalled, out_of_time()
    return next((reason for reason, applies in zip(ENDINGS, holds, strict=True) if applies), None)
