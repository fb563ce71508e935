"""Small fits of every kind, whose only purpose is to have Numba compile each loop and keep it."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse

import glassfit as gf
from glassfit.runtime import progress, sums
from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.runtime.finite import all_finite

_ROWS = 400

Fit = Callable[[], object]


def cache_folder() -> str:
    """Where the compiled code goes."""
    loop: Any = sums._add_by_exponent
    if loop.stats.cache_path is None:
        raise InputError("No folder for compiled code can be written. Name one in NUMBA_CACHE_DIR.")
    return str(Path(loop.stats.cache_path.removesuffix("__pycache__")).parent)


def rehearse() -> None:
    fits = list(all_fits())
    for done, fit in enumerate(fits):
        progress.report("warming up", done, len(fits))
        run_quietly(fit)


def run_quietly(fit: Fit) -> None:
    with collecting_warnings(), warnings.catch_warnings(action="ignore"), progress.watching(None):
        fit()


def _tables() -> list[Any]:
    """Each type and memory order of a table compiles on its own."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(_ROWS, 5))
    mixed = pl.DataFrame(numbers).with_columns(
        missing=pl.Series(np.where(rng.random(_ROWS) < 0.1, np.nan, numbers[:, 0])),
        few=pl.Series(rng.choice(list("abc"), _ROWS)),
        many=pl.Series(rng.integers(0, 80, _ROWS).astype(str)),
        day=pl.Series(np.datetime64("2024-01-01") + rng.integers(0, 700, _ROWS)),
    )
    return [
        mixed,
        *(np.asarray(numbers, dtype, order) for dtype in (np.float64, np.float32) for order in ("C", "F")),
    ]


def _regressors() -> list[Any]:
    trees = functools.partial(gf.BoostingRegressor, n_estimators=3)
    return [
        trees(
            early_stopping=True, subsample=0.8, max_features=0.8, derived_features=True, monotonic_cst={0: 1}
        ),
        trees(preset="plain", max_leaf_nodes=350, min_samples_leaf=1),
        *(trees(loss=loss) for loss in ("huber", "absolute_error", "poisson")),
        trees(preset="plain", quantile=[0.1, 0.9]),
        gf.LinearRegressor(),
        gf.LinearRegressor(alpha="auto"),
        gf.LinearRegressor(alpha=1.0, l1_ratio=0.5),
        gf.LinearRegressor(solver="gd", max_iter=3, batch_size=64),
        gf.SVMRegressor(),
        *(
            gf.KernelRidgeRegressor(kernel)
            for kernel in ("rbf", "linear", "poly", "laplacian", gf.kernels.Matern())
        ),
        gf.KernelRidgeRegressor(n_centers=20),
        gf.GaussianProcessRegressor(),
        gf.KernelPCA(),
    ]


def _classifiers() -> list[Any]:
    trees = functools.partial(gf.BoostingClassifier, n_estimators=3)
    return [
        trees(early_stopping=True, vector_leaves=True, derived_features=True),
        trees(preset="plain"),
        *(gf.LinearClassifier(solver=solver, max_iter=3) for solver in ("newton", "lbfgs", "gd")),
        gf.LinearClassifier(l1_ratio=0.5),
        gf.SVMClassifier(probability=True),
        gf.KernelRidgeClassifier(),
        gf.KernelPerceptron(max_iter=3),
    ]


