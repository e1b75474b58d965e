// The views, and what each key and button does.

const TEXTS = {
  groups: ["Name what you see", "Each row is a group of similar images. Name it, or select some images and name those."],
  proposal: ["", "Click any that are not, then confirm the rest."],
  teaching: ["What are these?", "Their labels teach the classifier the most. Press a class's number for each."],
  checks: ["Random checks", "They measure the error rate, so nothing is proposed. Please skip none."],
  similar: ["More like this one", "The most similar come first."],
  class: ["", "The unlabelled images that are least surely of it, and then its labelled ones."],
  suspects: ["Suspect labels", "The classifier would give these another class."],
  copies: ["Copies", "The largest of each comes first. Excluding an image deletes no file."],
  outliers: ["Outliers", "The images that are least like the rest. They need not be faulty."],
  region: ["A region of the map", "Select all with A, and name them at once."],
  map: ["Map", "Similar images lie together. Drag a box, or move it with the arrow keys and size it with Shift."],
  all: ["All images", "Select any, and press a class's number."],
  done: ["All images are labelled", "Finish to write the results."],
};
const ONE_BY_ONE = ["teaching", "checks"];
const grid = new TileGrid(byId("grid"), { onOpen: enlarge, onName: () => (state.classes.length ? pickClass() : newClass()) });
const map = new ImageMap(byId("map"), (box) => open("map", () => request("region", box)));
let view = "";
let turn = 0;
let opened = 0;
let isLoading = false;

const VIEWS = {
  groups: ["Groups", "g", () => request("groups", { size: grid.measure("groups").columns })],
  label: ["Label", "l", () => request("next", { turn, size: grid.capacity })],
  checks: ["Checks", "k", () => request("list/checks")],
  all: ["Browse", "b", () => ({ kind: "all", sections: [{ images: [...Array(state.images).keys()] }] })],
  map: ["Map", "p", async () => ({ kind: "map", sections: [], points: await request("map") })],
  suspects: ["Suspects", "s", () => request("list/suspects")],
  copies: ["Copies", "d", () => request("list/copies")],
  outliers: ["Outliers", "o", () => request("list/outliers")],
};

async function open(name, load = VIEWS[name][2], title = "") {
  const mine = ++opened;
  Object.assign(byId("grid"), { hidden: false, ariaBusy: (isLoading = true) });
  byId("map").hidden = true;
  const waiting = setTimeout(() => mine === opened && (byId("title").textContent = "Looking…"), 300);
  try {
    await changes;
    const content = await load();
    if (mine !== opened) return;
    view = name;
    show(content, title);
  } catch (error) {
    showFault(error.message);
  } finally {
    clearTimeout(waiting);
    if (mine === opened) byId("grid").ariaBusy = isLoading = false;
  }
}

function show(content, title) {
  const isMap = content.kind === "map";
  const [usual, advice] = TEXTS[content.kind];
  const isEmpty = !isMap && content.kind !== "done" && !content.sections.some((own) => own.images.length);
  byId("title").textContent = content.proposal ? `Are these all ${content.proposal}?` : title || usual;
  byId("advice").textContent = isEmpty ? "There are none." : advice;
  [byId("grid").hidden, byId("map").hidden] = [isMap, !isMap];
  for (const button of byId("views").children) button.ariaCurrent = button.name === view;
  const next = content.proposal ? "Confirm" : isMap ? "Show the box" : ["label", "checks"].includes(view) ? "Next" : "Label with proposals";
  byId("go-on").replaceChildren(`${next} `, Object.assign(document.createElement("kbd"), { textContent: "Enter" }));
  grid.show(content);
  map.points = content.points ?? [];
  map.draw();
  if (!document.querySelector("dialog[open]")) byId(isMap ? "map" : "grid").focus();
}

// The indices that an action is for: the selection, or else the group or the image in focus.
function targets(takesGroup) {
  if (isLoading || !grid.images.length) return [];
  if (byId("large").open) return [grid.focus];
  if (grid.marked.size) return [...grid.marked];
  if (grid.isInView(grid.focus)) return takesGroup && grid.kind === "groups" ? grid.section : [grid.focus];
  grid.moveTo(grid.focus); // What is off the screen is shown first, and not changed.
  return [];
}

// What the user saw goes along, so that an answer never replaces one that they have not seen.
function answer(action, indices, name = "", refused = []) {
  const images = indices.map((index) => grid.images[index]);
  const seen = () => Object.fromEntries(images.map((image) => [image, entryOf(image)]));
  const [now, checks] = [unsaved ? null : seen(), grid.kind === "checks"];
  return change("answer", () => ({ action, name, refused, checks, seen: now ?? seen() }));
}

