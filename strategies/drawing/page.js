// Pan, zoom, scopes, search and details. Users' text reaches the page as text nodes only, never as markup.
const byId = (id) => document.getElementById(id);
const { legend, nodes, sideBySide } = JSON.parse(byId("data").textContent);
const canvas = byId("canvas"), details = byId("details"), search = byId("search");
const svg = canvas.querySelector("svg"), scene = svg.querySelector(".scene");
let { width, height } = svg.viewBox.baseVal;
const boxes = [];
for (const box of svg.querySelectorAll(".node")) boxes[box.dataset.node] = box;
svg.removeAttribute("viewBox");
svg.querySelector("title").remove();

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

for (const [label, color] of legend) {
  const key = element("i");
  key.style.background = color;
  byId("legend").append(element("span", key, label));
}

// Scopes

const scopes = [...svg.querySelectorAll(".scope")], graphs = scene.querySelector(":scope > [data-size]");
let openedBySearch = [];

function setOpen(chosen, open) {
  for (const scope of chosen) scope.setAttribute("aria-expanded", open);
}

function refold() {
  if (!graphs) return;
  const size = arrange(graphs), { x: left, y: top } = original(graphs);
  [width, height] = [size.width + 2 * left, size.height + 2 * top];
}

function toggle(scope) {
  const title = scope.querySelector("text"), before = title.getBoundingClientRect();
  openedBySearch = [];
  setOpen([scope], !isOpen(scope));
  refold();
  const after = title.getBoundingClientRect();
  pan(before.left - after.left, before.top - after.top); // the title stays under the pointer
}

function setAllOpen(open) {
  openedBySearch = [];
  setOpen(scopes, open);
  refold();
  showStart();
}

byId("folding").hidden = !scopes.length;
byId("open").onclick = () => setAllOpen(true);
byId("close").onclick = () => setAllOpen(false);
refold();

// The view

const READABLE = 0.8, LARGEST = 6;
let x = 0, y = 0, scale = 1;
const wholeScale = () => Math.min(canvas.clientWidth / width, canvas.clientHeight / height, 1.5);

function pan(right, down) {
  // Some of the picture always stays in sight.
  x = Math.min(Math.max(x + right, 40 - width * scale), canvas.clientWidth - 40);
  y = Math.min(Math.max(y + down, 40 - height * scale), canvas.clientHeight - 40);
  scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

function zoom(factor, atX = canvas.clientWidth / 2, atY = canvas.clientHeight / 2) {
  const ratio = Math.min(Math.max(scale * factor, wholeScale() / 2), LARGEST) / scale;
  scale *= ratio;
  pan((x - atX) * (ratio - 1), (y - atY) * (ratio - 1));
}

function showFromTop(wanted) {
  scale = wanted;
  x = (canvas.clientWidth - width * scale) / 2;
  y = Math.max((canvas.clientHeight - height * scale) / 2, 0);
  pan(0, 0);
}

function offsetFromCenter(shown) {
  const box = shown.getBoundingClientRect(), view = canvas.getBoundingClientRect();
  const middle = box.top + Math.min(box.height, view.height - 40) / 2;
  return [view.left + view.width / 2 - box.left - box.width / 2, view.top + view.height / 2 - middle];
}

function showStart() {
  showFromTop(Math.max(wholeScale(), Math.min(canvas.clientWidth / width, 1.2), sideBySide ? 0 : READABLE));
  const first = boxes[0] && (scopesAround(boxes[0]).findLast((scope) => !isOpen(scope)) ?? boxes[0]);
  if (first && width * scale > canvas.clientWidth + 1) pan(offsetFromCenter(first)[0], 0);
}

function start() {
  if (!canvas.clientWidth) return; // a notebook may load the page while it is hidden
  sizes.disconnect();
  showStart();
}
const sizes = new ResizeObserver(start);
sizes.observe(canvas);
start();

byId("in").onclick = () => zoom(1.4);
byId("out").onclick = () => zoom(1 / 1.4);
byId("fit").onclick = () => showFromTop(wholeScale());

function zoomAtPointer(factor, event) {
  const view = canvas.getBoundingClientRect();
  zoom(factor, event.clientX - view.left, event.clientY - view.top);
}

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode ? 30 : 1;
  if (event.ctrlKey || event.metaKey) zoomAtPointer(Math.exp(-Math.max(-30, Math.min(event.deltaY * unit, 30)) / 100), event);
  else pan(-event.deltaX * unit, -event.deltaY * unit);
}, { passive: false });

