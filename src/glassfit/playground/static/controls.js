// The knobs and the timeline.

const PLAY_PAUSE = 140; // milliseconds between steps
const dataMenu = document.getElementById("data");
let playing = null; // the name of the knob that is being played

function showControls() {
  for (const option of dataMenu.options) {
    option.hidden = option.disabled = !setup.dataByView[state.view]?.includes(option.value);
  }
  for (const box of document.querySelectorAll("[data-knob]")) {
    const name = box.dataset.knob;
    const { when, stops } = setup.knobs[name];
    box.hidden = !Object.entries(when).every(([other, values]) => values.includes(state[other]));
    for (const input of box.querySelectorAll("input, select")) {
      if (input.type === "radio") {
        input.checked = input.value === state[name];
      } else if (input.type === "range") {
        const last = box.matches(".timeline-knob") ? timelineEnds(name)[1] : stops.at(-1);
        const value = Number(state[name]) > last ? last : state[name];
        input.max = stops.findLastIndex((stop) => stop <= last);
        input.value = stops.findIndex((stop) => stop >= Number(value));
        input.ariaValueText = box.querySelector("output").textContent = value;
      } else {
        input.value = state[name];
      }
    }
    const button = box.querySelector("[data-play]");
    if (button) button.textContent = playing === name ? "Pause" : "Play";
  }
  document.getElementById("restore").disabled = !(state.added || state.moved);
}

function timelineEnds(name) {
  const { stops } = setup.knobs[name];
  return [stops[0], (shown?.view === state.view ? shown.last : null) ?? stops.at(-1)]; // a run that diverges ends early
}

function moveTimeline(name, by) {
  const [first, last] = timelineEnds(name);
  const now = Math.min(Number(state[name]), last);
  update({ [name]: Math.max(first, Math.min(last, now + by)) });
}

function setPlaying(name) {
  playing = name;
  showControls();
}

let playTimer = null;

/** Called whenever a picture is complete, so that playing never outruns the drawing. */
function playOn() {
  clearTimeout(playTimer);
  if (!playing) return;
  if (Number(state[playing]) >= timelineEnds(playing)[1]) return setPlaying(null);
  playTimer = setTimeout(() => playing && moveTimeline(playing, 1), PLAY_PAUSE);
}

document.addEventListener("input", ({ target }) => {
  const knob = setup.knobs[target.name];
  if (!knob) return;
  if (target.name === "view" || target.name === playing) playing = null;
  update({ [target.name]: target.type === "range" ? knob.stops[target.value] : target.value });
});

document.addEventListener("click", ({ target }) => {
  const name = target.closest("[data-knob]")?.dataset.knob;
  if (target.matches("[data-move]")) {
    playing = null;
    moveTimeline(name, Number(target.dataset.move));
  } else if (target.matches("[data-play]")) {
    setPlaying(playing ? null : name);
    const [first, last] = timelineEnds(name);
    if (playing) update({ [name]: Number(state[name]) >= last ? first : Number(state[name]) + 1 });
  }
});

document.getElementById("restore").addEventListener("click", () => {
  checkpoint();
  update({ added: "", moved: "" });
  showNotice("Your points are removed. The browser’s Back brings them back.");
});

document.getElementById("copy").addEventListener("click", async ({ target }) => {
  await navigator.clipboard.writeText(document.getElementById("code").textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1200);
});
