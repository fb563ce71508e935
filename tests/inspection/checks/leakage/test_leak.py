import json

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

from glassfit.inspection.checks.case import NotRun
from glassfit.inspection.checks.leakage import formula, leak
from tests.inspection.checks.cases import case_of, class_leaks, codes, normal_columns, numeric_leaks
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


def missed(X, y, classes):
    leaks = (class_leaks if classes else numeric_leaks)(y, np.random.default_rng(1))
    cases = {
        kind: case_of(X.with_columns(pl.Series("L", v)), y, classes=classes) for kind, v in leaks.items()
    }
    found = {kind: [(f.code, f.columns) for f in leak.check(case)] for kind, case in cases.items()}
    return [kind for kind in leaks if found[kind] != [("target-leak", ("L",))]]


@pytest.mark.parametrize("task", ["skewed", "rare", "many"])
def test_every_kind_of_leak_is_found_and_a_clean_table_is_let_be(task):
    columns, y = table(task)
    assert leak.check(case_of(columns, y, classes=task != "skewed")) == []
    unrepeated = ["text"] if task == "skewed" else []  # a name that never recurs teaches a model nothing
    assert missed(pl.DataFrame(columns), y, task != "skewed") == unrepeated


@needs_data
@pytest.mark.parametrize("entry", TABLES, ids=lambda entry: entry["name"])
def test_real_tables_are_clean_until_a_leak_is_planted(entry):
    frame, target = real_table(entry["name"])
    classes = entry["task"] != "regression"
    assert leak.check(case_of(frame.drop(target), frame[target].to_numpy(), classes=classes)) == []
    frame = frame.sample(min(len(frame), 20_000 if classes else 4000), seed=0)
    X = frame.drop(target)
    assert missed(X[:, :: max(1, X.width // 10)], frame[target].to_numpy(), classes) == []


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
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
def test_gaps_and_stray_values_do_not_hide_a_leak(kind):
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


@pytest.mark.parametrize(("signal", "severity"), [(0.4, "critical"), (0.0, "warning")])
def test_flipped_labels_are_named_though_the_other_columns_are_weak(signal, severity):
    rng = np.random.default_rng(0)
    weak = rng.normal(size=2000)
    y = signal * weak + rng.normal(size=2000) > 1.2
    [finding] = leak.check(case_of({"weak": weak, "L": y ^ (rng.random(2000) < 0.025)}, y, classes=True))
    assert (finding.columns, finding.severity) == (("L",), severity)


@pytest.mark.parametrize(("offset", "severity"), [(0, "critical"), (40, "warning")])
def test_a_faint_echo_is_a_leak_only_in_the_targets_units(offset, severity):
    cause, noise, own = np.random.default_rng(0).normal(size=(3, 2000))
    y = cause + noise
    [finding] = leak.check(case_of({"cause": cause, "gauge": offset + y + 0.7 * own}, y))
    assert finding.severity == severity


def test_class_means_of_a_few_rows_are_not_taken_for_class_numbers():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = np.repeat(np.arange(10), [22, 22] + [13] * 8)
        means = rng.uniform(0, 9, (2, 10))
        a, b = means[:, y] + 1.5 * rng.normal(size=(2, len(y)))
        assert leaks({"a": a, "b": b}, y, classes=True) == []


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_targets_past_is_only_suspected_but_its_future_leaks(newest_first):
    walk = np.random.default_rng(0).normal(0.3, 1, 614).cumsum()
    columns = {"t": np.arange(600), "past": walk[:600], "future": walk[8:608], "y": walk[7:607]}
    frame = pl.DataFrame(columns)[:: -1 if newest_first else 1]
    found = {f.columns[0]: f for f in leak.check(case_of(frame.drop("y"), frame["y"].to_numpy(), time="t"))}
    assert {name: f.severity for name, f in found.items()} == {
        "t": "info",
        "past": "warning",
        "future": "critical",
    }
    assert "from 7 rows earlier" in found["past"].message


def test_parts_of_a_total_and_a_price_per_unit_leak_together():
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform(50, 500, (3, 400)).round()
    [total] = formula.check(case_of({"a": a, "c": c, "b": b}, a - b))
    assert (total.code, total.columns) == ("target-leak", ("a", "b"))
    assert "'a' - 'b'" in total.message
    [product] = formula.check(case_of({"area": a, "rate": (1000 * b / a).round(), "c": c}, 1000 * b))
    assert "'area' * 'rate'" in product.message
    assert codes(formula.check(case_of({"a": a, "b": b}, a + b))) == ["possible-leak"]


def test_an_ordinary_linear_law_is_no_formula():
    a, b, c = np.random.default_rng(0).normal(size=(3, 400))
    assert formula.check(case_of({"a": a, "b": b, "c": c}, 3 * a - 2 * b)) == []
    assert formula.check(case_of({"a": a, "b": b}, a + b + 0.1 * c)) == []


def test_a_handful_of_rows_is_not_judged():
    with pytest.raises(NotRun, match="needs 20 rows"):
        leak.check(case_of({"a": np.arange(9.0)}, np.arange(9.0)))
