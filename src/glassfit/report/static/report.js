
const figures = JSON.parse(document.getElementById("figures").textContent);
const charts = [...document.querySelectorAll("[data-figure]")];

/** Draw a chart at the size of its card. Plotly has laid it out by the time that this returns. */
function drawChart(element) {
  const figure = figures[element.dataset.figure];
  if (matchMedia("(pointer: coarse)").matches) figure.layout.dragmode = false; // so that a finger scrolls
  return drawFigure(element, figure);
}

/** A printed page is laid out with no resize event, and without waiting for anything. */
function setPrinting(isPrinting) {
  document.body.classList.toggle("printing", isPrinting);
  for (const element of charts) {
    const { layout } = figures[element.dataset.figure];
    Plotly.purge(element);
    delete layout.width;
    delete layout.height;
    drawChart(element);
    if (!isPrinting) continue;
    finishLabels(element);
    for (const svg of element.querySelectorAll(".main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  }
}

// Not the print media query: it flips while Chromium counts the pages, and the last ones would be lost.
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));

(async function drawReport() {
  for (const element of charts) {
    await drawChart(element);
    await breathe();
  }
  document.body.dataset.drawn = "all";
})();
