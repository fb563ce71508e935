"""`fit`: from a table to a study."""

from pathlib import Path
from typing import Any

from glassfit.estimators.families import BLEND
from glassfit.runtime import progress
from glassfit.runtime.atomic import FilePath, check_output
from glassfit.runtime.errors import InputError
from glassfit.study.data.source import is_path
from glassfit.study.evaluation.verdict import FAILING
from glassfit.study.files import load, save, updating
from glassfit.study.options import split_keywords, taking_options
from glassfit.study.pipeline import run_study
from glassfit.study.selection.budget import TimeBudget
from glassfit.study.study import Study


@taking_options
def fit(
    table: Any,
    target: str,
    *,
    challengers: Any = None,
    output: FilePath | None = None,
    strict: bool = False,
    **keywords: Any,
) -> Study:
    """Hold out a test set, compare the model families on the rest, choose one, and say whether to trust it.

    Args:
        table: A file's path, or a pandas, Polars or Arrow table.
        target: The column to predict. Rows in which it is missing are set aside.
        {options}
        challengers: scikit-learn estimators, in a list or by name, to compare too. They are never chosen.
        output: Save the study there, carrying over the looks of a study of the same table.
        strict: Raise `InputError` if the verdict is `do-not-use` or `too-little-data`.
        reading: Keywords of `read_table`, such as `categorical` or `sheet`.

    Returns:
        A `Study`: the chosen model with its verdict, its scores and its guard for new rows.

    Examples:
        >>> import glassfit as gf
        >>> study = gf.fit("examples/penguins.csv", target="body_mass_g", model="linear")
        >>> study.verdict
        'usable'
        >>> study.predict("examples/new-penguins.csv").columns
        ['prediction', 'lower', 'upper', 'flags']
    """
    options, read_options = split_keywords(fit, target, keywords)
    if output is not None:
        check_output(output, [table if is_path(table) else None])
    n_members = 2 if options.model == BLEND.name else 1  # a linear one takes next to no time
    budget = TimeBudget(options.time_limit, n_final_fits=n_members * (1 + options.refit))
    with budget.not_counting_compiles():
        study = run_study(table, options, read_options, challengers, budget)
        # The test must know which look it is. Any that are taken meanwhile are added on saving.
        carried = _carry_looks(study, output) if output is not None and options.refit else (0, 0)
        if options.refit and study.n_test_rows:
            progress.report("testing, then refitting on all rows", 0, 1)
            with progress.time_limit(budget.for_final_fit(study.model.trace_.seconds)):
                study.test(refit=True)
            study.seconds = budget.spent
    if output is not None:
        with updating(output):
            _carry_looks(study, output, carried)
            save(study, output)
    if strict and study.verdict in FAILING:
        raise InputError(f"The verdict is {study.verdict}. {study.reason}")
    return study


def _carry_looks(study: Study, path: FilePath, carried: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """Fitting again does not make the rows unseen. Adds the file's looks beyond those already `carried`."""
    try:
        earlier = load(path) if Path(path).expanduser().is_file() else None
    except InputError:  # not a study, so there is nothing to carry
        return carried
    if not (isinstance(earlier, Study) and earlier._source.is_same_table(study._source)):
        return carried
    study.validation_looks += max(0, earlier.validation_looks - carried[0])
    study.test_looks += max(0, earlier.test_looks - carried[1])
    return earlier.validation_looks, earlier.test_looks
