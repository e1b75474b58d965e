// The views, and the main button that leads from one step to the next.

const TEXTS = {
  groups: ["Name what you see", "Each row is a group of similar images. Name it, or select some images and name those."],
  proposal: ["", "Click any that are not, then confirm the rest."],
  teaching: ["What are these?", "Press a class's number for each."],
  checks: ["Random checks", "They measure the error rate, so nothing is proposed. A skipped one counts as a mistake."],
  similar: ["More like this one", "The most similar come first."],
  class: ["", "The unlabelled images that are least surely of it, and then its labelled ones."],
  suspects: ["Suspect labels", "The classifier would give these another class. Y accepts that, and T keeps your label."],
  copies: ["Copies", "The largest of each comes first. Excluding an image deletes no file."],
  outliers: ["Outliers", "The images that are least like the rest. They need not be faulty."],
  region: ["A region of the map", "Select all with A, and name them at once."],
  map: ["Map", "Similar images lie together. Drag a box, or move it with the arrow keys and size it with Shift."],
  all: ["All images", "Select any, and press a class's number."],
  skipped: ["Images that you skipped", "Give each a class, or exclude it with X."],
  done: ["Done", "Finish to write the results."],
};
const ONE_BY_ONE = ["teaching", "checks"];
const LOOK_MILLISECONDS = 700;
const grid = new TileGrid(byId("grid"), { onOpen: () => enlarge(), onName: () => (state.classes.length ? pickClass() : newClass()) });
const map = new ImageMap(byId("map"), (box) => open("map", () => request("region", box)));
let view = "";
let turn = 0;
let opened = 0;
let isLoading = false;

const filters = () => Object.fromEntries(new FormData(byId("filters")));
const VIEWS = {
  groups: ["Groups", "g", () => request("groups", { size: grid.measure("groups").columns })],
  label: ["Label", "l", () => request("next", { turn, size: grid.capacity })],
  checks: ["Checks", "k", () => request("list/checks")],
  all: ["Browse", "b", () => request("browse", filters())],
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
    if (name) history.replaceState(null, "", `#${name}`); // A reload comes back to it.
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
  for (const button of byId("actions").children) button.hidden = ![undefined, content.kind].includes(button.dataset.only);
  if (content.step) drawStep(content.step);
  byId("filters").hidden = !content.groups;
  if (content.groups) drawFilters(content.groups);
  grid.show(content);
  drawMainButton();
  map.points = content.points ?? [];
  map.draw();
  const isTyping = document.querySelector("dialog[open]") || document.activeElement.closest("#filters");
  if (!isTyping) byId(isMap ? "map" : "grid").focus();
}

function drawFilters(groups) {
  const { name, group } = byId("filters").elements;
  group.hidden = !groups.length;
  for (const [select, values] of [[name, state.classes.map((own) => own.name)], [group, groups]]) {
    const chosen = select.value;
    select.replaceChildren(select.firstElementChild, ...values.map((value) => new Option(value, value)));
    select.value = values.includes(chosen) ? chosen : "";
  }
}

const unanswered = () => grid.images.filter((image) => !entryOf(image)[0] && !entryOf(image)[2]);

// A grid is confirmed or skipped only once its pictures have been on the screen for a moment.
function canGoOn() {
  const decides = grid.kind === "proposal" || (ONE_BY_ONE.includes(grid.kind) && unanswered().length > 0);
  return !isLoading && (!decides || grid.hasBeenShownFor(LOOK_MILLISECONDS));
}

function drawMainButton() {
  const texts = { proposal: "Confirm", map: "Show the box", done: "Finish" };
  const isSkipping = ONE_BY_ONE.includes(grid.kind) && unanswered().length > 0;
  const text = `${texts[grid.kind] ?? (isSkipping ? "Skip the rest" : "Next step")} `;
  const button = byId("go-on");
  if (button.firstChild.data !== text) button.firstChild.data = text;
  button.disabled = !canGoOn();
}

async function goOn() {
  if (!canGoOn()) return;
  if (grid.kind === "map") return map.choose();
  if (grid.kind === "done") return openFinish();
  if (grid.kind === "proposal" || ONE_BY_ONE.includes(grid.kind)) {
    isLoading = true;
    await changes;
    const saved = await (grid.kind === "proposal" ? confirmProposal() : skipTheRest());
    isLoading = false;
    if (!saved) return;
  }
  if (view === "label") turn += 1;
  await open(view === "checks" && grid.images.length ? "checks" : "label");
}

function showSimilar() {
  const image = grid.images[grid.focus];
  byId("large").close();
  if (image !== undefined) open("", () => request("similar", { image }));
}
