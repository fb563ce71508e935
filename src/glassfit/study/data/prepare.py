"""From a table to a problem: the role of each column, what is set aside, and the rows of the test set."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import DataWarning, InputError, InputTypeError, listing, warn
from glassfit.runtime.keywords import keyword
from glassfit.study.data.columns import is_constant, is_identifier
from glassfit.study.data.contents import find_contents
from glassfit.study.data.problem import BETWEEN, TEST, TRAINING, Design, Problem, weights_of
from glassfit.study.data.splits import held_share
from glassfit.study.data.target import learn_target
from glassfit.study.options import Options
from glassfit.study.wording import count
from glassfit.tables.cells import TEXT_CONTENTS, polars_cells, rounding_notices
from glassfit.tables.names import find_column
from glassfit.tables.text.detection import content_notices

FEWEST_ROWS = 5
_FEWEST_TO_TEST = 10


def prepare(
    table: pl.DataFrame,
    options: Options,
    declared: list[str],
    notes: list[str],
    categorical_types: Collection[str] = (),
) -> Problem:
    """Settle the target and the inputs, then hold out the test set. `declared` columns are always inputs."""
    named = named_columns(table.columns, options)
    rows = _usable_rows(table, named["target"], named["weight"])
    target = learn_target(table[named["target"]], rows, replace(options, exposure=named["exposure"]), notes)
    roles = np.zeros(table.height, np.int8)
    roles[rows] = TRAINING
    barred = {target.name, named["weight"], named["group"], target.exposure, *named["drop"]}
    features = [name for name in table.columns if name not in barred]
    design = Design(
        target, features, roles, options.seed, named["weight"], named["group"], named["time"], named["slice"]
    )
    problem = Problem(table, design)
    contents = find_contents(problem, options.text, declared, categorical_types)
    wanted = {
        *named["use"],
        *declared,
        design.time,
        *(name for name in contents if contents[name] in TEXT_CONTENTS),
    }
    _set_aside(
        problem, _identifiers(problem, wanted), "an identifier", "identifiers", f"; see {keyword('use', ...)}"
    )
    _hold_out_test_set(problem, notes)
    training = design.rows(TRAINING)
    constant = [name for name in problem.design.features if is_constant(problem.column(name, training))]
    _set_aside(problem, constant, "constant", "constant")
    contents = {name: contents[name] for name in problem.design.features if name in contents}
    problem.design = replace(problem.design, contents=contents)
    found = {name: own for name, own in contents.items() if options.text is None or own not in TEXT_CONTENTS}
    warn(DataWarning, content_notices(found, keyword("text", ...)))
    _inspect_cells(problem)
    return problem


def _inspect_cells(problem: Problem) -> None:
    """Here, because what the fits would say of the same cells is not passed on."""
    try:
        columns = zip(problem.design.features, problem.cells, strict=True)
    except InputTypeError as error:
        raise InputTypeError(f"{error} Leave the column out with {keyword('drop', ...)}.") from None
    warn(DataWarning, [notice for name, cells in columns for notice in rounding_notices(name, cells)])


def named_columns(columns: list[str], options: Options) -> dict[str, Any]:
    """The options that name columns, as the table spells them."""
    named: dict[str, Any] = {}
    for setting in ("target", "weight", "group", "time", "exposure"):
        given = getattr(options, setting)
        named[setting] = None if given is None else find_column(given, columns, setting)
        if setting != "target" and named[setting] == named["target"]:
            raise InputError(f"{keyword(setting)} cannot be the target, {named['target']!r}.")
    for setting in ("drop", "use", "slice"):
        given = getattr(options, setting)
        named[setting] = [find_column(name, columns, setting) for name in given]
    if named["target"] in named["drop"]:
        raise InputError(f"{keyword('drop')} cannot name the target, {named['target']!r}.")
    return named


def _usable_rows(table: pl.DataFrame, target: str, weight: str | None) -> Ints:
    cells = polars_cells(table[target], target)
    usable = cells.values >= 0 if cells.kind == "category" else ~np.isnan(cells.values)
    if not usable.any():
        raise InputError(f"The target {target!r} is missing in every row.")
    if len(blank := np.flatnonzero(~usable).tolist()):
        which = f"{'row' if len(blank) == 1 else 'rows'} {listing(blank)}"
        warn(DataWarning, [f"Set aside {count(len(blank), 'row')} in which {target!r} is missing: {which}."])
    if (weights := weights_of(table, weight, np.flatnonzero(usable))) is not None:
        if n_weightless := int(np.count_nonzero(weights[usable] == 0)):
            warn(DataWarning, [f"Set aside {count(n_weightless, 'row')} of weight 0."])
        usable &= weights > 0
    if usable.sum() < FEWEST_ROWS:
        raise InputError(
            f"A study needs {FEWEST_ROWS} rows at the very least; this table has {usable.sum()}."
        )
    return np.flatnonzero(usable)


def _identifiers(problem: Problem, wanted: set[str | None]) -> list[str]:
    if len(problem.design.features) < 2:
        return []
    distinct = problem.usable[problem.inputs(problem.usable).hash_rows().is_first_distinct().to_numpy()]
    inputs, y = problem.inputs(distinct), problem.y[distinct]
    return [column.name for column in inputs if column.name not in wanted and is_identifier(column, y)]


def _set_aside(problem: Problem, names: list[str], one: str, many: str, end: str = "") -> None:
    kept = [name for name in problem.design.features if name not in names]
    what = f"{listing(names)} as {one if len(names) == 1 else many}"
    if not kept:
        after = f" after setting aside {what}{end}" if names else ""
        raise InputError(f"No column is left to predict from{after}.")
    if names:
        warn(DataWarning, [f"Set aside {what}{end}."])
        problem.design = replace(problem.design, features=kept)


def _hold_out_test_set(problem: Problem, notes: list[str]) -> None:
    rows, roles = problem.usable, problem.design.roles
    notes.extend(problem.units_and_notes[1])
    fold = problem.splitter.hold_out(rows, held_share(len(rows)))
    if len(rows) < _FEWEST_TO_TEST or not len(fold.held) or len(np.unique(problem.units[fold.training])) < 2:
        notes.append("There are too few independent rows to seal any for a test.")
        return
    if problem.task.is_classification and np.ptp(problem.y[fold.training]) == 0:
        only = problem.task.class_names[int(problem.y[fold.training[0]])]
        raise InputError(
            f"By {problem.design.time!r}, all rows before the sealed ones are of class {only!r}."
        )
    roles[rows] = BETWEEN
    roles[fold.training], roles[fold.held] = TRAINING, TEST
    if between := len(rows) - len(fold.training) - len(fold.held):
        notes.append(
            f"{count(between, 'row sits', 'rows sit')} out, so that no group spans the split in time."
        )
