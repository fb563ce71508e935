"""From the trees of a finished run to a forest that holds only what they use."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.binned import Features
from glassfit.engines.boosting.features.binning import Binning
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND, Tree
from glassfit.engines.boosting.tree.rules import BoosterSetup
from glassfit.runtime.arrays import Floats, Int32s


class FittedTree(NamedTuple):
    """`values` is (leaf, output) and includes the learning rate."""

    tree: Tree
    values: Floats
    covers: Floats


def assemble(fitted: list[FittedTree], features: Features, setup: BoosterSetup) -> Forest:
    trees = [each.tree for each in fitted]
    splits = np.concatenate([np.empty((0, 4), np.int32), *(tree.splits for tree in trees)])
    categorical = splits[:, KIND] == CATEGORY
    splits[categorical, CUT] = np.arange(categorical.sum())
    binnings, n_columns = _drop_unused(splits, features.binnings), len(features.columns.n_levels)

    sources = sorted({binning.source for binning in binnings if binning.source >= n_columns})
    renumbered = {source: n_columns + at for at, source in enumerate(sources)}
    return Forest(
        n_columns=n_columns,
        derived=tuple(features.derived[source - n_columns] for source in sources),
        binnings=tuple(replace(each, source=renumbered.get(each.source, each.source)) for each in binnings),
        tree_starts=np.cumsum([0, *(len(tree.splits) for tree in trees)], dtype=np.int32),
        splits=splits,
        sets=np.concatenate([np.empty((0, 32), np.uint8), *(tree.sets for tree in trees)]),
        gains=np.concatenate([np.empty(0), *(tree.gains for tree in trees)]),
        values=np.concatenate([each.values for each in fitted] or [np.empty((0, 1))]),
        covers=np.concatenate([np.empty(0), *(each.covers for each in fitted)]),
        base=setup.base,
        learning_rate=setup.settings.learning_rate,
        link=setup.loss.link,
    )


def _drop_unused(splits: Int32s, binnings: list[Binning]) -> list[Binning]:
    """Keep only the features and edges that some split uses, and renumber `splits` to match."""
    kept, splits[:, FEATURE] = np.unique(splits[:, FEATURE], return_inverse=True)
    binnings, numeric = [binnings[f] for f in kept], splits[:, KIND] != CATEGORY
    features, cuts = splits[numeric, FEATURE], splits[numeric, CUT]
    used = np.zeros((len(binnings), 256), bool)
    used[features, cuts] = True
    used[:, 0] = False
    splits[numeric, CUT] = used.cumsum(axis=1, dtype=np.uint8)[features, cuts]
    return [
        replace(each, edges=each.edges[used[f, 1 : 1 + len(each.edges)]]) for f, each in enumerate(binnings)
    ]
