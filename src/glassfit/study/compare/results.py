"""The results of `compare`: what the settings scored over their seeds, overall and by slice."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.data.problem import Problem
from glassfit.study.data.splits import Fold
from glassfit.study.evaluation.baselines import Baselines
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.evaluation.slices import FEWEST_ROWS, find_slices
from glassfit.study.evaluation.uncertainty import (
    Difference,
    fold_spread,
    negligible_loss,
    pair_level,
    paired_difference,
)
from glassfit.study.postprocess.policy import Policy
from glassfit.study.selection.candidates import own_estimator, shape_of
from glassfit.study.selection.cross_validation import FoldFit
from glassfit.study.wording import figure, joined

_NOTICEABLE = 0.1  # of the target's standard deviation
_CURVES = pl.Schema(
    {"setting": pl.String(), "seed": pl.Int64(), "step": pl.Int64()}
    | dict.fromkeys(("train_loss", "validation_loss", "leaves"), pl.Float64())
)
_FACTS = pl.Schema(
    dict.fromkeys(("best_step", "trees", "support_vectors", "size_bytes"), pl.Int64())
    | dict.fromkeys(("mean_leaves", "mean_depth", "latency_ms", "fit_seconds"), pl.Float64())
    | dict.fromkeys(("cost", "review_share"), pl.Float64())
)
_SLICE = pl.Schema({"column": pl.String(), "value": pl.String(), "rows": pl.Int64()})
_DIFFERENCE = ("difference", "difference_low", "difference_high")


class SeedRun(NamedTuple):
    """One fit, without its model."""

    seed: int
    predicted: Floats
    facts: dict[str, Any]
    steps: pl.DataFrame | None


def describe_run(seed: int, fit: FoldFit, latency_ms: float | None, size_bytes: int | None) -> SeedRun:
    model = own_estimator(fit.model)
    facts = shape_of(model) | {
        "latency_ms": latency_ms,
        "size_bytes": size_bytes,
        "fit_seconds": fit.seconds,
    }
    if model is None:
        return SeedRun(seed, fit.predicted, facts, None)
    trace, steps = model.trace_, model.trace_.steps
    if "leaves" in steps.columns:
        facts["mean_leaves"] = steps.filter(pl.col("step").is_between(1, trace.best_step))["leaves"].mean()
    return SeedRun(seed, fit.predicted, facts | {"best_step": trace.best_step}, steps)


class SeedResults:
    """Intervals allow both for the validation rows and for the seeds."""

    def __init__(
        self,
        runs: dict[str, list[SeedRun]],
        problem: Problem,
        fold: Fold,
        metric: Metric,
        policy: Policy | None,
    ) -> None:
        self._runs, self._metric, self._task = runs, metric, problem.task
        self._once = problem.held_out([fold], policy=policy)
        self._n_seeds = len(next(iter(runs.values())))
        self._held = self._once.for_seeds(self._n_seeds)
        self._predicted = {name: np.concatenate([run.predicted for run in own]) for name, own in runs.items()}
        self._losses = {name: self._losses_in(name, np.arange(len(fold.held))) for name in runs}
        constant = Baselines(problem.task, problem.metadata, [fold]).predictions()
        self._negligible = negligible_loss(
            metric, self._once, metric.losses(self._once, constant), problem.task
        )
        self.constant_cost = self._decided(constant).get("cost")
        self._slices = find_slices(problem, self._once)
        self._means = {name: self._held.mean(losses) for name, losses in self._losses.items()}
        self.best = min(runs, key=self._means.__getitem__)
        self._gaps = {
            name: paired_difference(
                metric, self._held, losses, self._losses[self.best], self._negligible, pair_level(len(runs))
            )
            for name, losses in self._losses.items()
        }
        self.tied = [name for name, gap in self._gaps.items() if not gap.worse]

    def _losses_in(self, name: str, at: Ints) -> Floats:
        """Seed by seed, since a metric such as F1 is not the mean of its rows."""
        part = self._once.part(at)
        return np.concatenate([self._metric.losses(part, run.predicted[at]) for run in self._runs[name]])

    def reason(self) -> str:
        return self._main_reason() + self._cheaper_rival()

    def _cheaper_rival(self) -> str:
        """The metric chooses the best, so say if the user's costs would choose another."""
        if (policy := self._held.policy) is None:
            return ""
        costs = {name: policy.incurred(self._held.labels, own) for name, own in self._predicted.items()}
        cheapest = min(costs, key=lambda name: self._held.mean(costs[name]))
        saved = costs[self.best] - costs[cheapest]
        if (saving := self._held.mean(saved)) <= self._held.margin(saved, pair_level(len(costs))):
            return ""
        return f" At your costs, {cheapest} is cheaper than {self.best} by {figure(saving, 3)} a row."

    def _decided(self, predicted: Floats) -> dict[str, float]:
        if (policy := self._once.policy) is None:
            return {}
        cost = {"cost": self._once.mean(policy.incurred(self._once.labels, predicted))}
        reviewed = policy.decide(predicted)[1]
        return cost if policy.review_cost is None else cost | {"review_share": self._once.mean(reviewed)}

    def _main_reason(self) -> str:
        label = self._metric.label
        if len(self._runs) == 1:
            return f"Only {self.best} ran, so the seeds alone differ."
        if len(self.tied) > 1:
            names = [f"({name})" if "," in name else name for name in self.tied]
            return f"{joined(names)} are tied on {label}."
        rival = sorted(self._means, key=self._means.__getitem__)[1]
        return f"{self.best} beats {rival} {self._gaps[rival].lead_text(label)}."

    def run_frame(self) -> pl.DataFrame:
        rows = [
            {"setting": name, "seed": run.seed, "score": self._metric.score(self._once, run.predicted)}
            | run.facts
            | self._decided(run.predicted)
            for name, own in self._runs.items()
            for run in own
        ]
        return pl.DataFrame(rows, {"setting": pl.String, "seed": pl.Int64, "score": pl.Float64, **_FACTS})

    def curves(self) -> pl.DataFrame:
        frames = [pl.DataFrame(schema=_CURVES)]
        for name, own in self._runs.items():
            for run in own:
                if run.steps is not None:
                    steps = run.steps.with_columns(setting=pl.lit(name), seed=run.seed)
                    frames.append(steps.select(column for column in _CURVES if column in steps.columns))
        return pl.concat(frames, how="diagonal_relaxed").cast(_CURVES)

    def summary(self) -> pl.DataFrame:
        means = self.run_frame().group_by("setting", maintain_order=True).agg(pl.col(*_FACTS).mean())
        rows = [
            {
                "setting": name,
                "status": "worse" if gap.worse else "tied" if len(self.tied) > 1 else "best",
                "score": self._metric.show(self._means[name]),
                "spread": fold_spread(self._metric, self._held, self._predicted[name]),
                **dict(zip(_DIFFERENCE, gap[:3], strict=True)),
                **self._worst_slice(name),
                "changed_share": self._changed_share(name),
            }
            for name, gap in self._gaps.items()
        ]
        types = dict.fromkeys(("spread", "worst_slice_score", "changed_share"), pl.Float64)
        frame = pl.DataFrame(rows, schema_overrides={**types, "worst_slice": pl.String})
        return frame.join(means, on="setting", maintain_order="left")

    def _changed_share(self, name: str) -> float | None:
        """The share of rows whose decision, or noticeably whose number, depends on the seed."""
        if self._n_seeds < 2:
            return None
        predicted = self._predicted[name]
        if self._task.is_regression:
            by_seed = self._task.middle(predicted).reshape(self._n_seeds, -1)
            changed = np.ptp(by_seed, axis=0) > _NOTICEABLE * self._once.y.std()
            return self._once.mean(changed)
        decided, reviewed = self._held.decide(predicted)
        decided[reviewed] = -1
        return self._once.mean(np.ptp(decided.reshape(self._n_seeds, -1), axis=0) > 0)

    def _under_every_seed(self, at: Ints) -> Ints:
        return (at + len(self._once.y) * np.arange(self._n_seeds)[:, None]).ravel()

    @cached_property
    def slice_scores(self) -> pl.DataFrame:
        rows = []
        for name in self._runs:
            for column, value, at in self._slices:
                part = self._held.part(self._under_every_seed(at))
                score = self._metric.show(part.mean(self._losses_in(name, at)))
                rows.append((name, column, value, len(at), score))
        schema: dict[str, Any] = {"setting": pl.String, **_SLICE, "score": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row").fill_nan(None)

    def _worst_slice(self, name: str) -> dict[str, Any]:
        own = self.slice_scores.filter(pl.col("setting") == name).drop_nulls("score")
        large = own.filter(pl.col("rows") >= min(FEWEST_ROWS, len(self._once.y) // 5))
        if not large.height:
            return {"worst_slice": None, "worst_slice_score": None}
        worst = large.sort("score", descending=not self._metric.higher_is_better).row(0, named=True)
        return {"worst_slice": f"{worst['column']} = {worst['value']}", "worst_slice_score": worst["score"]}

    def regressions(self) -> pl.DataFrame:
        """The best setting is held against each other, and each against the first."""
        first = next(iter(self._runs))
        best_against_each = [(self.best, name) for name in self._runs]
        pairs = dict.fromkeys(best_against_each + [(name, first) for name in self._runs])
        better = [(name, other) for name, other in pairs if self._means[name] < self._means[other]]
        slices = [part for part in self._slices if len(part.at) >= FEWEST_ROWS]
        level = 1 - 0.1 / max(1, len(slices) * len(better))  # one-sided, for all of them together
        rows = [
            (name, other, column, value, len(at), *gap[:3])
            for name, other in better
            for column, value, at in slices
            if (gap := self._gap_within(at, name, other, level)) and gap.worse
        ]
        schema: dict[str, Any] = {
            "setting": pl.String,
            "against": pl.String,
            **_SLICE,
            **dict.fromkeys(_DIFFERENCE, pl.Float64),
        }
        return pl.DataFrame(rows, schema, orient="row")

    def _gap_within(self, at: Ints, name: str, other: str, level: float) -> Difference | None:
        part = self._held.part(self._under_every_seed(at))
        mine, theirs = (self._losses_in(own, at) for own in (name, other))
        if np.isnan(mine + theirs).any():
            return None
        return paired_difference(self._metric, part, mine, theirs, self._negligible, level)
