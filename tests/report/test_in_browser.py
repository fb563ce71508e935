import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

from tests.browser import IS_FIREFOX, watched_page
from tests.report.pages import LEVEL, NAME, Report, quiet_fit, troubled_study
from tests.study.samples import loans

SCROLL_BAR = 12 if IS_FIREFOX else 0  # pixels
TEXT_OF = "(selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent)"


def test_the_report_draws_offline_fits_the_screen_and_keeps_text_as_text(browser, tmp_path):
    report = Report(tmp_path / "report.html", troubled_study())
    with watched_page(browser, report.path.as_uri(), offline=True) as page:
        page.goto(report.path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        assert page.locator(".chart:has(.main-svg)").count() == len(report.figures)

        screen = page.locator(".first-screen").bounding_box()
        assert page.locator(".first-screen .finding").count() == 3
        assert screen["y"] + screen["height"] < 640  # what a small laptop's browser has room for

        assert page.inner_text("h1") == "Predicting <i>y</i>"
        assert page.evaluate(TEXT_OF, "#feature-0 :is(.xtitle, .ytitle)") == [NAME, "<i>y</i>"]
        assert LEVEL in page.evaluate(TEXT_OF, "#feature-2 :is(.xtick, .ytick)")
        assert page.locator("img, i").count() == 0

        page.locator(".finding:has-text('curved-residuals') a").first.click()
        assert 40 < page.locator("#residuals").bounding_box()["y"] < 100

        page.set_viewport_size({"width": 360, "height": 740})
        page.wait_for_function("document.querySelector('#residuals svg').clientWidth < 360")
        assert page.evaluate("document.documentElement.scrollWidth") == 360 - SCROLL_BAR


# Runs after the report's own listener, and so sees the charts as they go to the printer.
MEASURE_IN_PRINT = """addEventListener("beforeprint", () => {
  window.overflows = [...document.querySelectorAll(".chart")].map((chart) => {
    const card = chart.getBoundingClientRect();
    const parts = [...chart.querySelectorAll(".main-svg, .nsewdrag, .xtitle, .xtick text, .ytick text")];
    const boxes = parts.map((part) => part.getBoundingClientRect()).filter((box) => box.width);
    return Math.max(...boxes.flatMap((box) => [box.right - card.right, card.left - box.left]));
  });
  window.printedWidth = document.querySelector("main").clientWidth;
})"""


def test_long_names_stay_distinct_and_a_printed_report_is_whole(browser, tmp_path):
    rng, stem = np.random.default_rng(0), "answer to the survey of customers, question"
    names, classes = [f"{stem} {n} of the {stem}" for n in (1041, 1042)], [f"{stem}: {end}" for end in "ab"]
    X = rng.normal(size=(300, 2)) * 1e10
    table = pl.DataFrame(X, names).with_columns(
        y=np.where(1e10 * rng.normal(size=300) < X @ [1, 1], *classes)
    )
    report = Report(tmp_path / "report.html", quiet_fit(table, "y", model="linear"))
    with watched_page(browser, report.path.as_uri(), viewport={"width": 1900, "height": 1000}) as page:
        page.goto(report.path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        for chart, whole in (("#importance .ytick", names), ("#confusion .xtick", classes)):
            assert len(set(page.evaluate(TEXT_OF, f"{chart} text"))) == 2
            assert sorted(page.evaluate(TEXT_OF, f"{chart} title")) == whole
        ticks = page.evaluate(TEXT_OF, ":is(.xtick, .ytick) text")
        assert not [tick for tick in ticks if re.fullmatch(r"\W?[\d.]+[kMGTµnpf]", tick)]

        if IS_FIREFOX:
            pytest.skip("The names are checked; Playwright prints only through Chromium.")
        wide = page.locator("#scores .main-svg").first.bounding_box()["width"]
        page.evaluate(MEASURE_IN_PRINT)
        page.pdf(path=tmp_path / "report.pdf", format="A4")
        assert page.evaluate("printedWidth") <= (210 - 24) / 25.4 * 96
        overflows = page.evaluate("overflows")
        assert len(overflows) == len(report.figures)
        assert all(-40 < overflow <= 1 for overflow in overflows)
        assert page.locator("#scores .main-svg").first.bounding_box()["width"] == wide

        page.emulate_media(media="print")
        colour = page.locator(".verdict strong").evaluate("(node) => getComputedStyle(node).color")
        assert sum(map(int, re.findall(r"\d+", colour))) < 300  # dark, as backgrounds are not printed
    if shutil.which("pdftotext"):
        printed = subprocess.check_output(["pdftotext", tmp_path / "report.pdf", "-"], text=True)
        assert "This file needs no network" in printed  # the last line of the last page


def test_the_monitoring_page_draws_offline_and_keeps_text_as_text(browser, tmp_path):
    def table(seed):
        return loans(1200, seed).rename({"debt": NAME}).with_columns(pl.col("owner").replace("yes", LEVEL))

    later = table(1).with_columns(pl.col(NAME) + 1, week=pl.int_range(pl.len()) // 200)
    quiet_fit(table(0), "outcome", model="linear").monitor(later, time="week", output=tmp_path / "page.html")
    address = (tmp_path / "page.html").as_uri()
    with watched_page(browser, address, offline=True, viewport={"width": 360, "height": 740}) as page:
        page.goto(address)
        page.wait_for_selector("body[data-drawn]")
        assert page.inner_text(".verdict strong") == "Degraded"
        assert page.locator(".chart:has(.main-svg)").count() == page.locator(".chart").count() == 9
        assert page.evaluate(TEXT_OF, "#effects .ytick text") == ["</script><img src=x o…=alert(1)>"]
        assert LEVEL in page.evaluate(TEXT_OF, ".ytick text")
        assert page.locator("img, i").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360 - SCROLL_BAR
