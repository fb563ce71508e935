"""`glassfit fit --scheduler`: one family, fitted on a Dask cluster and scored on held-out rows."""

import contextlib
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from glassfit.cli import console, flags
from glassfit.cli.screens.cluster import show_cluster_fit
from glassfit.cli.screens.layout import show_notes
from glassfit.estimators.base import Estimator
from glassfit.estimators.families import FAMILIES
from glassfit.runtime import progress
from glassfit.runtime.atomic import check_output
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.keywords import flag
from glassfit.study.data.columns import is_identifier
from glassfit.study.data.conversion import as_polars
from glassfit.study.data.prepare import named_columns
from glassfit.study.data.splits import Fold
from glassfit.study.data.target import learn_target
from glassfit.study.data.text_columns import with_inferred_types
from glassfit.study.evaluation.baselines import Baselines
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.summaries import metric_frame
from glassfit.study.files import save
from glassfit.study.options import Options
from glassfit.study.selection.settings import family_candidates
from glassfit.study.wording import count, joined
from glassfit.tables.dtypes.text import FEW_LABELS
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.names import find_column
from glassfit.tables.options import ReadOptions
from glassfit.tables.record import ReadContext

if TYPE_CHECKING:
    from glassfit.dask.parquet import HoldoutSplit

_TAKEN = (
    *("target", "task", "drop", "use", "weight", "exposure"),
    *("model", "loss", "power", "quantiles", "set", "seed", "time_limit", "n_jobs"),
)
_LEFT_OUT = (
    "the comparison of families",
    "cross-validation",
    "the sealed test",
    "the checks and the verdict",
    "calibration",
    "prediction intervals",
    "the scoring guards",
    "the report",
)
_GLANCED_ROWS = 10_000


def fit_on_cluster(
    pattern: str,
    scheduler: str,
    output: str | None,
    given: dict[str, Any],
    reading: dict[str, Any],
    strict: bool,
    as_json: bool,
) -> None:
    options = Options(**given)
    _refuse_flags(options, [*(name for name in reading if name != "categorical"), *["strict"] * strict])
    output = output or f"{_stem(pattern)}.glassfit"
    if Path(output).suffix.casefold() == ".parquet":
        raise InputError(f"{output!r} cannot be a model file's name: end it in .glassfit.")
    check_output(output, [pattern])
    if not all(map(find_spec, ("dask", "distributed", "pandas", "pyarrow"))):
        raise InputError("--scheduler needs Dask: pip install 'glassfit[dask]'.")
    from glassfit.dask.parquet import connected, open_files

    notes: list[str] = []
    with console.progress():
        open_files(pattern)  # a slip in the pattern should not wait for a cluster
        progress.report("Connecting", 0, 1)
        with connected(scheduler, options.n_jobs):
            model, summary = _fit(pattern, options, reading.get("categorical", []), notes)
        save(model, output)
    show_notes(notes)
    summary |= {"left_out": _LEFT_OUT, "notes": notes, "output": output}
    if as_json:
        console.print_json(summary)
    else:
        show_cluster_fit(summary)
    console.notice(f"Wrote {output}.")


def _refuse_flags(options: Options, others: list[str]) -> None:
    usual = vars(Options(options.target))
    names = [name for name, value in vars(options).items() if name not in _TAKEN and value != usual[name]]
    if refused := [flag(name) for name in (*names, *others)]:
        raise InputError(f"{joined(refused)} cannot be used with --scheduler, which runs no study.")
    if options.model not in FAMILIES:
        raise InputError("--scheduler fits one family: add --model boosting, linear or kernel.")


def _stem(pattern: str) -> str:
    """The last part of the path that is not a pattern."""
    plain = [part for part in Path(pattern).parts if not re.search(r"[*?[]|^[./]+$", part)]
    return flags.stem_of(plain[-1]) if plain else "model"