async function give(name, isAdded = false, indices = targets(true)) {
  if (!indices.length) return;
  const [shown, wasSelection] = [opened, grid.marked.size > 0];
  const saved = answer(isAdded ? "toggle" : "label", indices, name);
  if (isAdded || byId("large").open) return;
  grid.mark([]);
  if (!wasSelection) grid.moveTo(Math.max(...indices) + 1);
  byId("grid").focus();
  const isDone = () => ONE_BY_ONE.includes(grid.kind) && grid.images.every((image) => entryOf(image)[0]);
  if ((await saved) && shown === opened && !unsaved && isDone()) goOn();
}

function act(action) {
  const indices = targets(false);
  if (indices.length) answer(action, indices);
}

async function goOn() {
  if (isLoading) return;
  if (grid.kind === "map") return map.choose();
  if (grid.kind === "proposal") {
    const hidden = grid.images.findIndex((_, index) => !grid.isInView(index));
    if (hidden >= 0) return open("label"); // The window has shrunk.
    isLoading = true;
    await changes;
    const isOpen = (index) => !entryOf(grid.images[index])[0] && !entryOf(grid.images[index])[2];
    const confirmed = [...grid.images.keys()].filter((index) => !grid.marked.has(index) && isOpen(index));
    const saved = await answer("label", confirmed, grid.proposal, [...grid.marked].map((index) => grid.images[index]));
    isLoading = false;
    if (!saved) return;
  }
  if (view === "label") turn += 1;
  await open(view === "checks" && grid.images.length ? "checks" : "label");
}

async function undo() {
  if (!state.canUndo && !unsaved) return;
  await changes;
  const before = state.entries;
  if (!(await change("undo"))) return;
  const images = Object.keys({ ...before, ...state.entries }).map(Number);
  const changed = images.filter((image) => `${before[image] ?? NO_ENTRY}` !== `${entryOf(image)}`);
  if (!changed.length || changed.some((image) => grid.images.includes(image))) return;
  await open("", () => ({ kind: "all", sections: [{ images: changed }] }), "Undone");
}

// Resolves to the value of the button that closed the dialog, or to nothing.
function ask(id, text = "") {
  const dialog = byId(id);
  dialog.returnValue = "";
  dialog.querySelector("input").value = text;
  dialog.showModal();
  dialog.querySelector("input").select();
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => resolve([event.submitter?.value, dialog.querySelector("input").value]);
    dialog.oncancel = () => resolve([]);
  });
}

async function newClass(text = "") {
  const indices = grid.marked.size || ["groups", ...ONE_BY_ONE].includes(grid.kind) ? targets(true) : [];
  byId("new").querySelector("p").textContent = indices.length ? `${indices.length} image(s) will get it.` : "";
  const [button, name] = await ask("new", text);
  if (!button) return;
  isLoading = true;
  const fresh = await change("create", () => ({ name }));
  isLoading = false;
  if (fresh) await give(fresh.created, false, indices);
}

async function pickClass(isAdded = false) {
  const input = byId("pick").querySelector("input");
  input.oninput = () => {
    const typed = input.value.trim().toLowerCase();
    const names = state.classes.map((own) => own.name).filter((name) => name.toLowerCase().includes(typed));
    names.sort((a, b) => a.toLowerCase().indexOf(typed) - b.toLowerCase().indexOf(typed) || a.length - b.length);
    byId("matches").replaceChildren();
    for (const name of names.slice(0, 8)) add(byId("matches"), "button", { textContent: name, value: name });
    add(byId("matches"), "button", { textContent: "A new class…", value: ";" });
  };
  const asked = ask("pick");
  input.oninput();
  const [name, typed] = await asked;
  byId("pick").close();
  if (name) await (name === ";" ? newClass(typed) : give(name, isAdded));
}

async function editClass(old) {
  byId("edit").querySelector("h2").textContent = old;
  const [button, name] = await ask("edit", old);
  if (button === "show") await open("", () => request("class", { name: old }), old);
  else if (button && (await change("rename", () => ({ old, new: button === "remove" ? "" : name })))) {
    if (grid.proposal === old) await open("label");
  }
}

