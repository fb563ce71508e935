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
const dataOfView = {}; // what each view showed last
const putAway = new Map(); // the edits made on other data, which come back with it
let urlTimer = null;
let urlIsBehind = false;

/** The data set is always named, since a server with a table has another default. */
function currentUrl() {
  const defaults = defaultsFor(state.view);
  const named = Object.entries(state).filter(([name, value]) => name === "data" || String(value) !== String(defaults[name]));
  return `?${new URLSearchParams(named).toString().replaceAll("%2C", ",").replaceAll("%3B", ";")}`;
}

function saveUrl() {
  urlIsBehind = urlTimer !== null;
  if (urlIsBehind) return;
  history.replaceState(null, "", currentUrl());
  urlTimer = setTimeout(() => {
    urlTimer = null;
    if (urlIsBehind) saveUrl();
  }, URL_PAUSE);
}

/** Leave the state as it is now in the browser's history, so that Back returns to it. */
function checkpoint() {
  if (urlIsBehind) history.replaceState(null, "", currentUrl());
  history.pushState(null, "", currentUrl());
}

/** Added points belong to a data set, and moves to the very points that were moved. */
function ownersOf({ data, x, y, by, points }) {
  const set = { table: [x, y], "table-classes": [x, y, by] }[data] ?? [];
  return { added: `added ${data} ${set}`, moved: `moved ${data} ${set} ${points}` };
}

function putEditsAway() {
  dataOfView[state.view] = state.data;
  for (const [name, owner] of Object.entries(ownersOf(state))) putAway.set(owner, state[name]);
}

function showNotice(text) {
  document.getElementById("notice").textContent = text;
}

/** Change the state, and ask for the picture of it. */
function update(changes) {
  const next = { ...state, ...changes };
  if (next.view !== state.view) {
    const offered = setup.dataByView[next.view];
    const isEdited = state.added || state.moved;
    if (!(isEdited && offered.includes(next.data))) next.data = dataOfView[next.view] ?? offered[0];
  }
  putEditsAway();
  const [before, after] = [state, next].map(ownersOf);
  const swapped = ["added", "moved"].filter((name) => before[name] !== after[name]);
  for (const name of swapped) next[name] = putAway.get(after[name]) ?? "";
  const isLeaving = next.view !== state.view || swapped.includes("added");
  const hidesEdits = swapped.some((name) => state[name]);
  if (isLeaving || hidesEdits) checkpoint();
  if (hidesEdits && isLeaving) {
    showNotice("Your points are kept with the data that you put them on. Go back to see them.");
  } else if (hidesEdits) {
    showNotice(`These are other points. The ones you moved come back with Points at ${state.points}.`);
  } else if (isLeaving || next.added !== state.added || next.moved !== state.moved) {
    showNotice("");
  }
  become(next);
  saveUrl();
}

function become(next) {
  Object.assign(state, next);
  showControls();
  redraw();
}

addEventListener("popstate", () => {
  urlIsBehind = false;
  playing = null;
  putEditsAway();
  showNotice("");
  become(stateFromUrl());
});

function editsOf(name) {
  return state[name] ? state[name].split(";") : [];
}

function saveEdits(name, edits) {
  if (edits.length <= setup.mostEdits) return update({ [name]: edits.join(";") });
  showNotice(`At most ${setup.mostEdits} points can be ${name}. Use Back or “Undo my points” to make room.`);
}

function addPoint(label, [x, y]) {
  if (editsOf("added").length < setup.mostEdits) checkpoint();
  saveEdits("added", [...editsOf("added"), `${label},${x},${y}`]);
}

/** An added point is given its new place, so that it needs no number, which the Points knob would change. */
function movePoint(index, [x, y]) {
  const others = editsOf("moved").filter((edit) => !edit.startsWith(`${index},`));
  if (index < shown.original) return saveEdits("moved", [...others, `${index},${x},${y}`]);
  const added = editsOf("added").map((edit, at) => (at === index - shown.original ? `${edit[0]},${x},${y}` : edit));
  update({ added: added.join(";"), moved: others.join(";") });
}
