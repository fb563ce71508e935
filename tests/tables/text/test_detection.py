import uuid

import numpy as np
import pandas as pd
import pytest

from glassfit.tables.columns import OTHER
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import open_frame
from tests.estimators.text.reviews import FILLER, reviews

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning")

RNG, N = np.random.default_rng(0), 600
NAMES = np.char.title(FILLER)


def joined(*choices, between=" "):
    return [between.join(parts) for parts in zip(*(RNG.choice(own, N) for own in choices), strict=True)]


TITLES = joined(["Senior", "Junior", "Lead", "Acting"], NAMES[:20], ["I", "II", "III"])
COLUMNS = {
    "free text": [reviews(N)[0]["review"].to_list(), reviews(N // 4)[0]["review"].to_list() * 4],
    "untidy labels": [TITLES, joined(NAMES, NAMES, NAMES, ["80x200 cm", "60x40 cm"])],
    "identifiers": [
        [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(N)],
        [RNG.bytes(20).hex() for _ in range(N // 2)] * 2,
        [f"https://example.org/{path}" for path in joined(*[FILLER] * 7, between="/")],
        [f"{name}@example.org" for name in joined(FILLER, FILLER, between=".")],
        [f"Order AB-{number}" for number in range(N)],
        joined(NAMES, NAMES),
    ],
    "": [
        joined(["I strongly agree with all that is said here", "I do not agree with what is said here"]),
        joined(NAMES),
        joined([f"Store {number}" for number in range(150)]),
        joined([f"New {name}" for name in NAMES[:40]] + [f"Old {name}" for name in NAMES[:10]]),
    ],
}


def column_of(cells, **settings):
    return learn_schema(open_frame(pd.DataFrame({"c": cells})), **settings)[0].columns[0]


@pytest.mark.parametrize(("content", "cells"), [(key, own) for key in COLUMNS for own in COLUMNS[key]])
def test_what_a_column_holds(content, cells):
    assert column_of(cells).content == content
    assert column_of(cells[::-1]).content == content
    assert column_of(cells, categorical=["c"]).content == ""


def test_a_categorical_dtype_stays_labels_unless_most_are_rare():
    assert column_of(pd.Categorical(TITLES * 5)).content == ""
    assert column_of(pd.Categorical(COLUMNS["free text"][0])).content == "free text"


def test_labels_that_three_rows_share_keep_a_level():
    counts = pd.Series(TITLES).value_counts()
    assert set(column_of(TITLES).levels) == {OTHER, *counts.index[counts >= 3]}
    assert column_of(COLUMNS["free text"][1]).levels == (OTHER,)


def test_dates_and_amounts_are_still_values():
    assert column_of(pd.date_range("2020", periods=N).strftime("%d %B %Y")).kind == "date"
    assert column_of([f"{number}.5 kg" for number in range(N)]).kind == "number"
