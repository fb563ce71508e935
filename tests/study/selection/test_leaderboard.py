import pytest

from benchmarks.study_simulations import contest, line, moody, outcomes, steps


@pytest.mark.parametrize(
    ("learner", "n_rows", "keywords"),
    [
        (line, 100, {}),
        (steps, 200, {"metric": "accuracy"}),
        (moody, 1000, {"n_folds": 3}),
        (line, 400, {"group_size": 10}),
    ],
)
def test_equal_models_are_seldom_given_a_winner(learner, n_rows, keywords):
    assert outcomes(60, learner, n_rows, **keywords)["winner"] <= 0.05


def test_a_real_lead_is_found():
    assert outcomes(20, line, 1000, slopes=(1, 1.6, 1))["winner"] >= 0.9


def test_noise_seldom_beats_the_baseline():
    assert outcomes(60, line, 100, slopes=(0, 0, 0))["beats baseline"] <= 0.05


def test_the_simplest_tied_model_wins_and_the_tie_is_named():
    leaderboard = next(run for seed in range(20) if (run := contest(seed, line, 500)).best.name == "kernel")
    assert leaderboard.chosen.name == "linear"
    assert leaderboard.reason() == "Linear, boosting and kernel are tied on RMSE, and linear is the simplest."
    assert leaderboard.frame(400)["status"].to_list() == ["worse", "tied", "tied", "tied"]


def test_a_clear_winner_need_not_be_simple():
    leaderboard = contest(0, line, 500, slopes=(0.2, 0.2, 2))
    assert leaderboard.chosen.name == "kernel"
    table = leaderboard.frame(400)
    assert table["status"].to_list() == ["worse", "worse", "worse", "best"]
    assert (table["difference_low"][:3] > 0).all()
