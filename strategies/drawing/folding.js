// Opens and closes scopes. Each graph was laid out with its scopes closed, and is stretched around the boxes that grow.
"use strict";
const PADDING = 10, STUB = 12;
const numbersIn = (text) => text.match(/-?[\d.]+/g).map(Number);
const isOpen = (scope) => scope.getAttribute("aria-expanded") === "true";
const moveTo = (group, x, y) => group.setAttribute("transform", `translate(${x} ${y})`);
const clamp = (value, a, b) => Math.min(Math.max(value, Math.min(a, b)), Math.max(a, b));

// Where each group and arrow was laid out, read before it first moves.
const originals = new Map();
function original(part) {
  if (!originals.has(part)) {
    if (part.tagName === "path") {
      originals.set(part, part.getAttribute("d").split("L").map(numbersIn));
    } else {
      const [x, y] = numbersIn(part.getAttribute("transform")), outline = part.querySelector("rect");
      const [width, height] = numbersIn(
        part.dataset.size ?? `${outline.getAttribute("width")} ${outline.getAttribute("height")}`);
      originals.set(part, { x, y, width, height });
    }
  }
  return originals.get(part);
}

// Maps the old positions along one axis to new ones. It only inserts room, so boxes stay apart and arrows straight.
function stretcher() {
  const cuts = [];
  const map = (at) => cuts.reduce((sum, [cut, room]) => sum + (at > cut ? room : 0), at);
  map.widen = (from, to, wanted, cut) => {
    const lacking = wanted - (map(to) - map(from));
    if (lacking > 0.2) cuts.push([cut, lacking]);
  };
  return map;
}

// Gives a group the size that its open scopes need, and returns that size.
function arrange(group) {
  const before = original(group);
  if (!group.dataset.size) return before;
  const head = group.querySelector(":scope > .scope, :scope > .node");
  const size = head?.matches(".scope") ? arrangeScope(head, before) : arrangeChildren(group, before);
  const outline = head?.querySelector("rect") ?? group.querySelector(":scope > .frame");
  outline?.setAttribute("width", size.width);
  outline?.setAttribute("height", size.height);
  for (const text of head?.querySelectorAll("text") ?? []) text.setAttribute("x", size.width / 2);
  return size;
}

function arrangeScope(head, closed) {
  const inside = head.nextElementSibling;
  inside.setAttribute("display", isOpen(head) ? "inline" : "none");
  if (!isOpen(head)) return closed;
  const frame = arrange(inside), width = Math.max(closed.width, frame.width + 2 * PADDING);
  moveTo(inside, (width - frame.width) / 2, closed.height);
  return { width, height: closed.height + frame.height + PADDING };
}

function arrangeChildren(group, before) {
  const across = stretcher(), down = stretcher();
  const boxes = [...group.querySelectorAll(":scope > [transform]:not([data-arrow])")].map((part) => {
    const old = original(part), { width, height } = arrange(part);
    return { part, old, middle: old.x + old.width / 2, width, height };
  });
  // The narrowest first, since the room made for it serves the wider ones above and below.
  for (const { old, middle, width, height } of [...boxes].sort((a, b) => a.old.width - b.old.width)) {
    if (width === old.width && height === old.height) continue;
    across.widen(old.x, middle, width / 2, old.x + 1);
    across.widen(middle, old.x + old.width, width / 2, old.x + old.width - 1);
    down.widen(old.y, old.y + old.height, height, old.y + old.height / 2);
  }
  for (const box of boxes) {
    [box.x, box.y] = [across(box.middle) - box.width / 2, down(box.old.y)];
    moveTo(box.part, box.x, box.y);
  }
  const arrows = group.querySelectorAll(":scope > .arrow");
  for (const arrow of arrows) {
    const route = original(arrow), [source, target] = numbersIn(arrow.dataset.ends).map((index) => boxes[index]);
    const points = [
      ...attached(route[0], source, across),
      ...route.slice(1, -1).map(([x, y]) => [across(x), down(y)]),
      ...attached(route.at(-1), target, across).reverse(),
    ];
    arrow.setAttribute("d", `M${points.map((point) => point.join(" ")).join("L")}`);
  }
  for (const label of group.querySelectorAll(":scope > [data-arrow]")) {
    const { x, y, width, height } = original(label);
    const [atX, atY] = nearest(original(arrows[label.dataset.arrow]), x + width / 2, y + height / 2);
    moveTo(label, x + across(atX) - atX, y + down(atY) - atY);
  }
  return { width: across(before.width), height: down(before.height) };
}

// The end of an arrow at a box, with a step sideways if the stretching took the arrow past the box's corner.
function attached([oldX, oldY], box, across) {
  const isBelow = oldY > box.old.y + box.old.height / 2;
  const x = across(oldX), y = isBelow ? box.y + box.height : box.y;
  if (x >= box.x && x <= box.x + box.width) return [[x, y]];
  const onBox = oldX - box.middle + box.x + box.width / 2, away = y + (isBelow ? STUB : -STUB);
  return [[onBox, y], [onBox, away], [x, away]];
}

function nearest(route, x, y) {
  const points = route.slice(1).map(([endX, endY], index) => [clamp(x, route[index][0], endX), clamp(y, route[index][1], endY)]);
  const distance = ([atX, atY]) => Math.hypot(atX - x, atY - y);
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

// The scopes around a box, from the innermost.
function scopesAround(box) {
  const scope = box.closest(".inside")?.previousElementSibling;
  return scope ? [scope, ...scopesAround(scope)] : [];
}

