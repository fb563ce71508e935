// Asking the server and drawing its answer.

const main = document.querySelector("main");
const statusLine = document.getElementById("status");
const PANEL_PAUSE = 30; // milliseconds: while a knob keeps moving, only the main chart follows it
let shown = null; // the answer on the page
let isBusy = false;
let isBehind = false; // whether the state has changed since the last question
let wake = () => {};

/** One question is out at a time and always about the newest state, so answers cannot overtake each other. */
async function redraw() {
  isBehind = true;
  wake();
  if (isBusy) return;
  isBusy = true;
  main.ariaBusy = "true";
  while (isBehind) {
    isBehind = false;
    try {
      await show(await ask("/draw"));
      await showPanels();
    } catch (error) {
      setPlaying(null);
      showStatus(error.message, true);
    }
  }
  isBusy = false;
  main.ariaBusy = "false";
  playOn();
}

async function ask(path) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(state) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server does not answer. Start glassfit play again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Whether an element is not yet showing this content, which it is from now on taken to show. */
function isNews(target, content) {
  const before = target.source;
  target.source = JSON.stringify(content);
  return target.source !== before;
}

async function show(answer) {
  shown = answer;
  showText(answer);
  showControls(); // the answer says where the timeline ends
  for (const layer of document.querySelectorAll(".layer")) {
    const figure = answer.layers[layer.id];
    if (!isNews(layer, figure)) continue;
    await (figure ? drawFigure(layer, figure, { staticPlot: true }) : Plotly.purge(layer));
  }
  board.dispatchEvent(new Event("drawn"));
}

async function showPanels() {
  if (!isBehind) await new Promise((resolve) => setTimeout((wake = resolve), PANEL_PAUSE));
  if (isBehind) return;
  const panels = await ask("/panels");
  const cards = [...document.querySelectorAll("#panels figure")];
  const isRearranged = cards.some((card, at) => card.hidden !== !panels[at]);
  for (const [at, card] of cards.entries()) {
    card.hidden = !panels[at];
    if (isRearranged) {
      card.source = null;
      Plotly.purge(card.querySelector(".chart")); // Plotly keeps a chart's old size
    }
  }
  for (const [at, panel] of panels.entries()) {
    await showPanel(cards[at], panel);
    if (isBehind) return;
  }
}

function showStatus(text, isTrouble) {
  statusLine.textContent = text;
  statusLine.classList.toggle("critical", isTrouble);
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function showText({ figures, status, trouble, code, classes, labels }) {
  const entries = Object.entries(figures).map(([name, value]) => element("div", element("dt", name), element("dd", value)));
  document.getElementById("figures").replaceChildren(...entries);
  document.getElementById("code").textContent = code;
  showStatus(status, trouble);
  const brush = document.getElementById("brush");
  brush.hidden = !classes;
  brush.querySelectorAll("span").forEach((span, at) => Object.assign(span, { textContent: labels?.[at] ?? "", title: classes?.[at] ?? "" }));
}

async function showPanel(card, panel) {
  if (!isNews(card, panel)) return;
  const [area, text] = card.querySelectorAll(".chart, pre");
  card.querySelector("h3").textContent = panel.title;
  card.querySelector("figcaption").textContent = panel.caption;
  text.textContent = panel.text;
  area.hidden = !panel.figure;
  text.hidden = Boolean(panel.figure);
  if (!panel.figure) return Plotly.purge(area);
  area.role = "img";
  area.ariaLabel = `Chart: ${panel.title}`;
  await drawFigure(area, { data: panel.figure.data, layout: { ...panel.figure.layout, dragmode: false } });
  await breathe();
}

document.querySelector("[name=brush]").checked = true;
showControls();
saveUrl();
redraw();
