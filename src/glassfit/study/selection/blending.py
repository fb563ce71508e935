"""The blend's entry: weights from the families' out-of-fold predictions, at no further fit.

Its own out-of-fold predictions use, in each fold, weights that were chosen on the other folds alone. So its
score pays for the choice, as a family's pays for its fit.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from scipy.special import softmax

from glassfit.estimators.blend import BlendClassifier, BlendRegressor, weights_text
from glassfit.estimators.families import BLEND, FAMILIES
from glassfit.losses.links import INVERSE_LINKS, LINKS
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.study.data.problem import Problem
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric, metrics_for
from glassfit.study.selection.candidates import Candidate
from glassfit.study.selection.cross_validation import Entry, measure
from glassfit.study.selection.leaderboard import ServingLimits

Shares = tuple[int, ...]  # of `_PARTS`, one for each member

_PARTS, _STEPS = 20, (4, 1)  # so weights are multiples of 5%
_SEARCHED_CELLS = 400_000
_SMALLEST_PROBABILITY = 1e-300
_TOO_FEW = "It needs two families that met every fold."


def blend_entries(
    entries: list[Entry], problem: Problem, held: HeldOut, metric: Metric, is_asked_for: bool
) -> Iterator[Entry]:
    """The best blend; then, for a limit to fall back on, those of fewer families, the better first.

    Unless it was asked for, a blend takes two families that had all the time they needed.
    """
    members = [
        each for each in entries if _can_blend(each, problem) and (is_asked_for or not each.was_cut_short)
    ]
    fewest = 1 if is_asked_for else 2
    if any(entry.name == BLEND.name for entry in entries):
        if is_asked_for:
            raise InputError("A challenger is called 'blend', like the model that was asked for. Rename it.")
        return
    if len(members) < fewest:
        if not is_asked_for:
            yield Entry(Candidate(BLEND.name, BlendRegressor(), sits_out=_TOO_FEW), fault=_TOO_FEW)
        return
    search = _WeightSearch(_Mixer(members, problem), held, _smooth(metric, problem))
    everyone = tuple(range(len(members)))
    yield _entry(members, everyone, search, problem)
    subsets = [own for size in range(fewest, len(members)) for own in itertools.combinations(everyone, size)]
    tried = {search.best(everyone)}
    for subset in sorted(subsets, key=lambda subset: search.losses(search.best(subset)).sum()):
        if (shares := search.best(subset)) not in tried and np.count_nonzero(shares) >= fewest:
            tried.add(shares)
            yield _entry(members, subset, search, problem)


def first_within(blends: Iterator[Entry], limits: ServingLimits) -> Entry | None:
    """The first that keeps the limits; or else the very first, to be shown as ruled out."""
    first = next(blends, None)
    if first is None or not limits.breach(first):
        return first
    return next((blend for blend in blends if not limits.breach(blend)), first)


def beside_families(entries: list[Entry], blend: Entry | None) -> list[Entry]:
    """The entries, with the blend after the families and before any challengers."""
    at = 1 + max(at for at, entry in enumerate(entries) if entry.name in FAMILIES)
    return entries if blend is None else [*entries[:at], blend, *entries[at:]]


def _can_blend(entry: Entry, problem: Problem) -> bool:
    """Whether it met every fold, and can do all that a blend can. A classifier must give log odds."""
    family, model = FAMILIES.get(entry.name), entry.estimator
    if family is None or model is None or entry.predicted is None:
        return False
    return (
        family.can_explain and family.can_export and (problem.task.is_regression or model._link != "identity")
    )


def _smooth(metric: Metric, problem: Problem) -> Metric:
    """A share such as accuracy moves in jumps, and weights that chase those do not hold on new rows."""
    return metrics_for(problem.task)[0] if metric.share else metric


class _Mixer:
    """Predictions, as a study has them, to the raw scores that a blend averages, and back."""

    def __init__(self, members: list[Entry], problem: Problem) -> None:
        self._task, self._transform = problem.task, problem.target.transform
        self._link = members[0].model._link
        self.raw = np.array([self.to_raw(entry.predicted) for entry in members])

    def to_raw(self, predicted: Floats | None) -> Floats:
        assert predicted is not None
        if self._task.is_classification or self._link == "log":
            predicted = np.maximum(predicted, _SMALLEST_PROBABILITY)
        return (
            np.log(predicted)
            if self._task.is_classification
            else LINKS[self._link](self._transform.forward(predicted))
        )

    def mixed(self, shares: Shares, raw: Floats) -> Floats:
        """`raw` is (member, row, ...)."""
        mean = np.tensordot(np.array(shares) / _PARTS, raw, 1)
        if self._task.is_classification:
            return np.asarray(softmax(mean, axis=1))
        return self._transform.inverse(INVERSE_LINKS[self._link](mean))


class _WeightSearch:
    """Moves weight from one member to another while the loss falls. The folds' searches share their work."""

    def __init__(self, mixer: _Mixer, held: HeldOut, metric: Metric) -> None:
        self.mixer = mixer
        self.parts: list[Ints] = [own for _, own in held.cross_parts()]
        part_of = np.zeros(len(held.y), np.int64)
        for at, rows in enumerate(self.parts):
            part_of[rows] = at
        rows = np.arange(0, len(held.y), 1 + mixer.raw[0].size // _SEARCHED_CELLS)
        sample, raw, part_of = held.part(rows), mixer.raw[:, rows], part_of[rows]

        def losses(shares: Shares) -> Floats:
            by_row = metric.losses(sample, mixer.mixed(shares, raw))
            return np.asarray(np.bincount(part_of, sample.weight * by_row, len(self.parts)), np.float64)

        self.losses: Callable[[Shares], Floats] = cache(losses)

    def best(self, subset: Sequence[int], without_part: int | None = None) -> Shares:
        """It starts from the best single member, and the simplest of equals."""
        counted = np.arange(len(self.parts)) != without_part
        units = np.eye(len(self.mixer.raw), dtype=np.int64)

        def loss(shares: Ints) -> float:
            return float(self.losses(tuple(shares.tolist()))[counted].sum())

        shares = min((_PARTS * units[at] for at in subset), key=loss)
        moves = [units[to] - units[away] for to, away in itertools.permutations(subset, 2)]
        for step in _STEPS:
            while True:
                nearby = (own for move in moves if (own := shares + step * move).min() >= 0)
                better = min(nearby, key=loss, default=shares)
                if not loss(better) < loss(shares) - 1e-9 * abs(loss(shares)):
                    break
                shares = better
        return tuple(shares.tolist())

    def held_out_predictions(self, subset: Sequence[int]) -> Floats:
        mixer = self.mixer
        predicted = np.empty(mixer.raw.shape[1:])
        for at, rows in enumerate(self.parts):
            predicted[rows] = mixer.mixed(self.best(subset, without_part=at), mixer.raw[:, rows])
        return predicted


def _entry(members: list[Entry], subset: Sequence[int], search: _WeightSearch, problem: Problem) -> Entry:
    mixer, shares = search.mixer, search.best(subset)
    later = [
        None
        if any(each is None for each in own)
        else mixer.mixed(shares, np.array([*map(mixer.to_raw, own)]))
        for own in zip(*(entry.predicted_later for entry in members), strict=True)
    ]
    kept = [entry for entry, share in zip(members, shares, strict=True) if share]
    weights = [share / _PARTS for share in shares if share]
    kind = BlendRegressor if problem.task.is_regression else BlendClassifier
    estimators = [(entry.name, entry.candidate.estimator) for entry in kept]
    model = kind(estimators, weights)._hold({entry.name: entry.model for entry in kept})
    candidate = Candidate(BLEND.name, kind(estimators, weights), weights_text(model.weights_))
    seconds = sum(entry.fit_seconds or 0.0 for entry in kept)
    entry = Entry(
        candidate, model, search.held_out_predictions(subset), seconds, *measure(candidate, model, problem)
    )
    entry.was_cut_short, entry.predicted_later = any(each.was_cut_short for each in kept), later
    return entry
