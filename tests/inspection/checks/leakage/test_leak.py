import json

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

from glassfit.inspection.checks.case import NotRun
from glassfit.inspection.checks.leakage import formula, leak
from tests.inspection.checks.cases import case_of, class_leaks, normal_columns, numeric_leaks
from tests.support import DATA, PENGUINS, needs_data, real_table

INDEX = DATA / "tables" / "index.json"
TABLES = json.loads(INDEX.read_text()) if INDEX.exists() else []


def table(task, n=2000):
    rng = np.random.default_rng(0)
    columns = normal_columns(rng, n)
    score = columns["a"] + columns["b"] + rng.normal(size=n)
    y = {"skewed": np.exp(score / 2), "rare": score > 2.3, "many": np.digitize(score, [-2, -1, 0, 1, 2])}[
        task
    ]
    return columns, y


# Noise leaves room for an honest second measurement, so these are questions rather than proofs.
NOISY = {"noise of 10%", "noise of 20%", "relative noise", "1% flipped", "5% flipped", "noise of 0.1"}


def planted(X, y, classes):
    """The severity at which each kind of leak is found."""
    found = {}
    for kind, values in (class_leaks if classes else numeric_leaks)(y, np.random.default_rng(1)).items():
        findings = leak.check(case_of(X.with_columns(pl.Series("L", values)), y, classes=classes))
        assert all(finding.columns == ("L",) for finding in findings)
        found[kind] = findings[0].severity if findings else None
    return found


@pytest.mark.parametrize("task", ["skewed", "rare", "many"])
def test_every_kind_of_leak_is_found_and_a_clean_table_is_let_be(task):
    columns, y = table(task)
    assert leak.check(case_of(columns, y, classes=task != "skewed")) == []
    found = planted(pl.DataFrame(columns), y, task != "skewed")
    if task == "skewed":
        assert found.pop("text") is None  # a name that never recurs teaches a model nothing
    assert {kind for kind in found if found[kind] != "critical"} <= NOISY
    assert set(found.values()) <= {"critical", "warning"}


