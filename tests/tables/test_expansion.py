from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.expansion import learn_expansion, plan_expansion
from glassfit.tables.frames import open_frame
from glassfit.tables.moments import measure
from tests.estimators.contract import mixed_table


def learn(table, weight=None, **options):
    schema, values, _ = learn_schema(open_frame(table))
    return schema, values, learn_expansion(schema, values, weight, **options)


def test_gaps_and_levels_become_named_terms():
    table = pl.DataFrame({"kind": ["a", "b", "b", None], "x": [1.0, None, 2.0, 6.0]})
    _, values, expansion = learn(table)
    assert expansion.names == ("x", "kind=a", "kind=b", "kind is missing", "x is missing")
    assert expansion.sources.tolist() == [1, 0, 0, 0, 1]
    expected = [[1, 1, 0, 0, 0], [3, 0, 1, 0, 1], [2, 0, 1, 0, 0], [6, 0, 0, 1, 0]]
    np.testing.assert_array_equal(expansion.dense(values), expected)
    assert "kind=b" not in learn(table, reference=True)[2].names
    assert "kind=b" in learn(table, reference=True, intercept=False)[2].names


def test_means_and_spreads_are_those_of_the_repeated_terms():
    table, _ = mixed_table()
    weight = np.random.default_rng(0).integers(1, 4, len(table))
    _, values, expansion = learn(table, weight.astype(float))
    repeated = np.repeat(expansion.dense(values), weight, axis=0)
    np.testing.assert_allclose(expansion.means, repeated.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(expansion.spreads, repeated.std(axis=0), rtol=1e-12)


def test_moments_of_parts_add_up_even_with_an_empty_one():
    schema, values, whole = learn(mixed_table()[0])
    a, b, c = (measure(schema, part) for part in (values[:0], values[:7], values[7:]))
    merged = plan_expansion(schema, a + b + c)
    np.testing.assert_allclose(merged.dense(values, True), whole.dense(values, True), atol=1e-12)


def test_an_unseen_level_and_an_unexpected_gap_are_central():
    schema, _, expansion = learn(pl.DataFrame({"kind": list("aaab")}))
    with pytest.warns(gf.DataWarning):
        new = schema.encode(pl.DataFrame({"kind": ["z", None, "b"]}))
    np.testing.assert_array_equal(expansion.dense(new), [[0.75, 0.25], [0.75, 0.25], [0, 1]])
    effects = expansion.slot_effects(np.array([[4.0], [8.0]]))
    assert effects[expansion.slots(new)].ravel().tolist() == [5, 5, 8]


def test_many_levels_are_pooled_within_both_limits():
    levels = [f"level {k}" for k in np.arange(30_000) % 5000]
    table = pl.DataFrame({"a": levels, "b": levels, "c": ["x", "y"] * 15_000})
    names = learn(table, max_levels=50, max_indicators=80)[2].names
    assert len(names) == 82
    assert {"a is rare", "b is rare", "c=x", "c=y"} <= set(names)


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_plain_numbers_are_not_copied_and_any_unit_is_safe(unit):
    X = np.column_stack([np.full(7, 0.1), np.arange(7.0)]) * unit
    _, values, expansion = learn(X)
    assert expansion.dense(values) is X
    np.testing.assert_allclose(expansion.spreads, [0, 2 * unit], rtol=1e-14)


def test_a_code_that_points_nowhere_is_refused():
    expansion = learn(mixed_table()[0])[2]
    with pytest.raises(gf.InputError, match="damaged"):
        replace(expansion, lookup=expansion.lookup + 50)
