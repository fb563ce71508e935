"""`fit`: from a table to a study."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from glassfit.runtime.atomic import FilePath, check_output
from glassfit.runtime.errors import InputError
from glassfit.study.data.source import is_path
from glassfit.study.evaluation.verdict import FAILING
from glassfit.study.files import load, save
from glassfit.study.options import Options, reading_options
from glassfit.study.pipeline import run_study
from glassfit.study.study import Study


def fit(
    table: Any,
    target: str,
    *,
    model: str = "auto",
    task: str | None = None,
    positive: Any = None,
    drop: str | Sequence[str] = (),
    use: str | Sequence[str] = (),
    weight: str | None = None,
    metric: str | None = None,
    time: str | None = None,
    group: str | None = None,
    slice: str | Sequence[str] = (),
    log_target: bool = False,
    seed: int = 0,
    folds: int | None = None,
    time_limit: float | str | None = None,
    max_latency: float | str | None = None,
    max_size: float | str | None = None,
    cost: Any = None,
    review_cost: float | None = None,
    coverage: float = 0.9,
    set: Mapping[str, Any] | None = None,
    challengers: Any = None,
    n_jobs: int | None = -1,
    output: FilePath | None = None,
    strict: bool = False,
    **reading: Any,
) -> Study:
    """Seal test rows, compare the model families on the rest, choose one, and say whether to trust it.

    Args:
        table: A file's path, or a pandas, Polars or Arrow table.
        target: The column to predict. Rows in which it is missing are set aside.
        model: `auto` compares `linear`, `boosting` and `kernel`; or one of those.
        task: `regression` or `classification`; inferred if not given.
        positive: The class that counts as positive, of two.
        drop: Columns to leave out.
        use: Columns to keep although they look like identifiers.
        weight: A column of row weights.
        metric: What decides: `rmse`, `mae`, `mse` or `r2`; `log_loss`, `auc`, `brier` or `accuracy`.
        time: A column of dates or numbers. Models are then judged on later rows than they learn from.
        group: A column whose groups never straddle a split. It is not an input.
        slice: Columns within whose values the score is also reported.
        log_target: Fit the target's logarithm. Scores and predictions stay in its own units.
        seed: Decides the splits and every model's chance.
        folds: The number of folds; 5, 3 or a single split, by the table's size, if not given.
        time_limit: Seconds, or text such as `5m`, after which fits keep what they have.
        max_latency: Rule out a model that takes longer for one row: milliseconds, or like `500us`.
        max_size: Rule out a model that is larger when saved: bytes, or like `2MB`.
        cost: The costs of mistakes, as `{"fn": 5, "fp": 1}` or a matrix with a row for each true class.
        review_cost: The cost of passing a row to a person. Rows for which that is cheaper are flagged.
        coverage: The share of rows that prediction intervals should cover.
        set: Estimator settings, such as `{"learning_rate": 0.05}` or `{"linear.alpha": 1.0}`.
        challengers: scikit-learn estimators, in a list or by name, to compare too. They are never chosen.
        n_jobs: Threads; -1 is every core.
        output: Save the study there, carrying over the looks of a study of the same table.
        strict: Raise `InputError` if the verdict is `do-not-use` or `too-little-data`.
        reading: Keywords of `read_table`, such as `categorical` or `sheet`.
    """
    options = Options.of_keywords(locals())
    read_options = reading_options(reading, "fit", list(inspect.signature(fit).parameters))
    if output is not None:
        check_output(output, [table if is_path(table) else None])
    study = run_study(table, options, read_options, challengers)
    if output is not None:
        _carry_looks(study, output)
        save(study, output)
    if strict and study.verdict in FAILING:
        raise InputError(f"The verdict is {study.verdict}. {study.reason}")
    return study


def _carry_looks(study: Study, path: FilePath) -> None:
    """Fitting again does not make the rows unseen."""
    try:
        earlier = load(path) if Path(path).expanduser().is_file() else None
    except InputError:  # not a study, so there is nothing to carry
        return
    if isinstance(earlier, Study) and earlier._source.is_same_table(study._source):
        study.validation_looks += earlier.validation_looks
        study.test_looks += earlier.test_looks
