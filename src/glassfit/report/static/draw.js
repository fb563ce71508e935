"use strict";

/** Draw a figure made by report/charts.py, or update the one that is there. */
async function drawFigure(element, figure, config = {}) {
  // Plotly's toolbar stays off, because one of its buttons uploads the chart.
  const local = { displayModeBar: false, showSendToCloud: false, showTips: false, responsive: true };
  const isNew = !element.layout;
  await Plotly.react(element, figure.data, figure.layout, { ...local, ...config });
  if (isNew) element.on?.("plotly_afterplot", () => finishLabels(element));
  finishLabels(element);
}

function finishLabels(element) {
  addWholeNames(element);
  // Plotly centres a title under the data, so long names on the left can push it over the edge.
  const title = element.querySelector(".g-xtitle text");
  if (!title) return;
  const over = title.getBoundingClientRect().right - element.getBoundingClientRect().right + 2;
  if (over > 0) title.style.translate = `${(parseFloat(title.style.translate) || 0) - over}px`;
}

/** Give each shortened label its whole name, which the browser shows on hover. */
function addWholeNames(element) {
  const wholeNames = new Map(Object.entries(element.layout?.meta ?? {}));
  for (const text of element.querySelectorAll("text[data-unformatted]")) {
    text.parentNode.querySelector(":scope > title")?.remove();
    if (!wholeNames.has(text.dataset.unformatted)) continue;
    const title = document.createElementNS(text.namespaceURI, "title");
    title.textContent = wholeNames.get(text.dataset.unformatted);
    text.parentNode.append(title);
  }
}

/** Let the browser paint and answer the user before the next chart. */
function breathe() {
  return new Promise((resolve) => setTimeout(resolve));
}
