// The dialogs: classes, the enlarged image, and the results.

// Resolves to the value of the button that closed the dialog, or to nothing.
function ask(id, text = "") {
  const dialog = byId(id);
  dialog.returnValue = "";
  const input = dialog.querySelector("input");
  if (input) input.value = text;
  dialog.showModal();
  input?.select();
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => resolve([event.submitter?.value, input?.value]);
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
  if (!button) return;
  if (button === "show") return open("", () => request("class", { name: old }), old);
  let saved = null;
  if (button === "remove" || !name.trim()) {
    const count = state.classes.find((own) => own.name === old)?.labels ?? 0;
    byId("remove").querySelector("h2").textContent = `Remove ${old}, and its ${whole(count)} label(s)?`;
    const [reply] = await ask("remove");
    saved = reply === "remove" && (await change("remove", () => ({ name: old })));
  } else saved = await change("rename", () => ({ old, new: name }));
  if (saved && grid.proposal === old) await open("label");
}

async function enlarge(withHeat = false) {
  if (!grid.images.length) return;
  const [dialog, image] = [byId("large"), grid.images[grid.focus]];
  byId("heat").ariaPressed = withHeat;
  byId("heat").disabled = !canShowHeat();
  drawClassInHand(image);
  dialog.querySelector("img").src = address(`picture/${image}`, { side: 1024, heat: withHeat, points: true, version: state.version });
  if (!dialog.open) dialog.showModal();
  const { path, beliefs } = await request(`details/${image}`).catch((error) => ({ path: error.message, beliefs: [] }));
  if (image !== grid.images[grid.focus]) return;
  const [label, , isExcluded] = entryOf(image);
  const guesses = grid.kind === "checks" ? [] : beliefs.map(([name, chance]) => `${name} ${whole(100 * chance)}%`);
  byId("large-labels").textContent = [isExcluded ? "Excluded" : label ? `Labelled ${label}` : "No label", ...guesses].join(" · ");
  byId("large-path").textContent = path;
}

const canShowHeat = () => state.hasHead || state.hasPoints;

// An image's own label is in hand, so that a click on it changes none. Else the last class is.
function drawClassInHand(image) {
  const [select, [label]] = [byId("in-hand"), entryOf(image)];
  const shown = `${image} ${label}`;
  const names = [...new Set([...state.classes.map((own) => own.name), label].filter(Boolean))];
  const last = select.value;
  select.replaceChildren(new Option("(choose a class)", ""), ...names.map((name) => new Option(name.replaceAll(";", " + "), name)));
  const wanted = (select.dataset.shown !== shown && label) || last;
  select.value = names.includes(wanted) ? wanted : "";
  select.dataset.shown = shown;
}

// The picture keeps its shape, and so fills only a part of its element.
async function clickOnSubject({ target: picture, offsetX, offsetY, shiftKey }) {
  if (!picture.complete || !picture.naturalWidth) return;
  const scale = Math.min(picture.clientWidth / picture.naturalWidth, picture.clientHeight / picture.naturalHeight);
  const across = 0.5 + (offsetX - picture.clientWidth / 2) / (scale * picture.naturalWidth);
  const down = 0.5 + (offsetY - picture.clientHeight / 2) / (scale * picture.naturalHeight);
  if (Math.min(across, down) < 0 || Math.max(across, down) > 1) return;
  const [name, index] = [byId("in-hand").value, grid.focus];
  if (!name) return byId("in-hand").focus();
  const click = [across, down, byId("heat").ariaPressed === "true", shiftKey];
  const saved = await answer("label", [index], name === entryOf(grid.images[index])[0] ? "" : name, { click });
  if (!byId("large").open || index !== grid.focus) return;
  if (!saved) return void (byId("large-labels").textContent = byId("fault").textContent);
  // The mark comes at once. The heat map needs a fit, and follows it.
  const showHeat = () => byId("large").open && index === grid.focus && canShowHeat() && enlarge(true);
  picture.addEventListener("load", showHeat, { once: true });
  enlarge();
}

function toggleHeat() {
  enlarge(canShowHeat() && !(byId("large").open && byId("heat").ariaPressed === "true"));
}

async function openFinish() {
  byId("results").replaceChildren();
  byId("finish").showModal();
  await listResults();
}

async function listResults() {
  const results = await request("results").catch(() => []);
  byId("files").replaceChildren();
  for (const { kind, path, isOld } of results) {
    const line = add(byId("files"), "p");
    add(line, "a", { textContent: path.split(/[\\/]/).pop(), href: address(`result/${kind}`), download: "" });
    line.append(isOld ? " is old: the labels have changed since it was written." : " is up to date.");
  }
}

async function finish(kind) {
  const results = byId("results");
  results.replaceChildren("Working…");
  try {
    await changes;
    const { path, notes } = await request(`finish/${kind}`, {}, {});
    await listResults();
    results.replaceChildren();
    for (const text of [`Wrote ${path}`, ...notes]) add(results, "p", { textContent: text });
  } catch (error) {
    results.replaceChildren(error.message);
  }
}
