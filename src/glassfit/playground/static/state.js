// The state: every knob's value and the edited points. The URL holds whatever is not at its default.

const setup = JSON.parse(document.getElementById("setup").textContent);
const URL_PAUSE = 350; // milliseconds: browsers ignore a page that rewrites its URL more often

function defaultsFor(view) {
  const values = Object.entries(setup.knobs).map(([name, knob]) => [name, knob.default]);
  return { ...Object.fromEntries(values), data: setup.dataByView[view]?.[0], added: "", moved: "" };
}

function stateFromUrl() {
  const given = new URLSearchParams(location.search);
  const defaults = Object.entries(defaultsFor(given.get("view") ?? setup.knobs.view.default));
  return Object.fromEntries(defaults.map(([name, value]) => [name, given.get(name) ?? value]));
}

const state = stateFromUrl();
let urlTimer = null;
let urlIsBehind = false;

function saveUrl() {
  urlIsBehind = urlTimer !== null;
  if (urlIsBehind) return;
  const defaults = defaultsFor(state.view);
  const changed = Object.entries(state).filter(([name, value]) => String(value) !== String(defaults[name]));
  const query = new URLSearchParams(changed).toString().replaceAll("%2C", ",").replaceAll("%3B", ";");
  history.replaceState(null, "", query ? `?${query}` : "/");
  urlTimer = setTimeout(() => {
    urlTimer = null;
    if (urlIsBehind) saveUrl();
  }, URL_PAUSE);
}

/** Change the state, and ask for the picture of it. */
function update(changes) {
  const next = { ...state, ...changes };
  if (next.view !== state.view) {
    const offered = setup.dataByView[next.view];
    const isEdited = state.added || state.moved;
    if (!(isEdited && offered.includes(next.data))) next.data = offered[0];
  }
  // Edits belong to the points that they were made on.
  if (["data", "x", "y", "points"].some((name) => next[name] !== state[name])) next.added = next.moved = "";
  Object.assign(state, next);
  showControls();
  saveUrl();
  redraw();
}

function editsOf(name) {
  return state[name] ? state[name].split(";") : [];
}

function addPoint(label, [x, y]) {
  const added = [...editsOf("added"), `${label},${x},${y}`];
  if (added.length <= setup.mostEdits) update({ added: added.join(";") });
}

function movePoint(index, [x, y]) {
  const moved = [...editsOf("moved").filter((edit) => !edit.startsWith(`${index},`)), `${index},${x},${y}`];
  if (moved.length <= setup.mostEdits) update({ moved: moved.join(";") });
}