let drag = null;
canvas.onpointerdown = (event) => {
  if (event.button || !event.isPrimary) return;
  drag = { last: event, distance: 0, box: event.target.closest(".node, .scope") };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (!drag || !event.isPrimary) return;
  const right = event.clientX - drag.last.clientX, down = event.clientY - drag.last.clientY;
  drag.distance += Math.hypot(right, down);
  drag.last = event;
  pan(right, down);
};
canvas.onpointerup = () => {
  if (drag && drag.distance < 5) {
    if (drag.box?.matches(".scope")) toggle(drag.box);
    else choose(drag.box && Number(drag.box.dataset.node));
  }
  drag = null;
};
canvas.onpointercancel = () => { drag = null; };

// Details

function linked(text, number) {
  if (number === null) return [text];
  const [name, ...rest] = text.split("\n"), link = element("a", name);
  link.href = "#";
  link.onclick = (event) => { event.preventDefault(); goTo(number); };
  return [link, ...rest.map((line) => "\n" + line)];
}

function choose(number) {
  svg.querySelector(".chosen")?.classList.remove("chosen");
  details.hidden = number === null;
  if (number === null) return;
  boxes[number].classList.add("chosen");
  const node = nodes[number], name = element("div", node.name);
  name.id = "name";
  details.replaceChildren(element("h2", node.type), name);
  for (const [title, rows] of Object.entries(node.sections)) {
    const list = element("dl");
    for (const [key, text, target] of rows) list.append(element("dt", key), element("dd", ...linked(text, target)));
    details.append(element("h3", title), list);
  }
}

function goTo(number) {
  setOpen(openedBySearch, false); // or each letter typed would leave a scope open
  openedBySearch = scopesAround(boxes[number]).filter((scope) => !isOpen(scope));
  setOpen(openedBySearch, true);
  refold();
  choose(number);
  if (scale < READABLE) zoom(1 / scale);
  pan(...offsetFromCenter(boxes[number]));
}

// Search

let matches = [], current = 0;

function showMatch(step) {
  if (matches.length) {
    current = (current + step + matches.length) % matches.length;
    goTo(matches[current]);
  }
  byId("count").textContent = matches.length ? `${current + 1} of ${matches.length}` : search.value ? "no match" : "";
}

search.oninput = () => {
  const wanted = search.value.trim().toLowerCase();
  for (const box of svg.querySelectorAll(".found")) box.classList.remove("found");
  matches = [...nodes.keys()].filter((number) => wanted && nodes[number].words.toLowerCase().includes(wanted));
  for (const number of matches) {
    for (const box of [boxes[number], ...scopesAround(boxes[number])]) box.classList.add("found");
  }
  current = Math.max(matches.findIndex((number) => nodes[number].name.toLowerCase() === wanted), 0);
  showMatch(0);
};

document.onkeydown = (event) => {
  if (event.key === "Escape") return choose(null);
  if (event.target === search) return void (event.key === "Enter" && showMatch(event.shiftKey ? -1 : 1));
  if (event.key === "Enter" && event.target.matches(".scope")) return toggle(event.target);
  const action = {
    "/": () => search.focus(),
    "+": () => zoom(1.4),
    "-": () => zoom(1 / 1.4),
    ArrowUp: () => pan(0, 80),
    ArrowDown: () => pan(0, -80),
    ArrowLeft: () => pan(80, 0),
    ArrowRight: () => pan(-80, 0),
  }[event.key];
  if (action && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    action();
  }
};
