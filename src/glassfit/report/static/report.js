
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
  if (document.body.classList.contains("printing") === isPrinting) return;
  document.body.classList.toggle("printing", isPrinting);
  for (const element of charts) {
    const { layout } = figures[element.dataset.figure];
    Plotly.purge(element);
    delete layout.width;
    delete layout.height;
    drawChart(element);
    if (!isPrinting) continue;
    for (const svg of element.querySelectorAll(".main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  }
}

addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches));

(async function drawReport() {
  for (const element of charts) {
    await drawChart(element);
    await breathe();
  }
  document.body.dataset.drawn = "all";
})();
