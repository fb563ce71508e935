"""One forest from two, the later of which was grown on the scores of the earlier."""

from dataclasses import fields, replace

import numpy as np

from glassfit.engines.boosting.features.binning import Binning
from glassfit.engines.boosting.features.derived import Derived
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND
from glassfit.runtime.arrays import Int32s

_MAX_EDGES = 254


def join(earlier: Forest, later: Forest) -> Forest:
    """The earlier's derived features keep their places. Features that can share their bins do."""
    derived, binnings = list(earlier.derived), list(earlier.binnings)
    sources = [earlier.n_columns + _place_among(derived, feature) for feature in later.derived]
    by_source: dict[int, list[int]] = {}
    for at, binning in enumerate(binnings):
        by_source.setdefault(binning.source, []).append(at)
    places = []
    for binning in later.binnings:
        if binning.source >= later.n_columns:
            binning = replace(binning, source=sources[binning.source - later.n_columns])
        places.append(_share_bins(binnings, by_source.get(binning.source, []), binning))

    splits = np.concatenate(
        [
            _splits_on(binnings, list(range(len(earlier.binnings))), earlier),
            _splits_on(binnings, places, later),
        ]
    )
    order = np.argsort([binning.source for binning in binnings], kind="stable")
    splits[:, FEATURE] = order.argsort()[splits[:, FEATURE]]
    splits[len(earlier.splits) :, CUT] += len(earlier.sets) * (later.splits[:, KIND] == CATEGORY)
    return replace(
        earlier,
        derived=tuple(derived),
        binnings=tuple(binnings[at] for at in order),
        tree_starts=np.concatenate([earlier.tree_starts[:-1], later.tree_starts + earlier.tree_starts[-1]]),
        splits=splits,
        sets=np.concatenate([earlier.sets, later.sets]),
        gains=np.concatenate([earlier.gains, later.gains]),
        values=np.concatenate([each.values for each in (earlier, later) if each.n_trees] or [later.values]),
        covers=np.concatenate([earlier.covers, later.covers]),
        learning_rate=later.learning_rate,
    )


def _place_among(known: list[Derived], feature: Derived) -> int:
    """Its position, once it has been added if it is new."""
    for at, other in enumerate(known):
        names = [field.name for field in fields(other)] if type(other) is type(feature) else []
        if names and all(np.array_equal(getattr(other, name), getattr(feature, name)) for name in names):
            return at
    known.append(feature)
    return len(known) - 1


def _share_bins(binnings: list[Binning], candidates: list[int], binning: Binning) -> int:
    """The position of a binning that now has all its cuts: one of the candidates, or else a new one."""
    for at in candidates:
        edges = np.union1d(binnings[at].edges, binning.edges)
        if len(edges) <= _MAX_EDGES and np.array_equal(binnings[at].level_codes, binning.level_codes):
            binnings[at] = replace(binning, edges=edges)
            return at
    binnings.append(binning)
    return len(binnings) - 1


def _splits_on(binnings: list[Binning], places: list[int], forest: Forest) -> Int32s:
    """A forest's splits, with its features at those places and each cut at the same threshold."""
    cuts = np.zeros((len(places), 256), np.uint8)
    for feature, (own, place) in enumerate(zip(forest.binnings, places, strict=True)):
        edges = binnings[place].edges
        cuts[feature, 1 : len(own.edges) + 2] = np.append(edges.searchsorted(own.edges), len(edges)) + 1
    splits = forest.splits.copy()
    numeric = splits[:, KIND] != CATEGORY
    splits[numeric, CUT] = cuts[splits[numeric, FEATURE], splits[numeric, CUT]]
    splits[:, FEATURE] = np.array(places, np.int32)[splits[:, FEATURE]]
    return splits
