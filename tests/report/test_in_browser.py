from tests.browser import watched_page
from tests.report.pages import LEVEL, NAME, Report, troubled_study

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
        assert page.evaluate("document.documentElement.scrollWidth") == 360
