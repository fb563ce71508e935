
(async function drawReport() {
  const figures = JSON.parse(document.getElementById("figures").textContent);
  const byTouch = matchMedia("(pointer: coarse)").matches;
  for (const element of document.querySelectorAll("[data-figure]")) {
    const figure = figures[element.dataset.figure];
    if (byTouch) figure.layout.dragmode = false; // so that a finger scrolls the page
    await drawFigure(element, figure);
    await breathe();
  }
  document.body.dataset.drawn = "all";
})();
