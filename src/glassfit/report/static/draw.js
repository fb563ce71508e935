"use strict";

/** Draw a figure made by report/charts.py, or update the one that is there. */
function drawFigure(element, figure, config = {}) {
  // Plotly's toolbar stays off, because one of its buttons uploads the chart.
  const local = { displayModeBar: false, showSendToCloud: false, showTips: false, responsive: true };
  return Plotly.react(element, figure.data, figure.layout, { ...local, ...config });
}

/** Let the browser paint and answer the user before the next chart. */
function breathe() {
  return new Promise((resolve) => setTimeout(resolve));
}
