// Puts the page together, and starts it.

for (const [name, [text, key]] of Object.entries(VIEWS)) {
  add(byId("views"), "button", { name, textContent: text, title: `Key: ${nameOfKey(key)}`, onclick: () => open(name) });
}
const help = [["1 to 0", "Give a class"], ["Shift and 1 to 0", "Add a further class, or take it off"], ["Arrows", "Move, and with Shift select"]];
for (const [key, [text, action, hasButton]] of Object.entries(KEYS)) {
  help.push([nameOfKey(key), text]);
  if (!hasButton) continue;
  const button = add(byId("actions"), "button", { textContent: `${text} `, onclick: action, tabIndex: -1 });
  if (hasButton !== true) Object.assign(button, { hidden: true }).dataset.only = hasButton;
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
byId("large").querySelector("img").onclick = clickOnSubject;
byId("in-hand").onchange = (event) => event.target.blur(); // The keys go back to the image.
byId("filters").oninput = () => open("all");
byId("filters").onsubmit = (event) => {
  event.preventDefault();
  byId("grid").focus();
};
byId("goal").onchange = async (event) => {
  byId("grid").focus();
  await change("goal", () => ({ share: Number(event.target.value) }));
  if (view === "label") await open("label");
  else askForStep();
};
setInterval(drawMainButton, 50);

document.addEventListener("state", () => {
  drawClasses(give, editClass);
  drawStanding();
  drawNotices();
  askForStanding();
  if (view !== "label") askForStep(); // There, each grid brings its own.
  byId("undo").disabled = !state.canUndo;
  byId("saved").title = state.file;
  grid.draw();
  if (byId("large").open) enlarge(byId("heat").ariaPressed === "true");
  const last = location.hash.slice(1);
  if (!opened) open(Object.hasOwn(VIEWS, last) ? last : state.hasHead ? "label" : "groups");
  else if (grid.epoch !== state.epoch && !isLoading) open(view || "label");
});
ping();
watch();
