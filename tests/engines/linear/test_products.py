"""Each compiled product against its NumPy twin, and the solvers through rows that are not local."""

import pickle
from fractions import Fraction
from functools import reduce

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glassfit as gf
from glassfit.engines.linear import products
from glassfit.engines.linear.objective import Objective
from glassfit.engines.linear.rows import LocalRows
from glassfit.engines.linear.solvers.extended import residual_sums
from glassfit.engines.reduction import add
from glassfit.estimators.linear.base import settings_of
from glassfit.estimators.linear.design import LinearDesign, moments_of
from glassfit.estimators.task import Task
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.expansion import learn_expansion
from glassfit.tables.frames import open_frame
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.moments import measure
from tests.estimators.contract import mixed_table

rng = np.random.default_rng(0)


@pytest.fixture(params=["mixed", "numbers", "many levels"])
def case(request):
    """A block, its terms, and the same as a plain matrix."""
    table = mixed_table(75)[0] if request.param == "mixed" else rng.normal(3, 2, (75, 7))
    if request.param == "many levels":
        table = pl.DataFrame(
            {"x": table[:, 0]} | {name: rng.choice(list("abcdef"), 75) for name in "pqrstuvw"}
        )
    schema, values, _ = learn_schema(open_frame(table))
    weight = rng.uniform(0.5, 2, 75)
    expansion = learn_expansion(schema, values, weight)
    design = LinearDesign(schema, expansion, measure(schema, values, weight))
    block = design.block_of(values, RowMetadata(rng.normal(size=75), weight)).packed()
    return block, design.terms, np.c_[np.ones(75), expansion.dense(values, standardize=True)]


@pytest.mark.parametrize("n_outputs", [1, 3, 6])
def test_scores_and_sums(case, n_outputs):
    block, terms, Z = case
    parameters, values = rng.normal(size=(n_outputs, terms.size)), rng.normal(size=(n_outputs, 75))
    assert_allclose(products.scores(block, terms, parameters), parameters @ Z.T, atol=1e-12)
    assert_allclose(products.sums(block, terms, values), values @ Z, atol=1e-12)
    assert_allclose(products.gram_diagonals(block, terms, values), values @ Z**2, atol=1e-12)


def test_the_gram_matrix_and_the_dense_terms(case):
    block, terms, Z = case
    gram, both = products.raw_gram(block, terms, block.weight, block.target), np.c_[Z, block.target]
    assert_allclose(products.finish_gram(gram, terms), both.T * block.weight @ both, atol=1e-11)
    assert_allclose(products.dense(block, terms, block.weight), Z * block.weight[:, None], atol=1e-13)


@pytest.mark.parametrize("n_classes", [2, 3, 6])
def test_the_objective_with_its_gradient_and_hessian(case, n_classes):
    block, terms, Z = case
    loss, y = Task(np.arange(n_classes)).loss, 1.0 * (np.arange(75) % n_classes)
    objective = Objective(LocalRows(block._replace(target=y)), terms, loss, 0.0, terms.total)
    parameters, direction = (
        objective.project(rng.normal(size=(loss.n_outputs, terms.size))) for _ in range(2)
    )
    raw, point = np.squeeze(Z @ parameters.T), objective.at(parameters)
    assert point.loss == pytest.approx(loss.mean(y, raw, block.weight))
    gradient = np.atleast_2d(loss.gradient(y, raw).T) * block.weight @ Z / terms.total
    assert_allclose(point.gradient, gradient, atol=1e-13)
    above, below = (objective.at(parameters + h * direction).gradient for h in (1e-6, -1e-6))
    assert_allclose(
        objective.hessian(parameters) @ direction.ravel(), (above - below).ravel() / 2e-6, atol=1e-7
    )


def test_extended_sums_match_exact_fractions_to_28_digits(case):
    block, terms, _ = case
    exact = np.vectorize(Fraction, otypes=[object])
    X = exact(products.dense(block, terms.in_user_units(), np.ones(75)))
    coefficients = rng.normal(size=(2, terms.size)) * [[1], [1e-17]]
    pulls = exact(block.weight) * (exact(block.target) - X @ exact(coefficients).sum(axis=0))
    found = exact(residual_sums(block, coefficients)[0]).sum(axis=0)
    assert (abs(found - pulls @ X) < abs(pulls) @ abs(X) * Fraction(1, 10**28)).all()


class Partitions:
    """Rows that are only ever reached by sending a function to each part."""

    def __init__(self, parts):
        self.parts = [part for part in parts if part.n_rows]
        self.n_rows = sum(part.n_rows for part in parts)

    def total(self, *call, merge=add):
        return reduce(
            merge, (part.total(*pickle.loads(pickle.dumps(call)), merge=merge) for part in self.parts)
        )

    def where(self, *call):
        return Partitions([part.where(*call) for part in self.parts])

    def packed(self):
        return self


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize(
    "model",
    [
        gf.LinearRegressor(),
        gf.LinearRegressor(alpha="auto"),
        gf.LinearRegressor(solver="gd", max_iter=20),
        gf.LinearClassifier(alpha="auto"),
        gf.LinearClassifier(alpha=0),
    ],
    ids=repr,
)
def test_any_partition_of_the_rows_gives_the_same_model(model):
    table, y = mixed_table()
    y = np.digitize(y + np.random.default_rng(0).normal(0, 2, len(y)), [2, 5])
    expected = model.fit(table, y).model_
    training = model._training_again(table, y)
    design = LinearDesign(training.schema, expected.expansion, moments_of(training))
    block, settings = design.rows_of(training).whole, settings_of(model.get_params(), model._penalty(), 0)
    rows = Partitions([LocalRows(block.take(slice(a, b))) for a, b in ((0, 3), (3, 3), (3, 100), (100, 240))])
    assert_allclose(model._solve(rows, design, model._loss, settings)[0].coef, expected.coef, rtol=1e-8)