async function enlarge(withHeat = false) {
  if (!grid.images.length) return;
  const [dialog, image] = [byId("large"), grid.images[grid.focus]];
  byId("heat").ariaPressed = withHeat;
  byId("heat").disabled = !state.hasHead;
  dialog.querySelector("img").src = address(`picture/${image}`, { side: 1024, heat: withHeat, version: state.version });
  if (!dialog.open) dialog.showModal();
  const { path, beliefs } = await request(`details/${image}`).catch((error) => ({ path: error.message, beliefs: [] }));
  if (image !== grid.images[grid.focus]) return;
  const [label, , isExcluded] = entryOf(image);
  const guesses = grid.kind === "checks" ? [] : beliefs.map(([name, chance]) => `${name} ${whole(100 * chance)}%`);
  byId("large-labels").textContent = [isExcluded ? "Excluded" : label ? `Labelled ${label}` : "No label", ...guesses].join(" · ");
  byId("large-path").textContent = path;
}

function toggleHeat() {
  enlarge(state.hasHead && !(byId("large").open && byId("heat").ariaPressed === "true"));
}

function showSimilar() {
  const image = grid.images[grid.focus];
  byId("large").close();
  if (image !== undefined) open("", () => request("similar", { image }));
}

async function finish(kind) {
  const results = byId("results");
  results.replaceChildren("Working…");
  try {
    await changes;
    const { path, notes } = await request(`finish/${kind}`, {}, {});
    results.replaceChildren();
    for (const text of [`Wrote ${path}`, ...notes]) add(results, "p", { textContent: text });
    if (kind !== "folders") add(results, "a", { textContent: "Download it", href: address(`result/${kind}`), download: "" });
  } catch (error) {
    results.replaceChildren(error.message);
  }
}

function move(across, down, event) {
  if (grid.kind === "map") return map.move(across, down, event.shiftKey);
  if (event.shiftKey) grid.marked.add(grid.focus);
  grid.moveTo(grid.focus + across + down * grid.columns);
  if (event.shiftKey) grid.mark([...grid.marked, grid.focus]);
  if (byId("large").open) enlarge();
}

// By key: what it is called, what it does, and whether it has a button under the grid.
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
  enter: ["Confirm, or go on", goOn],
  n: ["New class", () => newClass()],
  u: ["Undo", undo],
  f: ["Finish", () => byId("finish").showModal()],
  "?": ["These keys", () => byId("help").showModal()],
  ...Object.fromEntries(Object.entries(VIEWS).map(([name, [text, key]]) => [key, [text, () => open(name)]])),
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const IN_LARGE = ["c", "e", "h", "m", "backspace", "x", "u"];
const nameOfKey = (key) => ({ " ": "Space", backspace: "⌫", enter: "Enter" })[key] ?? key.toUpperCase();

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase().replace("delete", "backspace");
  const [dialog, digit] = [document.querySelector("dialog[open]:not(#large)"), event.code.match(/^(?:Digit|Numpad)(\d)$/)];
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

for (const [name, [text, key]] of Object.entries(VIEWS)) {
  add(byId("views"), "button", { name, textContent: text, title: `Key: ${nameOfKey(key)}`, onclick: () => open(name) });
}
const help = [["1 to 0", "Give a class"], ["Shift and 1 to 0", "Add a further class, or take it off"], ["Arrows", "Move, and with Shift select"]];
for (const [key, [text, action, hasButton]] of Object.entries(KEYS)) {
  help.push([nameOfKey(key), text]);
  if (!hasButton) continue;
  const button = add(byId("actions"), "button", { textContent: `${text} `, onclick: action, tabIndex: -1 });
  button.onmousedown = (event) => event.preventDefault(); // The keys stay with the grid.
  add(button, "kbd", { textContent: nameOfKey(key) });
}
for (const [key, text] of help) {
  add(byId("help").lastChild, "dt", { textContent: key });
  add(byId("help").lastChild, "dd", { textContent: text });
}
for (const [id, key] of Object.entries({ "go-on": "enter", "open-new": "n", undo: "u", "open-finish": "f", "open-help": "?", heat: "h" })) {
  Object.assign(byId(id), { onclick: KEYS[key][1], onmousedown: (event) => event.preventDefault() });
}
for (const button of byId("finish").querySelectorAll("button")) button.onclick = () => finish(button.dataset.kind);
for (const dialog of document.querySelectorAll("dialog")) dialog.setAttribute("closedby", "any");

document.addEventListener("state", () => {
  drawClasses(give, editClass);
  drawStanding();
  askForStanding();
  byId("undo").disabled = !state.canUndo;
  byId("saved").title = state.file;
  grid.draw();
  if (byId("large").open) enlarge(byId("heat").ariaPressed === "true");
  if (!opened) open(state.hasHead ? "label" : "groups");
});
watch();
