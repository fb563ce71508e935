"""How long the playground takes to follow a knob at 300 points, in headless Chromium."""

import statistics

from benchmarks.harness import print_table
from tests.browser import NO_BROWSER, PATIENCE, chromium, find_chromium, serving

MOVES = 7
CASES = (
    ("SVM, RBF: gamma", "data=moons", "gamma", 10),
    ("Perceptron, RBF: gamma", "machine=perceptron&data=moons", "gamma", 10),
    ("SVM, RBF: noise, so new points", "data=moons", "noise", 11),
    ("Gradient descent: rate", "view=descent", "rate", 18),
    ("Gradient descent: step", "view=descent", "step", 10),
    ("Boosting: rate", "view=boosting", "learning_rate", 2),
    ("Boosting: stage", "view=boosting", "stage", 40),
    ("Boosting, two classes: rate", "view=boosting&data=moons", "learning_rate", 2),
)

GO_TO = """(query) => {
  history.replaceState(null, "", `?${query}`);
  Object.assign(state, stateFromUrl());
  update({});
}"""

# Each move is to a new value, so that no fit is cached. Times run from the input event.
MOVE = """async ([name, position]) => {
  const [input, board, main] = [`#${name}`, "#board", "main"].map((what) => document.querySelector(what));
  const drawn = new Promise((resolve) => board.addEventListener("drawn", resolve, { once: true }));
  const idle = new Promise((resolve) => {
    const watcher = new MutationObserver(() => main.ariaBusy === "false" && resolve(watcher.disconnect()));
    watcher.observe(main, { attributeFilter: ["aria-busy"] });
  });
  performance.clearResourceTimings();
  const start = performance.now();
  input.value = position;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  await drawn;
  const chartDrawn = performance.now() - start;
  await idle;
  const allDrawn = performance.now() - start;
  return [performance.getEntriesByType("resource")[0].duration, chartDrawn, allDrawn];
}"""


def run(data):
    if find_chromium() is None:
        print(f"Left out: {NO_BROWSER}.")
        return
    with serving() as address, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(PATIENCE)
        page.goto(address)
        rows = [_measure(page, *case) for case in CASES]
    print_table(f"From a knob's move to the redrawn chart, in ms (median of {MOVES} moves)", rows)


def _measure(page, title, query, knob, first):
    page.evaluate(GO_TO, query)
    page.wait_for_selector("main[aria-busy=false]")
    times = [page.evaluate(MOVE, [knob, first + move]) for move in range(MOVES)]
    server, chart, everything = (round(statistics.median(column)) for column in zip(*times, strict=True))
    return {
        "knob": title,
        "server's answer": server,
        "main chart and figures": chart,
        "side panels too": everything,
    }
