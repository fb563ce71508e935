"""The leaderboard: ties are called ties, and the simplest tied model wins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from glassfit.estimators.families import FAMILIES
from glassfit.estimators.task import Task
from glassfit.inspection.checks.fit.baseline import HEAVY_TAIL, rank_agreement, surely_ranks, tail_share
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.study.evaluation.held_out import LEVEL, HeldOut
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.evaluation.uncertainty import (
    Difference,
    fold_spread,
    negligible_loss,
    pair_level,
    paired_difference,
)
from glassfit.study.selection.candidates import Baseline, shape_of
from glassfit.study.selection.cross_validation import OUT_OF_TIME, Entry
from glassfit.study.selection.racing import Dropout
from glassfit.study.wording import figure, joined, size_text

# Only one direction matters here. By a loss, a model fitted to noise also tends to lose to a constant;
# by a share such as AUC it draws, so that needs the stricter level.
_AGAINST_BASELINE, _SHARE_AGAINST_BASELINE = 0.8, 0.9
_FLOATS = ("score", "spread", "difference", "difference_low", "difference_high")
_COLUMNS = pl.Schema(
    {"model": pl.String(), "chosen": pl.Boolean(), "status": pl.String()}
    | dict.fromkeys(_FLOATS, pl.Float64())
    | {"training_rows": pl.Int64(), "trees": pl.Int64(), "mean_depth": pl.Float64()}
    | {"support_vectors": pl.Int64(), "latency_ms": pl.Float64(), "size_bytes": pl.Int64()}
    | {"fit_seconds": pl.Float64(), "objective": pl.String(), "note": pl.String()}
)


@dataclass(frozen=True)
class ServingLimits:
    max_latency: float | None = None
    max_size: float | None = None

    def breach(self, entry: Entry) -> str | None:
        if self.max_latency and entry.latency_ms and entry.latency_ms > self.max_latency:
            return f"{figure(entry.latency_ms, 2)} ms a row is over the limit of {self.max_latency:g} ms"
        if self.max_size and entry.size_bytes and entry.size_bytes > self.max_size:
            return f"{size_text(entry.size_bytes)} is over the limit of {size_text(self.max_size)}"
        return None


class Leaderboard:
    """The entries, compared. The constant is first, then any naive forecasts, then our families.

    A blend competes only once it is measurably better than the family that would win, or alone with
    `only_blend`.
    """

    def __init__(
        self,
        entries: list[Entry],
        held: HeldOut,
        metric: Metric,
        task: Task,
        limits: ServingLimits,
        only_blend: bool = False,
    ) -> None:
        self.entries, self._held, self._metric, self._limits = entries, held, metric, limits
        self._losses: dict[str, Floats] = {
            entry.name: metric.losses(held, entry.predicted)
            for entry in entries
            if entry.predicted is not None
        }
        self._task = task
        self._negligible = negligible_loss(metric, held, self._losses["baseline"], task)
        self._baselines = {entry.name for entry in entries if isinstance(entry.candidate, Baseline)}
        blend = next((entry for entry in entries if entry.is_blend), None)
        families = [blend] if blend and only_blend else [entry for entry in entries if entry.name in FAMILIES]
        self._eligible = [entry for entry in families if not (self._obstacle(entry) or entry.dropout)]
        if not self._eligible:
            if len({entry.fault for entry in families}) == 1 and families[0].fault:
                raise InputError(families[0].fault)
            causes = (f"{entry.name}: {str(self._obstacle(entry)).rstrip('.')}" for entry in families)
            raise InputError(f"Every model is ruled out ({'; '.join(causes)}).")
        self.best = min(self._eligible, key=lambda entry: self.mean_loss(entry.name))
        if blend and not self._obstacle(blend) and self._overtakes(blend):
            self._eligible, self.best = [*self._eligible, blend], blend

    def _overtakes(self, blend: Entry) -> bool:
        is_lowest = self.mean_loss(blend.name) < self.mean_loss(self.best.name)
        return is_lowest and self.difference(self._find_tied()[0].name, blend.name).worse

    def mean_loss(self, name: str) -> float:
        return self._held.mean(self._losses[name])

    def _obstacle(self, entry: Entry) -> str | None:
        return entry.fault or self._limits.breach(entry)

    def difference(self, name: str, other: str) -> Difference:
        mine, theirs = self._losses[name], self._losses[other]
        # The allowance for overlapping folds is generous enough to cover picking the best of three.
        level = LEVEL if np.ptp(self._held.fold) else pair_level(len(self._eligible))
        if self._baselines & {name, other}:
            level = _SHARE_AGAINST_BASELINE if self._metric.share else _AGAINST_BASELINE
        return paired_difference(self._metric, self._held, mine, theirs, self._negligible, level)

    @cached_property
    def tied(self) -> list[Entry]:
        """The best, and the families that cannot be told from it."""
        return self._find_tied()

    def _find_tied(self) -> list[Entry]:
        return [entry for entry in self._eligible if not self.difference(entry.name, self.best.name).worse]

    @cached_property
    def _useful(self) -> list[Entry]:
        return [entry for entry in self.tied if self.difference(entry.name, "baseline").better]

    @cached_property
    def _best_ranking(self) -> list[Entry]:
        """The tied model that best ranks a heavy-tailed target, on which losses tell models apart poorly."""
        held, constant = self._held, self.entries[0].predicted
        if self._task.is_classification or tail_share(self._losses["baseline"] * held.weight) < HEAVY_TAIL:
            return []
        assert constant is not None
        middle = self._task.middle
        moves = [
            (each, middle(each.predicted - constant)) for each in self.tied if each.predicted is not None
        ]
        best, moved = max(moves, key=lambda pair: rank_agreement(held.y, pair[1]))
        return [best] if surely_ranks(held.y, moved, len(np.unique(held.cluster))) else []

    @property
    def beats_baseline(self) -> bool:
        return bool(self._useful)

    @property
    def chosen(self) -> Entry:
        """A model that might be no better than a constant never wins over one that surely is."""
        return (self._useful or self._best_ranking or self.tied)[0]

    def reason(self) -> str:
        sentences = [self._main_reason()]
        if self.chosen.is_blend:
            sentences.append(f"It is {self.chosen.candidate.note}.")
        for entry in self.entries[1:]:
            if (
                (entry.name in FAMILIES or entry.is_blend)
                and entry.fault is None
                and (breach := self._limits.breach(entry))
            ):
                sentences.append(f"{entry.name.capitalize()} is ruled out: {breach}.")
            elif entry.fault == OUT_OF_TIME or entry.was_cut_short:
                sentences.append(f"{entry.name.capitalize()} ran out of time.")
        competing = {entry.name for entry in self._eligible}
        others = [entry for entry in self.entries[1:] if entry.name not in competing]
        for entry in others:
            is_out = (entry.name in FAMILIES or entry.is_blend) and self._obstacle(entry)
            if (
                not is_out
                and entry.name in self._losses
                and self.difference(entry.name, self.chosen.name).better
            ):
                sentences.append(f"{self._subject(entry)} does measurably better.")
        return " ".join(sentences)

    def _subject(self, entry: Entry) -> str:
        if entry.is_blend:
            return "The blend"
        if entry.name in FAMILIES:
            return f"{entry.name.capitalize()} alone"
        return f"The {'naive forecast' if entry.name in self._baselines else 'challenger'} {entry.name}"

    def _main_reason(self) -> str:
        chosen, label = self.chosen.name, self._metric.label
        tied = joined([entry.name for entry in self.tied])
        if not self.beats_baseline:
            if self._best_ranking:
                return f"A few rows sway {label} too much to choose by it, and {chosen} ranks the rows best."
            if len(self._eligible) == 1:
                return f"{chosen.capitalize()} does not measurably beat the constant baseline on {label}."
            return f"No model measurably beats the constant baseline on {label}, so the choice means little."
        if len(self.tied) > 1:
            which = "the simpler" if len(self.tied) == 2 else "the simplest"
            if self.chosen is not self.tied[0]:
                which = "the simplest that surely beats the baseline"
            return f"{tied.capitalize()} are tied on {label}, and {chosen} is {which}."
        rivals = [entry.name for entry in self._eligible if entry is not self.best] or ["baseline"]
        rival = min(rivals, key=self.mean_loss)
        beaten = "the baseline" if rival == "baseline" else rival
        return f"{chosen.capitalize()} beats {beaten} {self.difference(rival, chosen).lead_text(label)}."

    def frame(self, training_rows: int) -> pl.DataFrame:
        return pl.DataFrame([self._row(entry, training_rows) for entry in self.entries], _COLUMNS)

    def _row(self, entry: Entry, training_rows: int) -> dict[str, object]:
        row: dict[str, object] = {
            "model": entry.name,
            "chosen": entry is self.chosen,
            "status": "skipped" if entry.fault == OUT_OF_TIME or entry.candidate.sits_out else "failed",
            "note": self._obstacle(entry) or entry.candidate.note,
        }
        if entry.dropout:
            difference = self._early_gap(entry.dropout)
            score = self._metric.show(self.mean_loss(self.best.name)) + difference.value
            row |= {"status": "worse", "score": score, "note": self.why_dropped(entry.dropout)}
        elif entry.predicted is not None:
            difference = self.difference(entry.name, self.best.name)
            row |= {
                "status": self._status(entry, difference),
                "score": self._metric.show(self.mean_loss(entry.name)),
                "spread": fold_spread(self._metric, self._held, entry.predicted),
            }
        else:
            return row
        return {
            **row,
            **shape_of(entry.estimator),
            "difference": difference.value,
            "difference_low": difference.low,
            "difference_high": difference.high,
            "training_rows": training_rows,
            "latency_ms": entry.latency_ms,
            "size_bytes": entry.size_bytes,
            "fit_seconds": entry.fit_seconds,
        }

    def _early_gap(self, dropout: Dropout) -> Difference:
        """Its gap to the best, on the rows that it scored."""
        assert self.best.predicted is not None
        at = np.arange(len(self._held.y))[-len(dropout.predicted) :]
        held, metric = self._held.part(at), self._metric
        mine, best = metric.losses(held, dropout.predicted), metric.losses(held, self.best.predicted[at])
        return paired_difference(metric, held, mine, best, self._negligible)

    def why_dropped(self, dropout: Dropout) -> str:
        n_folds = len(self._held.by_fold())
        return (
            f"dropped after {dropout.n_folds} of {n_folds} folds, far behind {dropout.leader}; "
            "its score is the best one plus its gap on those rows"
        )

    def _status(self, entry: Entry, difference: Difference) -> str:
        if self._limits.breach(entry):
            return "ruled out"
        if entry is not self.best:
            return "worse" if difference.worse else "better" if difference.better else "tied"
        others = [name for name in self._losses if name != entry.name]
        # A blend that is mostly the best family is bound to tie with it.
        admitted = {
            other.name for other in self.entries if not (self._limits.breach(other) or other.is_blend)
        }
        ahead = all(self.difference(name, entry.name).worse for name in others if name in admitted)
        return "best" if ahead else "tied"
