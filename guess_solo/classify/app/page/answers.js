// Which images an action is for, and the actions. Every action ends the selection.

// The indices of the selection, or else of the image in focus. In a row of the groups, a name is
// for all its images that have no answer yet.
function targets(takesGroup) {
  if (isLoading || !grid.images.length) return [];
  if (byId("large").open) return [grid.focus];
  if (grid.marked.size) return [...grid.marked];
  if (!grid.isInView(grid.focus)) {
    grid.moveTo(grid.focus); // What is off the screen is shown first, and not changed.
    return [];
  }
  const open = takesGroup && grid.kind === "groups" ? grid.section.filter(isUnanswered) : [];
  return open.length ? open : [grid.focus];
}

function isUnanswered(index) {
  const [label, , isExcluded] = entryOf(grid.images[index]);
  return !label && !isExcluded && !sent.has(grid.images[index]);
}

const sent = new Set();

// What the user saw goes along, so that an answer never replaces one that they have not seen.
async function answer(action, indices, name = "", more = {}) {
  const images = indices.map((index) => grid.images[index]);
  const seen = () => Object.fromEntries(images.map((image) => [image, entryOf(image)]));
  const [now, epoch] = [unsaved ? null : seen(), grid.epoch];
  images.forEach((image) => sent.add(image));
  if (grid.kind !== "proposal") grid.mark([]);
  else grid.mark([...grid.marked].filter((index) => !indices.includes(index)));
  const saved = await change("answer", () => ({ action, name, epoch, seen: now ?? seen(), ...more }));
  images.forEach((image) => sent.delete(image));
  return saved;
}

async function give(name, isAdded = false, indices = targets(!isAdded)) {
  if (!indices.length) return;
  const [shown, wasSelection] = [opened, grid.marked.size > 0];
  const isRow = grid.kind === "groups" && !wasSelection;
  const saved = answer(isAdded ? "toggle" : "label", indices, name);
  if (isAdded || byId("large").open) return;
  if (!wasSelection) grid.moveTo(Math.max(...(isRow ? grid.section : indices)) + 1);
  byId("grid").focus();
  const isDone = () => ONE_BY_ONE.includes(grid.kind) && !unanswered().length;
  if ((await saved) && shown === opened && !unsaved && isDone()) goOn();
}

function act(action) {
  const indices = targets(false);
  if (indices.length) answer(action, indices);
}

function confirmProposal() {
  const confirmed = [...grid.seen].filter((index) => !grid.marked.has(index) && isUnanswered(index));
  return answer("label", confirmed, grid.proposal, { refused: [...grid.marked].map((index) => grid.images[index]) });
}

function skipTheRest() {
  const skipped = unanswered();
  return skipped.length ? answer("label", [], "", { skipped }) : true;
}

function settle(acceptsSuggestion) {
  const indices = grid.kind === "suspects" ? targets(false) : [];
  for (const index of indices) answer("settle", [index], acceptsSuggestion ? grid.sections[0].suggested[index] : "");
  if (indices.length) grid.moveTo(Math.max(...indices) + 1);
  if (indices.length && byId("large").open) enlarge();
}

function keepBestCopies() {
  if (grid.kind !== "copies") return;
  const rows = grid.places.map((place) => place.section.images.map((_, k) => place.first + k));
  const others = [];
  for (const row of rows) {
    const [best, ...rest] = row.filter((index) => !entryOf(grid.images[index])[2]);
    const labels = new Set(rest.map((index) => entryOf(grid.images[index])[0]).filter(Boolean));
    if (labels.size && isUnanswered(best)) {
      if (labels.size > 1) continue; // Which is right is for the user to say.
      answer("label", [best], [...labels][0]);
    }
    others.push(...rest);
  }
  if (others.length) answer("exclude", others);
}

async function undo() {
  if (!state.canUndo && !unsaved) return;
  await changes;
  const before = state.entries;
  const fresh = await change("undo");
  if (!fresh) return;
  if (fresh.stayed) showFault(`${fresh.stayed} image(s) have been changed in the file since, so those stay.`);
  const images = Object.keys({ ...before, ...state.entries }).map(Number);
  const changed = images.filter((image) => `${before[image] ?? NO_ENTRY}` !== `${entryOf(image)}`);
  const index = grid.images.findIndex((image) => changed.includes(image));
  if (index >= 0) return grid.moveTo(index); // The next key is for the image that was mistyped.
  if (!changed.length) return;
  await open("", () => ({ kind: "all", sections: [{ images: changed }] }), "Undone");
}