@needs_data
@pytest.mark.parametrize("entry", TABLES, ids=lambda entry: entry["name"])
def test_real_tables_are_clean_until_a_leak_is_planted(entry):
    frame, target = real_table(entry["name"])
    classes = entry["task"] != "regression"
    whole = case_of(frame.drop(target), frame[target].to_numpy(), classes=classes)
    assert leak.check(whole) == []
    assert classes or formula.check(whole) == []
    frame = frame.sample(min(len(frame), 4000), seed=0)
    X = frame.drop(target)
    found = planted(X[:, :: max(1, X.width // 5)], frame[target].to_numpy(), classes)
    assert {kind for kind in found if found[kind] != "critical"} <= NOISY


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_classic_easy_tables_have_no_leak(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert leak.check(case_of(X, y, classes=True)) == []


def test_no_column_of_the_penguins_leaks_another():
    penguins = pl.read_csv(PENGUINS, null_values="NA")
    for target, dtype in penguins.schema.items():
        rows = penguins.drop_nulls(target)
        assert (
            leak.check(case_of(rows.drop(target), rows[target].to_numpy(), classes=dtype == pl.String)) == []
        )


@pytest.mark.parametrize(
    "target",
    [
        lambda a, b, noise: 3 * a + b + noise,
        lambda a, b, noise: 3 * a + 0.5 * noise,
        lambda a, b, noise: a**2 + 0.01 * noise,
        lambda a, b, noise: 4 * (a > 0) + b + 0.3 * noise,
    ],
    ids=["main cause", "only cause", "curve", "step"],
)
def test_a_strong_honest_cause_raises_no_warning(target):
    for seed in range(10):
        a, b, noise = np.random.default_rng(seed).normal(size=(3, 1000))
        findings = leak.check(case_of({"a": a, "b": b, "flag": a > 0}, target(a, b, noise)))
        assert all(finding.severity == "info" for finding in findings)


def test_a_column_between_the_causes_and_the_target_is_no_leak():
    cause, own, noise = np.random.default_rng(0).normal(size=(3, 2000))
    assert leak.check(case_of({"cause": cause, "between": cause + own}, cause + own + 0.4 * noise)) == []


def test_a_closed_shop_that_sells_nothing_is_no_leak():
    columns, sales = table("skewed")
    is_open = np.arange(len(sales)) % 30 > 0
    assert leak.check(case_of({**columns, "open": is_open}, (100 * sales).round() * is_open)) == []


def test_one_shared_outlier_makes_no_copy():
    a, b, y = np.random.default_rng(0).normal(size=(3, 500))
    a[0] = y[0] = 1e6
    assert leak.check(case_of({"a": a, "b": b}, y)) == []


def test_an_identifier_of_duplicated_rows_is_no_leak():
    columns, y = table("skewed", 300)
    frame = pl.DataFrame({**columns, "id": [f"row {at}" for at in range(300)]})
    assert leak.check(case_of(pl.concat([frame, frame]), np.tile(y, 2))) == []


def test_a_date_that_the_target_follows_is_only_suspected():
    days = np.arange("2020-01-01", "2021-01-01", dtype="M8[D]")
    y = np.arange(len(days)) + np.random.default_rng(0).normal(size=len(days))
    [finding] = leak.check(case_of({"day": days, "other": np.ones(len(days))}, y))
    assert (finding.code, "time=" in finding.message) == ("possible-leak", True)


def leaks(columns, y, **fields):
    return [f.columns for f in leak.check(case_of(columns, y, **fields)) if f.code == "target-leak"]


@pytest.mark.parametrize("kind", ["sparse", "ranges", "stand-in", "swapped", "labels"])
def test_blanks_and_stray_values_do_not_hide_a_leak(kind):
    columns, y = table("many" if kind == "labels" else "skewed")
    chance = np.random.default_rng(1).random(len(y))
    columns["L"] = {
        "sparse": np.where(chance < 0.9, np.nan, 2.0 * y),
        "ranges": np.where(chance < 0.3, np.nan, np.digitize(y, [0.5, 1, 2])),
        "stand-in": np.where(chance < 0.3, -999, 2.0 * y),
        "swapped": np.where(chance < 0.03, y[::-1], y),
        "labels": np.where(chance < 0.7, np.nan, y),
    }[kind]
    assert leaks(columns, y, classes=kind == "labels") == [("L",)]


def graded(columns, y, **fields):
    return {f.columns[0]: f.severity for f in leak.check(case_of(columns, y, **fields))}


def test_flipped_labels_are_doubted_unless_another_column_explains_the_flips():
    rng = np.random.default_rng(0)
    other, y, chance = rng.normal(size=2000), rng.random(2000) < 0.4, rng.random(2000)
    assert graded({"other": other, "L": y ^ (chance < 0.03)}, y, classes=True) == {"L": "warning"}
    assert graded({"other": other, "L": y ^ (other > 1.9)}, y, classes=True) == {"L": "info"}


def test_a_second_measurement_is_no_leak():
    cause, noise, first, second, kind = np.random.default_rng(0).normal(size=(5, 2000))
    size, others = cause + noise, {"cause": cause, "kind": kind > 0}
    assert graded({**others, "reading": size + 0.4 * first}, size + 0.4 * second) == {}
    length = 0.9 * size + 0.1 * (kind > 0) + 0.05 * first
    assert graded({**others, "length": length}, size + 0.05 * second) == {"length": "info"}


def test_the_user_can_answer_a_doubt_but_not_an_exact_copy():
    columns, y = table("skewed")
    columns |= {
        "copy": 2 * y,
        "high": y > 1.5,
        "near": y + 0.1 * np.random.default_rng(1).normal(size=len(y)),
    }
    assert graded(columns, y) == {"copy": "critical", "high": "critical", "near": "warning"}
    assert graded(columns, y, known=frozenset(columns)) == {
        "copy": "critical",
        "high": "info",
        "near": "info",
    }
    for known, is_offered in ((None, False), (frozenset(), True)):
        assert ("use=" in leak.check(case_of(columns, y, known=known))[-1].remedy) == is_offered


@pytest.mark.parametrize(("state", "pattern"), [(0.0, "zero"), (np.nan, "missing"), (7.0, "constant")])
def test_a_state_that_holds_for_all_of_a_class_is_reported_from_all_the_rows(state, pattern):
    y = np.arange(20_000) >= 1000
    spent = np.where(np.arange(20_000) < 1380, state, np.random.default_rng(0).exponential(size=20_000))
    [finding] = leak.check(case_of({"spent": spent}, np.where(y, "yes", "no"), classes=True))
    assert (finding.code, finding.evidence["pattern"]) == ("target-leak", pattern)
    assert "in every row where 'y' is 'no', and in 2.0% of the others" in finding.message


def test_an_amount_for_part_of_one_class_is_doubted_and_a_precondition_only_noted():
    chance, amount, y = np.random.default_rng(0).random((3, 1000))
    assert graded({"L": amount * (y > 0.5) * (chance < 0.6)}, y > 0.5, classes=True) == {"L": "warning"}
    assert graded({"L": (y > 0.5) | (chance < 0.5)}, y > 0.5, classes=True) == {"L": "info"}


def test_the_price_of_what_was_chosen_leaks_the_choice():
    rng = np.random.default_rng(0)
    prices, y = rng.uniform(10, 90, (3, 600)), rng.integers(0, 3, 600)
    columns = {"bus": prices[0], "rail": prices[1], "air": prices[2], "paid": y.choose(prices)}
    assert graded(columns, y, classes=True) == {"paid": "critical"}


def test_a_line_drawn_through_a_column_is_proof_but_a_valley_is_not():
    x = np.random.default_rng(0).normal(size=600)
    assert graded({"x": x}, x > 0.3, classes=True) == {"x": "critical"}
    y = np.arange(600) % 2
    assert graded({"x": x + 9 * y}, y, classes=True) == {"x": "warning"}


def test_class_means_of_a_few_rows_are_not_taken_for_class_numbers():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = np.repeat(np.arange(10), [22, 22] + [13] * 8)
        means = rng.uniform(0, 9, (2, 10))
        a, b = means[:, y] + 1.5 * rng.normal(size=(2, len(y)))
        assert leaks({"a": a, "b": b}, y, classes=True) == []


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_targets_past_is_no_leak_but_its_future_is(newest_first):
    walk = np.random.default_rng(0).normal(0.3, 1, 614).cumsum()
    columns = {"t": np.arange(600), "past": walk[:600], "future": walk[8:608], "y": walk[7:607]}
    frame = pl.DataFrame(columns)[:: -1 if newest_first else 1]
    found = {f.columns[0]: f for f in leak.check(case_of(frame.drop("y"), frame["y"].to_numpy(), time="t"))}
    assert {name: f.severity for name, f in found.items()} == {
        "t": "info",
        "past": "info",
        "future": "critical",
    }
    assert "from 7 rows earlier" in found["past"].message


def test_series_that_only_share_a_trend_are_no_copies():
    first, second = np.random.default_rng(0).exponential(size=(2, 500)).cumsum(axis=1)
    assert graded({"other": second, "log": np.log(first)}, first) == {"other": "info", "log": "critical"}


def test_a_handful_of_rows_is_not_judged():
    with pytest.raises(NotRun, match="needs 20 rows"):
        leak.check(case_of({"a": np.arange(9.0)}, np.arange(9.0)))
