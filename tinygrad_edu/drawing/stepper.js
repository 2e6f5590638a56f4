"use strict";
const byId = (id) => document.getElementById(id);
const { steps, tiles } = JSON.parse(byId("data").textContent);
const stage = byId("stage");
const svg = stage.querySelector("svg");
const ring = document.createElementNS(svg.namespaceURI, "rect");
ring.id = "ring";
ring.setAttribute("rx", 9);
svg.querySelector("g").append(ring);
svg.querySelectorAll("title").forEach((title) => title.remove()); // they would show as tooltips

// Graphviz puts "a_" before the id of a table cell.
const part = (id) => byId(id) ?? byId(`a_${id}`);

// Panning and zooming move the SVG's viewBox.

const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
const pixel = () => 1 / svg.getScreenCTM().a;
const fit = () => Object.assign(view, whole);

function pan(right, down) {
  view.x -= right * pixel();
  view.y -= down * pixel();
}

function centre(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return { x: x + width / 2, y: y + height / 2 };
}

function zoom(factor, at = centre(stage)) {
  if (factor > 1 ? pixel() < 0.1 : view.width > 3 * whole.width) return;
  const fixed = new DOMPoint(at.x, at.y).matrixTransform(svg.getScreenCTM().inverse());
  view.x = fixed.x + (view.x - fixed.x) / factor;
  view.y = fixed.y + (view.y - fixed.y) / factor;
  view.width /= factor;
  view.height /= factor;
}

function follow(element) {
  const box = element.getBoundingClientRect();
  const room = stage.getBoundingClientRect();
  const inView =
    box.left >= room.left && box.right <= room.right && box.top >= room.top && box.bottom <= room.bottom;
  if (!inView) pan(centre(stage).x - centre(element).x, centre(stage).y - centre(element).y);
}

// Stepping. Position 0 is the whole picture, and position n is after step n.

let position = 0;
const firstLit = new Map();
steps.forEach((step, index) => {
  for (const element of step.lit.map(part)) {
    if (element && !firstLit.has(element)) firstLit.set(element, index + 1);
  }
});

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children); // strings become text, never markup
  return element;
}

function tile(index) {
  const { name, kind, shape, rows, summary } = tiles[index];
  const entry = (text) => make("td", /NaN|inf/.test(text) ? "bad" : "", text);
  const table = make("table", "", ...rows.map((row) => make("tr", "", ...row.map(entry))));
  const title = make("h2", "", name, make("small", "", shape));
  return make("div", `tile ${kind}`, title, table, make("p", "", summary));
}

function go(to) {
  if (position === 0 && to > 0 && pixel() > 2) zoom(pixel()); // too small to read as a whole
  position = Math.max(0, Math.min(steps.length, to));
  const step = steps[position - 1];
  const lit = step ? step.lit.map(part) : [];
  for (const [element, first] of firstLit) {
    element.classList.toggle("waiting", position > 0 && position < first);
    element.classList.toggle("lit", lit.includes(element));
  }
  document.body.className = step?.phase ?? "";
  byId("slider").value = position;
  byId("count").textContent = step ? `${position} of ${steps.length}` : `${steps.length} steps`;
  byId("previous").disabled = position === 0;
  byId("next").disabled = position === steps.length;
  byId("phase").textContent = step ? [step.phase, step.round].filter(Boolean).join(", ") : "";
  byId("equation").textContent = step?.equation ?? "Press → to begin.";
  byId("troubles").replaceChildren(...(step?.troubles ?? []).map((x) => make("span", ...x)));
  ring.style.display = lit[0] ? "" : "none";
  if (!step) {
    fit();
    const help = "← → step · Home, End · B backward pass · + − 0 or the wheel zoom · Shift+arrows or drag to pan · click a box to go to it";
    return byId("numbers").replaceChildren(help);
  }
  const gives = step.operands.length ? [make("span", "gives", "⟹")] : [];
  byId("numbers").replaceChildren(...step.operands.map(tile), ...gives, tile(step.result));
  if (!lit[0]) return;
  const { x, y, width, height } = lit[0].getBBox();
  const around = { x: x - 3, y: y - 3, width: width + 6, height: height + 6 };
  for (const [key, value] of Object.entries(around)) ring.setAttribute(key, value);
  follow(lit[0]);
}

// A click goes to the next step that is about the innermost thing clicked.
function goToClicked(target) {
  while (target && !firstLit.has(target)) target = target.parentElement;
  const about = steps.flatMap((step, index) => (part(step.lit[0]) === target ? [index + 1] : []));
  if (target && about.length) go(about.find((at) => at > position) ?? about[0]);
}

const keys = {
  ArrowRight: () => go(position + 1),
  ArrowLeft: () => go(position - 1),
  " ": () => go(position + 1),
  PageDown: () => go(position + 1), // what a presenter's clicker sends
  PageUp: () => go(position - 1),
  Home: () => go(0),
  End: () => go(steps.length),
  b: () => go(steps.findIndex((step) => step.phase === "backward") + 1),
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: fit,
};
const pans = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };

document.addEventListener("keydown", (event) => {
  const key = event.key === "B" ? "b" : event.key;
  const action = event.shiftKey && key in pans ? () => pan(...pans[key]) : keys[key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});

stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(2 ** (-event.deltaY / (event.deltaMode ? 15 : 400)), event);
});

let drag = null;
stage.addEventListener("pointerdown", (event) => {
  drag = { start: event, last: event };
  stage.setPointerCapture(event.pointerId);
});
stage.addEventListener("pointermove", (event) => {
  if (drag?.start.pointerId !== event.pointerId) return;
  pan(event.x - drag.last.x, event.y - drag.last.y);
  drag.last = event;
});
stage.addEventListener("pointerup", (event) => {
  if (drag && Math.hypot(event.x - drag.start.x, event.y - drag.start.y) < 4) goToClicked(drag.start.target);
});
stage.addEventListener("lostpointercapture", () => (drag = null));

byId("previous").onclick = keys.ArrowLeft;
byId("next").onclick = keys.ArrowRight;
byId("zoom-in").onclick = keys["+"];
byId("zoom-out").onclick = keys["-"];
byId("fit").onclick = fit;
byId("slider").max = steps.length;
byId("slider").oninput = (event) => go(Number(event.target.value));
go(0);
