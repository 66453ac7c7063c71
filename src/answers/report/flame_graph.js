// Zooming and searching. Names are only ever set as text, never as markup.
"use strict";

const WIDTH = 1200;
const MARGIN = 10;
const LETTER_WIDTH = 7.3;
const TEXT_INDENT = 3;
// Shares are sums of rounded numbers.
const SLACK = 1e-12;

/** @typedef {{group: Element, name: string, left: number, share: number, depth: number}} Box */

/** @type {Box[]} */
const boxes = [...document.querySelectorAll(".frame")].map((group) => ({
  group,
  name: group.getAttribute("data-name") ?? "",
  left: Number(group.getAttribute("data-left")),
  share: Number(group.getAttribute("data-share")),
  depth: Number(group.getAttribute("data-depth")),
}));

/** @type {(element: Element | null, text: string) => void} */
const setText = (element, text) => element?.replaceChildren(text);

/** @type {(outer: Box, inner: Box) => boolean} */
const spans = (outer, inner) =>
  inner.left >= outer.left - SLACK && inner.left + inner.share <= outer.left + outer.share + SLACK;

/** @type {(name: string, width: number) => string} */
function fitted(name, width) {
  const letters = [...name];
  const room = Math.floor((width - TEXT_INDENT) / LETTER_WIDTH);
  if (letters.length <= room) return name;
  return room < 3 ? "" : letters.slice(0, room - 1).join("") + "…";
}

/** @type {(focus: Box) => void} */
function zoom(focus) {
  const scale = (WIDTH - 2 * MARGIN) / (focus.share || 1);
  for (const box of boxes) {
    const isOuter = box.depth < focus.depth && spans(box, focus);
    const isInner = box.depth >= focus.depth && spans(focus, box);
    box.group.classList.toggle("outer", isOuter);
    box.group.classList.toggle("hidden", !isOuter && !isInner);
    const placed = isOuter ? focus : box;
    const x = MARGIN + (placed.left - focus.left) * scale;
    const [rect, text] = [box.group.querySelector("rect"), box.group.querySelector("text")];
    rect?.setAttribute("x", String(x));
    rect?.setAttribute("width", String(placed.share * scale));
    text?.setAttribute("x", String(x + TEXT_INDENT));
    setText(text, fitted(box.name, placed.share * scale));
  }
  document.getElementById("reset")?.classList.toggle("hidden", focus.depth === 0);
}

/** @type {(pattern: string) => (name: string) => boolean} */
function matcher(pattern) {
  try {
    const expression = new RegExp(pattern, "i");
    return (name) => expression.test(name) || name.includes(pattern);
  } catch {
    return (name) => name.includes(pattern);
  }
}

/** @type {(pattern: string) => void} */
function search(pattern) {
  const matches = matcher(pattern);
  const found = boxes.filter((box) => box.group.classList.toggle("match", pattern !== "" && matches(box.name)));
  // A match inside another adds nothing to the share.
  let [share, reached] = [0, 0];
  for (const box of found.sort((a, b) => a.left - b.left)) {
    share += Math.max(0, box.left + box.share - Math.max(box.left, reached));
    reached = Math.max(reached, box.left + box.share);
  }
  setText(document.getElementById("matched"), pattern === "" ? "" : `Matched: ${(100 * share).toFixed(2)}%`);
}

const ask = () => search(prompt("Text or a regular expression") ?? "");

for (const box of boxes) {
  const details = box.group.querySelector("title")?.textContent ?? "";
  box.group.addEventListener("click", () => zoom(box));
  box.group.addEventListener("mouseover", () => setText(document.getElementById("details"), details));
}
document.getElementById("search")?.addEventListener("click", ask);
document.getElementById("reset")?.addEventListener("click", () => zoom(boxes[0]));
document.addEventListener("keydown", (event) => {
  if (event.key === "/") {
    event.preventDefault();
    ask();
  } else if (event.key === "Escape") {
    search("");
    zoom(boxes[0]);
  }
});