def _fit(
    pattern: str, options: Options, categorical: list[str], notes: list[str]
) -> tuple[Estimator, dict[str, Any]]:
    from glassfit.dask.fitting import check_estimator

    progress.report("Reading the target", 0, 1)
    split, features, name, categorical = _open(pattern, options, categorical, notes)
    if split.n_missing:
        notes.append(f"Set aside {count(split.n_missing, 'row')} in which {name!r} is missing.")
    rows = pl.from_pandas(split.targets())
    if not (rows["held"].any() and rows["sampled"].any()):
        raise InputError(
            f"{count(rows.height, 'usable row')} is too few to hold some out and fit on the rest."
        )
    column, everyone = rows["y"].alias(name), np.arange(rows.height)
    if options.task == "regression" or (options.task is None and column.n_unique() > FEW_LABELS):
        column = _typed(column.to_frame(), name)[name]
    target = learn_target(column, everyone, options, notes)
    exposure = rows["exposure"].to_numpy() if options.exposure else None
    metadata = RowMetadata(target.encode(column, everyone), rows["weight"].to_numpy(), exposure=exposure)
    fold = Fold(*(np.flatnonzero(rows[role].to_numpy()) for role in ("sampled", "held")))

    [candidate] = family_candidates(
        [options.model], options.settings, target.task, split.n_rows, options.seed
    )
    if candidate.sits_out:
        raise InputError(candidate.sits_out)
    model = candidate.estimator.set_params(categorical_features=categorical or None)
    check_estimator(model)
    with progress.time_limit(options.time_limit):
        split.fit(model)
    progress.report("Scoring the held-out rows", 0, 1)
    predicted = target.task.aligned(split.held_out(model, target.task.method), model)
    held = HeldOut(
        fold.held,
        metadata.take(fold.held),
        np.zeros_like(fold.held),
        positive=target.positive,
        loss=target.task.loss,
    )
    return model, {
        "target": name,
        "task": target.task.name,
        "features": features,
        "chosen": options.model,
        "n_training_rows": model.trace_.n_rows,
        "n_held_out_rows": len(fold.held),
        "metrics": metric_frame(held, predicted, Baselines(target.task, metadata, [fold])),
        "stop_message": model.trace_.stop_message,
        "seconds": model.trace_.seconds,
        "cluster": model.trace_.details["cluster"],
    }


def _open(
    pattern: str, options: Options, categorical: list[str], notes: list[str]
) -> tuple["HoldoutSplit", list[str], str, list[str]]:
    """The split; then the features, the target and the categorical columns as the files spell them."""
    from glassfit.dask.parquet import HoldoutSplit, open_files

    frame = open_files(pattern)
    columns = list(frame.columns)
    named = named_columns(columns, options)
    target, weight, exposure = named["target"], named["weight"], named["exposure"]
    categorical = [find_column(name, columns, "categorical") for name in categorical]
    features = [name for name in columns if name not in (target, weight, exposure, *named["drop"])]
    head = as_polars(frame[[*features, target]].partitions[0].map_partitions(_head).compute())
    with contextlib.suppress(InputError):  # the fit judges the text by every row
        head = _typed(head, target)
    y = head[target].rank().fill_null(0).to_numpy()
    wanted = {*named["use"], *categorical}
    if keys := [name for name in features if name not in wanted and is_identifier(head[name], y)]:
        notes.append(f"Set aside as identifiers, judging by the first rows: {listing(keys)}. See --use.")
    if not (features := [name for name in features if name not in keys]):
        raise InputError(f"No column is left to predict {target!r} from. See --drop and --use.")
    split = HoldoutSplit(pattern, features, target, weight, exposure, options.seed)
    return split, features, target, [name for name in categorical if name in features]


def _typed(table: pl.DataFrame, target: str) -> pl.DataFrame:
    """With its text read as the fit will read it, which also gives the notices."""
    return with_inferred_types(table, ReadContext(ReadOptions(), None, []), (), target)[0]


def _head(part: Any) -> Any:
    return part.head(_GLANCED_ROWS)
