"""Studies to report on, and their reports taken apart."""

import json
import re
import warnings
from functools import cache

import numpy as np
import polars as pl

import glassfit as gf
from glassfit.report.page import write_report
from tests.support import PENGUINS

NAME, LEVEL = "</script><img src=x onerror=alert(1)>", "<b>&amp; $x$ %{y}"


def quiet_fit(table, target, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return gf.fit(table, target, **{"folds": 2} | options)


@cache
def penguin_study(target, model, **options):
    return quiet_fit(
        PENGUINS, target, model=model, set={"n_estimators": 20} if model == "boosting" else None, **options
    )


@cache
def troubled_study():
    """A curve fitted by a line, with twin columns, repeated rows, an outlier and markup for names."""
    rng = np.random.default_rng(0)
    x, kind = rng.uniform(-2, 2, 500), rng.choice([LEVEL, "plain"], 500)
    y = x + x**2 + 2 * (kind == LEVEL) + 0.2 * rng.normal(size=500)
    table = pl.DataFrame({NAME: x, "twin": x + 1e-3 * rng.normal(size=500), "kind": kind, "<i>y</i>": y})
    return quiet_fit(pl.concat([table, table.head(60)]), "<i>y</i>", model="linear")


class Report:
    def __init__(self, path, study=None):
        if study is not None:
            write_report(study, path)
        self.path, text = path, path.read_text("utf-8")
        self.html, _, rest = text.partition('<script type="application/json" id="figures">')
        self.figures = json.loads(rest.partition("</script>")[0])
        self.first_screen = self.html.partition('<div class="first-screen">')[2].partition("<section")[0]

    def card(self, anchor):
        return re.search(f'<figure [^>]*id="{anchor}">.*?</figure>', self.html, re.DOTALL)[0]
