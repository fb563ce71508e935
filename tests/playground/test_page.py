import re

import numpy as np
import polars as pl
import pytest

from glassfit.playground.table import open_table
from tests.browser import IS_FIREFOX, serving, watched_page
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
    page.wait_for_url("**/*added=1,*")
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
        board = page.locator("#board")
        (board.click if IS_FIREFOX else board.tap)(position={"x": 100, "y": 50})
        page.wait_for_url("**/*added=*")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.set_viewport_size({"width": 600, "height": 360})  # the phone is turned
        page.wait_for_function(
            "[...document.querySelectorAll('.layer .main-svg')].every((svg) => svg.clientWidth < 260)"
        )


def test_a_users_columns_and_classes_stay_text(browser, tmp_path):
    name, label = "<img src=x onerror=alert(1)>", "<b>A&amp;</b>"
    table = pl.read_csv(PENGUINS, null_values="NA").rename({"bill_length_mm": name})
    table.with_columns(pl.col("species").replace("Adelie", label)).write_parquet(tmp_path / "odd.parquet")
    with (
        serving(open_table(str(tmp_path / "odd.parquet"), {})) as address,
        watched_page(browser, address) as page,
    ):
        visit(page, f"{address}?by=0")
        assert page.locator("#axes .xtitle").text_content() == name
        assert label in page.locator("#axes .legendtext").all_text_contents()
        page.get_by_label("Up", exact=True).select_option(label="body_mass_g")
        settle(page)
        assert page.locator("#axes .ytitle").text_content() == "body_mass_g"


def n_points(page):
    settle(page)
    return page.locator("#marks .point").count()


def back(page):
    page.evaluate("new Promise((done) => (addEventListener('popstate', () => done()), history.back()))")


def test_ones_own_points_outlive_a_tab_and_the_points_knob_and_back_undoes(page, address):
    visit(page, f"{address}?points=30")
    assert page.evaluate("location.search") == "?data=rings&points=30"  # a link names the default data too
    box = page.locator("#board").bounding_box()
    corner = box["x"] + 90, box["y"] + 60
    page.mouse.click(*corner)
    assert n_points(page) == 31
    page.mouse.move(*spot_of(page, 0))
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 200, steps=2)
    page.mouse.up()
    edited = picture(page)

    page.get_by_label("Gradient descent").check()
    assert n_points(page) == 30
    assert "Your points are kept" in page.inner_text("#notice")
    page.get_by_label("Kernel", exact=True).check()
    assert picture(page) == edited

    page.locator("#points").press("ArrowRight")
    assert n_points(page) == 51
    assert "come back with Points at 30" in page.inner_text("#notice")
    page.locator("#points").press("ArrowLeft")
    assert picture(page) == edited

    page.get_by_text("Undo my points", exact=True).click()
    assert n_points(page) == 30
    back(page)
    assert picture(page) == edited
    page.get_by_label("Gradient descent").check()
    back(page)
    assert picture(page) == edited
    assert page.get_by_label("Kernel", exact=True).is_checked()


def test_a_point_beyond_the_limit_is_refused_in_words(page, address):
    visit(page, f"{address}?points=20&added={';'.join(f'{at % 2},{at / 200},0.5' for at in range(200))}")
    page.locator("#board").click(position={"x": 90, "y": 60})
    assert "At most 200 points can be added" in page.inner_text("#notice")
    assert n_points(page) == 220


def test_the_status_the_knob_and_the_chart_follow_the_step_that_is_shown(page, address):
    visit(page, f"{address}?view=descent&step=2&points=30")
    assert page.inner_text("#status").startswith("Step 2 lowered the loss")
    assert picture(page)[0][0] in page.inner_text("#status")

    page.locator("#step").press("End")
    page.locator("#rate").press("End")
    settle(page)
    last = page.inner_text("#figures dt >> nth=0").split()[-1]
    assert int(last) < 60
    assert page.inner_text("[data-knob=step] output") == page.input_value("#step") == last
    assert page.get_attribute("#step", "max") == last
    assert f"stopped at step {last}." in page.inner_text("#status")
    ends, (low, high) = page.evaluate("[chart.data[1].y, chart.layout.yaxis.range]")
    assert low < min(ends) < max(ends) < high

    page.locator("#rate").press("Home")
    settle(page)
    assert page.inner_text("[data-knob=step] output") == "60"


