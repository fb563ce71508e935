import polars as pl
import pytest

from glassfit.playground.table import open_table
from tests.browser import serving, watched_page
from tests.support import PENGUINS


@pytest.fixture(scope="module")
def address():
    with serving() as address:
        yield address


@pytest.fixture
def page(browser, address):
    with watched_page(browser, address) as page:
        yield page


def settle(page):
    page.wait_for_selector("main[aria-busy=false]")


def visit(page, url):
    page.goto(url)
    settle(page)


def picture(page):
    """The headline figures, and the outline of what the model draws."""
    settle(page)
    paths = page.locator("#chart .contourlevel path, #chart .js-line").evaluate_all(
        "(all) => all.map((path) => path.getAttribute('d'))"
    )
    return page.locator("#figures dd").all_inner_texts(), paths


def spot_of(page, point):
    """Where on the screen one of the points is drawn."""
    box = page.locator("#marks .point").nth(point).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_knob_changes_the_boundary_and_the_accuracy_and_the_url_keeps_it(page, address):
    visit(page, f"{address}?data=spirals")
    figures, boundary = picture(page)
    assert page.locator("#panels .js-plotly-plot").count() == 4
    page.get_by_label("Gamma").press("End")
    sharp = picture(page)
    assert float(sharp[0][0].rstrip("%")) > float(figures[0].rstrip("%"))
    assert sharp[1] != boundary != []
    assert "gamma=100" in page.inner_text("#code")
    page.wait_for_url("**/?gamma=100&data=spirals")
    page.reload()
    assert picture(page) == sharp

    page.get_by_label("Distance").check()
    assert picture(page) == (["refused", "none"], [])
    assert not page.get_by_label("Gamma").is_visible()


def test_points_are_added_and_dragged_by_mouse_and_by_keyboard(page, address):
    visit(page, f"{address}?points=50")
    start, box = picture(page), page.locator("#board").bounding_box()
    corner = box["x"] + 90, box["y"] + 60
    page.locator("[name=brush][value='1']").check()
    page.mouse.click(*corner)
    added = picture(page)
    assert added[0][1].endswith("of 51")
    assert added[1] != start[1]
    assert spot_of(page, 50) == pytest.approx(corner, abs=1.5)

    page.mouse.down()
    page.mouse.move(corner[0] + 200, corner[1] + 10, steps=3)
    page.mouse.up()
    assert picture(page)[1] != added[1]
    assert spot_of(page, 50) == pytest.approx((corner[0] + 200, corner[1] + 10), abs=1.5)
    page.wait_for_url("**/*added=1,*moved=50,*")
    page.get_by_text("Undo my points").click()
    assert picture(page) == start

    page.locator("#board").press("Enter")
    settle(page)
    x, y = spot_of(page, 50)
    for key in ("Space", "Shift+ArrowLeft", "ArrowUp", "Space"):
        page.keyboard.press(key)
    settle(page)
    assert spot_of(page, 50) == pytest.approx((x - 40, y - 8), abs=1.5)


def test_a_slow_answer_never_overwrites_a_newer_one(page, address):
    visit(page, f"{address}?data=spirals&gamma=100")
    newest, delayed = picture(page), []
    page.route("**/draw", lambda route: route.continue_() if delayed else delayed.append(route))
    with page.expect_request("**/draw"):
        page.get_by_label("Gamma").press("Home")
    page.get_by_label("Gamma").press("End")
    page.wait_for_timeout(500)  # time for the newer answer to overtake, if it could
    with page.expect_response(lambda response: response.request == delayed[0].request):
        delayed[0].continue_()
    assert picture(page) == newest


def test_descent_steps_plays_and_diverges(page, address):
    visit(page, address)
    page.get_by_label("Gradient descent").check()
    before = picture(page)
    page.get_by_role("button", name="Step").click()
    after = picture(page)
    assert float(after[0][0]) < float(before[0][0])
    assert after[1] != before[1]
    assert "The arithmetic of step 7" in page.inner_text("#panels")

    page.get_by_role("button", name="Play").click()
    page.wait_for_function("Number(document.getElementById('step').value) >= 9")
    page.get_by_role("button", name="Pause").click()
    paused = picture(page)
    page.wait_for_timeout(400)
    assert picture(page) == paused

    page.locator("#rate").press("End")
    settle(page)
    assert "diverged" in page.inner_text("#status")


def test_boosting_is_scrubbed_at_phone_width(browser, address):
    with watched_page(browser, address, viewport={"width": 360, "height": 740}, has_touch=True) as page:
        visit(page, f"{address}?view=boosting&stage=1")
        first = picture(page)
        page.locator("#stage").press("End")
        last = picture(page)
        assert float(last[0][0]) < float(first[0][0]) / 2
        assert last[1] != first[1]
        assert "The tree of stage 100" in page.inner_text("#panels")
        page.locator("#board").tap(position={"x": 100, "y": 50})
        page.wait_for_url("**/*added=*")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.set_viewport_size({"width": 600, "height": 360})  # the phone is turned
        page.wait_for_function(
            "[...document.querySelectorAll('.layer .main-svg')].every((svg) => svg.clientWidth > 500)"
        )


def test_a_users_columns_and_classes_stay_text(browser, tmp_path):
    name, label = "<img src=x onerror=alert(1)>", "<b>A&amp;</b>"
    table = pl.read_csv(PENGUINS, null_values="NA").rename({"bill_length_mm": name})
    table.with_columns(pl.col("species").replace("Adelie", label)).write_parquet(tmp_path / "odd.parquet")
    with (
        serving(open_table(str(tmp_path / "odd.parquet"), {})) as address,
        watched_page(browser, address) as page,
    ):
        visit(page, address)
        assert page.locator("#axes .xtitle").text_content() == name
        assert label in page.locator("#axes .legendtext").all_text_contents()
        page.get_by_label("Up", exact=True).select_option(label="body_mass_g")
        settle(page)
        assert page.locator("#axes .ytitle").text_content() == "body_mass_g"
