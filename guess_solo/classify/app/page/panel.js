// The next step, the notices, the classes, and how good the classifier is so far.

const IDLE_MILLISECONDS = 1500;
const whole = (number) => Math.round(number).toLocaleString("en");
let standing = {};
let standingTimer = 0;
let isAsking = false;
let isAskingForStep = false;
let isStepStale = false;

function drawStep({ kind, sentence }) {
  Object.assign(byId("step"), { textContent: sentence, className: kind });
}

// One request at a time, and always one after the last change.
async function askForStep() {
  isStepStale = true;
  if (isAskingForStep) return;
  isAskingForStep = true;
  while (isStepStale) {
    isStepStale = false;
    await request("step").then(drawStep, () => {});
  }
  isAskingForStep = false;
}

function drawNotices() {
  byId("notices").replaceChildren();
  byId("goal").value = state.maxError;
  const notice = (text, actions = {}) => {
    const line = add(byId("notices"), "p", { textContent: `${text} ` });
    for (const [how, textContent] of Object.entries(actions)) add(line, "button", { textContent, name: how, onclick: () => change(`mend/${how}`) });
  };
  if (state.lost) notice(`${whole(state.lost)} of your answers are not in the labels file, as when an older copy is saved over it.`, { restore: "Put them back", leave: "Leave the file as it is" });
  if (state.held) notice(`The labels file is open in another program. ${whole(state.held)} answer(s) are safe in the run, and go into the file once you close it.`);
  if (state.gone.length) notice(`${whole(state.gone.length)} labelled image(s) are gone or renamed, such as ${state.gone[0]}. Nothing is learnt from them.`, { "clear-gone": "Clear their labels" });
}

function drawClasses(onGive, onEdit) {
  const list = byId("classes");
  const names = JSON.stringify(state.classes.map((own) => own.name));
  if (list.dataset.names !== names) {
    list.dataset.names = names;
    list.replaceChildren();
    state.classes.forEach(({ name }, k) => {
      const row = add(list, "div", { className: "class" });
      const give = add(row, "button", { className: "give", title: name, onclick: (event) => onGive(name, event.shiftKey) });
      add(give, "kbd", { textContent: k < 10 ? (k + 1) % 10 : "" }).style.setProperty("--hue", hueOf(name));
      add(give, "span", { className: "name", textContent: name });
      add(give, "span", { className: "count" });
      add(row, "button", { textContent: "…", ariaLabel: `More for ${name}`, onclick: () => onEdit(name) });
    });
  }
  list.querySelectorAll(".count").forEach((count, k) => {
    const { labels, likely } = state.classes[k];
    count.textContent = state.hasHead ? `${whole(labels)} / ${whole(likely)}` : whole(labels);
  });
}

function drawStanding() {
  const { score, measure, isByGroup, checks, error, covered, uncovered, curve, seemSmall } = standing;
  const labelled = Object.values(state.entries).filter(([label, , isExcluded]) => label && !isExcluded);
  const rows = [["Labelled", `${whole(labelled.length)} of ${whole(state.images)} images`]];
  if (state.hasHead && checks !== undefined) {
    if (score) rows.push([`On your labels, ${measure}${isByGroup ? " for a new group" : ""}`, score]);
    if (error) {
      const interval = `${error.value.toFixed(1)}% (${Math.floor(error.low)} to ${Math.ceil(error.high)})`;
      rows.push([`Wrong among ${uncovered ? whole(covered) + " of " : ""}the rest`, `${interval}, by ${whole(checks)} check(s)`]);
    }
    if (uncovered) rows.push([`Wrong among ${error ? "the other " + whole(uncovered) : "the rest"}`, "Unknown, until you answer some random checks"]);
    if (curve) rows.push(["Twice as many labels", `would likely add ${curve.gain.toFixed(1)} points`]);
    if (state.hasPoints) rows.push(["Your clicks", "are not in these figures. Finish adds them."]);
    else if (seemSmall) rows.push(["Your subjects seem small", "Enlarge a few images of each class with E, and click on the subject."]);
  }
  byId("standing").replaceChildren();
  for (const [term, text] of rows) {
    add(byId("standing"), "dt", { textContent: term });
    add(byId("standing"), "dd", { textContent: text });
  }
}

// It takes the server seconds, so it waits for a pause in the answers.
function askForStanding() {
  clearTimeout(standingTimer);
  standingTimer = setTimeout(async () => {
    if (isAsking) return askForStanding();
    isAsking = true;
    standing = await request("standing").catch(() => ({}));
    isAsking = false;
    drawStanding();
  }, IDLE_MILLISECONDS);
}