def _targets() -> list[Any]:
    """Amounts, and 2, 3 and 12 classes."""
    numbers = _tables()[1]
    signal = numbers[:, 0] + np.sin(3 * numbers[:, 1])
    return [np.exp(signal / 2), *(signal.argsort().argsort() * k // _ROWS for k in (2, 3, 12))]


def study_fits(families: Sequence[str]) -> Iterator[Fit]:
    """What most studies need. Boosting is first, as it takes the longest to compile."""
    for y in _targets()[:3]:
        for family in sorted(families, key=lambda family: family != "boosting"):
            yield functools.partial(_study, _tables()[0].with_columns(y=y), family)


def all_fits() -> Iterator[Fit]:
    tables = _tables()
    yield functools.partial(gf.kernels.check_mercer, gf.kernels.RBF(), tables[1][:5], method="jacobi")
    for dtype in (np.float64, np.float32):  # only a large table is searched for missing values by a loop
        yield functools.partial(all_finite, np.zeros((2**10, 2**10), dtype))
    for y in _targets():
        models = _regressors if y.dtype.kind == "f" else _classifiers
        for at, X in enumerate(tables):
            for model in models():
                yield functools.partial(_use, model, X, y, 1.0 + np.arange(_ROWS) % 3 if at == 1 else None)
        yield functools.partial(_study, tables[0].with_columns(y=y), "auto")
    yield from _rarer_fits()


def _rarer_fits() -> Iterator[Fit]:
    """Other losses, splines, sparse tables and text."""
    rng, mixed, (amounts, two, three, _) = np.random.default_rng(0), _tables()[0], _targets()
    words = rng.integers(0, 300, (_ROWS, 12)) + 40 * two[:, None]
    texts = mixed.with_columns(text=pl.Series([" ".join(f"word{at}" for at in row) for row in words]))
    cells = np.column_stack([amounts, rng.random((_ROWS, 300))])
    sparse = scipy.sparse.csr_matrix(cells * (rng.random(cells.shape) < np.r_[0.5, [0.03] * 300]))
    trees: dict[str, Any] = {"n_estimators": 3, "early_stopping": True, "min_samples_leaf": 2}
    uses: list[tuple[Any, Any, Any]] = [
        *((gf.LinearRegressor(loss=loss), mixed, amounts) for loss in ("poisson", "tweedie", "huber")),
        (gf.BoostingRegressor(loss="tweedie", n_estimators=3, monotonic_cst={0: 1}), mixed, amounts),
        (gf.BoostingRegressor(quantile=[0.1, 0.9], **trees), mixed, amounts),
        (
            gf.BoostingRegressor(preset="plain", max_leaf_nodes=350, min_samples_leaf=1, n_estimators=1),
            sparse,
            amounts,
        ),
        (gf.LinearRegressor(splines=True), mixed, amounts),
        (gf.KernelRidgeRegressor(learn_metric=True), mixed, amounts),
    ]
    for X in (sparse, sparse.astype(np.float32), texts):
        uses += [(gf.LinearRegressor(alpha=alpha), X, amounts) for alpha in (0.0, 1.0)]
        uses += [(gf.LinearRegressor(alpha=1.0, l1_ratio=1.0), X, amounts)]
        uses += [(gf.BoostingRegressor(**trees), X, amounts)]
        uses += [(gf.LinearClassifier(), X, y) for y in (two, three)]
    for model, X, y in uses:
        yield functools.partial(_use, model, X, y, 1 + rng.random(_ROWS))
    yield lambda: gf.LinearRegressor(loss="tweedie").fit(mixed, amounts).summary()
    large = rng.normal(size=(12_000, 301))  # its robust errors have a loop of their own
    yield lambda: gf.LinearRegressor().fit(large[:, 1:], large[:, 0])


def _use(model: Any, X: Any, y: Any, weight: Any) -> None:
    if isinstance(model, gf.KernelPCA):
        model.fit(X).transform(X)
        return
    weights = {} if weight is None or isinstance(model, gf.KernelPerceptron) else {"sample_weight": weight}
    model.fit(X, y, **weights)
    for rows in (X, X[:1]):
        getattr(model, "predict_proba", model.predict)(rows)
    if type(model).__name__.startswith(("Boosting", "Linear")):
        gf.explain(model, X[:5])
    if type(model).__name__.startswith(("Boosting", "Linear", "KernelPerceptron")):
        gf.replay(model, X, y, steps=[1], **weights)


def _study(table: pl.DataFrame, model: str) -> None:
    task = "regression" if table["y"].dtype.is_float() else "classification"
    study = gf.fit(table, "y", task=task, model=model, folds=1)
    study.predict(table)
    study.test()
