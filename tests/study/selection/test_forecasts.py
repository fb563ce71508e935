"""In time, a model has to beat the last value and the last season's."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import glassfit as gf

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
N_DAYS = 700


def daily(y, **columns):
    days = [date(2020, 1, 1) + timedelta(day) for day in range(len(y))]
    return pl.DataFrame({"day": days, "weekday": [f"d{day.weekday()}" for day in days], **columns, "y": y})


def fit(table, **options):
    study = gf.fit(table, "y", time="day", model="linear", **options)
    found = [each for each in study.findings if each.code == "no-better-than-naive"]
    return study, {row["model"]: row for row in study.comparison.to_dicts()}, found


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=N_DAYS)


def test_the_baselines_are_each_shops_own_earlier_values():
    week = np.resize([0.0, 1, 2, 3, 4, 12, 20], N_DAYS)
    shops = [
        daily(100 * at + week + noise(at), shop=[name] * N_DAYS, x=noise(9)) for at, name in enumerate("abc")
    ]
    table = pl.concat(shops).sample(fraction=1, shuffle=True, seed=0)
    study, rows, found = fit(table)
    assert list(rows) == ["baseline", "last value", "last season", "linear"]
    assert "'shop'" in rows["last value"]["note"]
    held = (
        table.with_row_index()
        .sort("day")
        .with_columns(last=pl.col("y").diff().over("shop"), season=pl.col("y").diff(7).over("shop"))
        .filter(pl.col("index").is_in(study.validation["row"].to_list()))
    )
    assert rows["last value"]["score"] == pytest.approx((held["last"] ** 2).mean() ** 0.5)
    assert rows["last season"]["note"].endswith(("a week earlier", "52 weeks earlier"))
    assert rows["last season"]["score"] == pytest.approx((held["season"] ** 2).mean() ** 0.5, rel=0.05)
    assert not found


def test_a_model_that_repeats_yesterday_is_not_usable_though_it_beats_a_constant():
    walk = noise().cumsum()
    study, rows, [finding] = fit(daily(walk[1:], yesterday=walk[:-1]))
    assert rows["linear"]["score"] < rows["baseline"]["score"] / 3
    assert (study.verdict, finding.evidence["baseline"]) == ("caution", "last value")
    assert finding.evidence["frozen_naive_score"] > 2 * finding.evidence["score"]


def test_a_model_that_loses_at_any_distance_is_not_to_be_used():
    season = np.resize([0.0, 10, 20, 0, 0, 40, 5], N_DAYS)
    table = daily(season + noise() + 8 * noise(1) * 0.1, x=season + 8 * noise(2)).drop("weekday")
    study, _, [finding] = fit(table)
    assert (study.verdict, finding.evidence["baseline"]) == ("do-not-use", "last season")
    assert "a week earlier" in study.reason or "52 weeks earlier" in study.reason


def test_months_have_a_year_and_quantiles_a_band():
    months = pl.date_range(date(2000, 1, 1), date(2024, 12, 1), "1mo", eager=True)
    y = 50 + np.resize(np.arange(12.0) ** 2, 300) + noise()[:300]
    table = pl.DataFrame({"day": months, "month": months.dt.strftime("m%m"), "y": y})
    _, rows, _ = fit(table, quantiles=[0.1, 0.9])
    # The pinball loss of a normal's own 0.1 or 0.9 quantile is 0.175 deviations.
    assert rows["last season"]["score"] == pytest.approx(0.175 * 2**0.5, rel=0.2)


def test_classes_and_tables_without_a_time_have_no_such_baselines():
    table = daily(noise() > 0, x=noise())
    assert list(fit(table)[1]) == ["baseline", "linear"]
