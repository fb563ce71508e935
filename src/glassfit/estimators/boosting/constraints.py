"""`monotonic_cst` and `interaction_cst`, from the user's names to positions."""

from itertools import combinations
from typing import Any

import numpy as np

from glassfit.runtime import limits
from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import InputError
from glassfit.tables.schema import Schema

GROUP_SIZES = {"no_interactions": 1, "pairwise": 2}


def read_directions(monotonic_cst: Any, schema: Schema) -> Ints:
    n_levels, given = schema.arrays.n_levels, {} if monotonic_cst is None else monotonic_cst
    if not isinstance(given, dict) and len(given) != len(n_levels):
        raise InputError(f"monotonic_cst has {len(given)} entries for {len(n_levels)} columns.")
    directions = np.zeros(len(schema.inputs.columns), np.int64)
    for column, direction in given.items() if isinstance(given, dict) else enumerate(given):
        at = schema.position(column, "monotonic_cst")
        if direction not in (-1, 0, 1):
            raise InputError(
                f"monotonic_cst must be -1, 0 or 1, but is {direction!r} for {schema.names[at]!r}."
            )
        if direction and n_levels[at] >= 0:
            raise InputError(f"monotonic_cst names {schema.names[at]!r}, whose categories have no order.")
        directions[at] = direction
    return directions


def read_interactions(interaction_cst: Any, schema: Schema) -> tuple[tuple[int, ...], ...]:
    """The groups of the engine's inputs that may share a path. A text's features go with their column."""
    groups = () if interaction_cst is None else _column_groups(interaction_cst, schema)
    if not schema.text:
        return groups
    return tuple(tuple(np.flatnonzero(np.isin(schema.sources, group)).tolist()) for group in groups)


def _column_groups(interaction_cst: Any, schema: Schema) -> tuple[tuple[int, ...], ...]:
    """The columns that the user did not list form one more."""
    n_columns = len(schema.names)
    if isinstance(interaction_cst, str):
        size = min(GROUP_SIZES[interaction_cst], n_columns)
        remedy = "List the groups of columns instead."
        limits.require_memory(n_columns ** (size + 1) / 4, f"interaction_cst={interaction_cst!r}", remedy)
        return tuple(combinations(range(n_columns), size))
    groups = []
    for group in interaction_cst:
        if isinstance(group, str) or not np.iterable(group):
            raise InputError(f"interaction_cst must be a list of lists of columns, but holds {group!r}.")
        groups.append(tuple(sorted({schema.position(column, "interaction_cst") for column in group})))
    rest = tuple(sorted(set(range(n_columns)).difference(*groups)))
    return (*groups, rest) if rest else tuple(groups)
