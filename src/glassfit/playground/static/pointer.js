// Adding and dragging points, by mouse, finger or keyboard. Spots are pixels within the board.

const board = document.getElementById("board");
const chart = document.getElementById("chart");
const cursor = document.getElementById("cursor");
const REACH = { mouse: 7, other: 14, keyboard: 40 }; // how near a point must be to be picked up
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HOLD = 300; // milliseconds for which a finger must rest on a point to pick it up
const SLOP = { touch: 8, other: 3 }; // how far a press may wander and still be a click
let holdTimer = null;
let held = -1; // the point being dragged
let pressedAt = null;
let cursorAt = null;

function axes() {
  return [chart._fullLayout.xaxis, chart._fullLayout.yaxis];
}

function clamped(spot) {
  return axes().map((axis, i) => Math.max(axis._offset, Math.min(axis._offset + axis._length, spot[i])));
}

function isInside(spot) {
  return Boolean(shown?.places.length) && clamped(spot).every((value, i) => value === spot[i]);
}

/** A spot in the data's units, with no more digits than tell it from the next pixel. */
function placeOf(spot) {
  return axes().map((axis, i) => {
    const exact = axis.p2l(clamped(spot)[i] - axis._offset);
    for (let digits = 3; digits < 17; digits++) {
      const short = Number(exact.toPrecision(digits));
      if (Math.abs(axis.l2p(short) - axis.l2p(exact)) < 0.5) return short;
    }
    return exact;
  });
}

function pointNear(spot, reach) {
  if (!isInside(spot)) return -1;
  const [across, up] = axes().map((axis, i) => shown.places[i].map((at) => axis.l2p(at) + axis._offset - spot[i]));
  const distances = across.map((gap, at) => Math.hypot(gap, up[at]));
  const least = Math.min(...distances);
  return least <= reach ? distances.indexOf(least) : -1;
}

function spotOf({ clientX, clientY }) {
  const box = chart.getBoundingClientRect();
  return [clientX - box.left, clientY - box.top];
}

function addAt(spot) {
  const label = shown.classes ? document.querySelector("[name=brush]:checked").value : 0;
  addPoint(label, placeOf(spot));
}

function spotOfPoint(index) {
  return axes().map((axis, i) => axis.l2p(shown.places[i][index]) + axis._offset);
}

function showCursor([left, top]) {
  Object.assign(cursor.style, { left: `${left}px`, top: `${top}px` });
}

function pickUp(index) {
  held = index;
  checkpoint();
  showCursor((cursorAt = spotOfPoint(index)));
  board.classList.add("dragging", "holding");
}

board.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || !isInside(spotOf(event))) return;
  pressedAt = spotOf(event);
  const near = pointNear(pressedAt, REACH[event.pointerType] ?? REACH.other);
  if (event.pointerType !== "touch") {
    held = near;
  } else if (near >= 0) {
    holdTimer = setTimeout(() => pickUp(near), HOLD);
  }
  board.setPointerCapture(event.pointerId);
});

board.addEventListener("pointermove", (event) => {
  const spot = spotOf(event);
  if (!pressedAt) {
    board.classList.toggle("over-point", pointNear(spot, REACH.mouse) >= 0);
    return;
  }
  if (!board.classList.contains("dragging")) {
    if (Math.hypot(spot[0] - pressedAt[0], spot[1] - pressedAt[1]) <= (SLOP[event.pointerType] ?? SLOP.other)) return;
    clearTimeout(holdTimer);
    board.classList.add("dragging");
    if (held >= 0) pickUp(held);
  }
  if (held < 0) return;
  showCursor((cursorAt = clamped(spot)));
  movePoint(held, placeOf(spot));
});

function release() {
  held = -1;
  pressedAt = null;
  clearTimeout(holdTimer);
  board.classList.remove("dragging", "holding");
}

board.addEventListener("pointerup", () => {
  if (pressedAt && !board.classList.contains("dragging")) addAt(pressedAt);
  release();
});
board.addEventListener("pointercancel", release);
board.addEventListener("blur", release);

// A finger scrolls the page, unless it has hold of a point.
board.addEventListener("touchmove", (event) => held >= 0 && event.preventDefault(), { passive: false });
board.addEventListener("contextmenu", (event) => pressedAt && event.preventDefault());

board.addEventListener("keydown", (event) => {
  if (!shown?.places.length) return;
  const arrow = ARROWS[event.key];
  const stride = event.shiftKey ? 40 : 8;
  cursorAt = clamped(cursorAt ?? [chart.clientWidth / 2, chart.clientHeight / 2]);
  if (arrow) {
    cursorAt = clamped(cursorAt.map((value, i) => value + stride * arrow[i]));
    if (held >= 0) movePoint(held, placeOf(cursorAt));
  } else if (event.key === "Enter") {
    addAt(cursorAt);
  } else if (event.key === " " && held < 0) {
    const near = pointNear(cursorAt, REACH.keyboard);
    if (near >= 0) pickUp(near);
  } else if (event.key === " " || event.key === "Escape") {
    release();
  } else {
    return;
  }
  event.preventDefault();
  showCursor(cursorAt);
});