def test_a_wide_duality_gap_is_not_called_converged(page, address):
    visit(page, f"{address}?kernel=poly&degree=6&gamma=100")
    assert re.match("Met the tolerance .* gap is still 100%", page.inner_text("#status"))


def test_boostings_counts_agree_and_the_legend_has_the_dots_colours(page, address):
    visit(page, f"{address}?view=boosting&data=rings&points=100")
    sampled, training, held = map(
        int, re.search(r"on (\d+) of the (\d+) .* other (\d+)", page.inner_text("#status")).groups()
    )
    leaves = np.array(re.findall(r"\((\d+) of (\d+) sampled\)", page.inner_text("#panels")), int)
    assert (*leaves.sum(axis=0), training + held) == (sampled, training, 100)
    panel = page.locator("#panels figure").first
    assert panel.locator(".legendtext").all_text_contents() == ["F too high", "F too low", "not sampled"]
    strokes = "(all) => all.map((own) => [...own.querySelectorAll('path')].map((dot) => dot.style.stroke))"
    dots, keys = (panel.locator(part).evaluate_all(strokes) for part in (".trace .points", ".legendpoints"))
    assert [set(own) for own in dots] == [set(own) for own in keys]
    assert len(dots[0]) + len(dots[1]) == sampled


@pytest.mark.skipif(IS_FIREFOX, reason="Playwright moves a finger only through Chromium's own protocol")
def test_a_swipe_scrolls_and_only_a_held_point_moves(browser, address):
    with watched_page(browser, address, viewport={"width": 360, "height": 740}, has_touch=True) as page:
        visit(page, f"{address}?points=50")
        start, finger = picture(page), page.context.new_cdp_session(page)

        def swipe(is_held):
            x, y = spot_of(page, 3)
            finger.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
            if is_held:
                page.wait_for_selector("#board.holding")
            for up in (20, 40, 50):
                finger.send(
                    "Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": x, "y": y - up}]}
                )
            finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            return x, y - 50

        place = swipe(is_held=True)
        page.wait_for_url("**/*moved=*")
        moved = picture(page)
        assert moved != start
        assert spot_of(page, 3) == pytest.approx(place, abs=1.5)
        assert page.evaluate("scrollY") == 0

        page.evaluate(
            "() => { window.setTimeout = () => 0 }"
        )  # on a busy machine a swipe can take as long as a hold
        edits = page.evaluate("[state.added, state.moved]")
        swipe(is_held=False)
        page.wait_for_function("scrollY > 0")
        assert page.evaluate("[state.added, state.moved]") == edits


@pytest.mark.parametrize(("width", "height"), [(360, 640), (740, 360)])
def test_on_a_phone_the_chart_stays_in_sight_of_every_knob(browser, address, width, height):
    with watched_page(browser, address, viewport={"width": width, "height": height}) as page:
        visit(page, f"{address}?points=30")
        for knob in map(page.locator, ("#gamma", "#C", "#noise")):
            knob.evaluate("(node) => node.scrollIntoView({block: 'end'})")
            board = page.locator("#board").bounding_box()
            assert 0 <= board["y"] <= height - 0.85 * board["height"]
            box = knob.bounding_box()
            on_top = page.evaluate(f"document.elementFromPoint({box['x'] + 9}, {box['y'] + 9}).id")
            assert on_top == knob.get_attribute("id")


def test_a_table_opens_on_its_target_with_the_rare_class_and_code_that_runs_anywhere(
    browser, tmp_path, monkeypatch
):
    rng, n = np.random.default_rng(0), 20_000
    fraud = np.arange(n) % 2500 == 7
    columns = {"id": np.arange(n), "shop": rng.choice(["a", "b"], n), "age": rng.normal(size=n)}
    columns |= {name: rng.normal(size=n) + 4 * fraud for name in ("amount", "hour")}
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(columns | {"fraud": fraud * 1}).write_parquet("sales.parquet")
    with serving(open_table("sales.parquet", {})) as address, watched_page(browser, address) as page:
        visit(page, address)
        assert page.locator("#axes :is(.xtitle, .ytitle)").all_text_contents() == ["amount", "hour"]
        assert page.locator("#by :checked").text_content() == "fraud: 1"
        assert page.locator("#marks .trace >> nth=1").locator(".point").count() == 8
        assert "“1” is 0.04% of the table, but 3% of this sample" in page.inner_text("#status")
        monkeypatch.chdir(tmp_path.parent)
        exec(page.text_content("#code"), names := {})
        assert (len(names["y"]), names["y"].sum()) == (300, 8)
