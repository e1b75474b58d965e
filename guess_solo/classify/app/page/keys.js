// What each key does.

function move(across, down, event) {
  if (grid.kind === "map") return map.move(across, down, event.shiftKey);
  if (event.shiftKey) grid.marked.add(grid.focus);
  grid.moveTo(grid.focus + across + down * grid.columns);
  if (event.shiftKey) grid.mark([...grid.marked, grid.focus]);
  if (byId("large").open) enlarge();
}

// By key: what it is called, what it does, and whether it has a button under the grid, or
// under which kind of grid.
const KEYS = {
  " ": ["Select", () => grid.toggle()],
  a: ["Select all", () => grid.mark(grid.marked.size === grid.section.length ? [] : grid.section), true],
  i: ["Invert", () => grid.mark(grid.section.filter((index) => !grid.marked.has(index))), true],
  c: ["Choose a class", (event) => pickClass(event.shiftKey), true],
  e: ["Enlarge", () => (byId("large").open ? byId("large").close() : enlarge()), true],
  h: ["Heat map", toggleHeat, true],
  m: ["More like this", showSimilar, true],
  backspace: ["Clear", () => act("clear"), true],
  x: ["Exclude", () => act("exclude"), true],
  y: ["Accept the suggestion", () => settle(true), "suspects"],
  t: ["Keep the label", () => settle(false), "suspects"],
  w: ["Keep the best of each", keepBestCopies, "copies"],
  enter: ["Confirm, or go on", goOn],
  n: ["New class", () => newClass()],
  u: ["Undo", undo],
  f: ["Finish", openFinish],
  "?": ["These keys", () => byId("help").showModal()],
  ...Object.fromEntries(Object.entries(VIEWS).map(([name, [text, key]]) => [key, [text, () => open(name)]])),
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const IN_LARGE = ["c", "e", "h", "m", "backspace", "x", "u", "y", "t"];
const nameOfKey = (key) => ({ " ": "Space", backspace: "⌫", enter: "Enter" })[key] ?? key.toUpperCase();

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase().replace("delete", "backspace");
  const [dialog, digit] = [document.querySelector("dialog[open]:not(#large)"), event.code.match(/^(?:Digit|Numpad)(\d)$/)];
  if (state.version < 0 || event.target.matches("input, select")) return;
  if (dialog || event.altKey || (event.target.matches("button, a") && [" ", "enter"].includes(key))) return;
  let action = null;
  if (event.ctrlKey || event.metaKey) action = key === "z" && !event.shiftKey && undo;
  else if (ARROWS[key]) action = () => move(...ARROWS[key], event);
  else if (digit) {
    const chosen = state.classes[(Number(digit[1]) + 9) % 10];
    action = chosen && (() => give(chosen.name, event.shiftKey));
  } else if (!byId("large").open || IN_LARGE.includes(key)) action = KEYS[key]?.[1];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || ARROWS[key]) action(event); // A held key must not confirm grid after grid.
});
