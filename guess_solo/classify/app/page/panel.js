// The classes, and how good the classifier is so far.

const IDLE_MILLISECONDS = 1500;
const whole = (number) => Math.round(number).toLocaleString("en");
let standing = {};
let standingTimer = 0;
let isAsking = false;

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
  const { score, measure, isByGroup, checks, error, covered, uncovered, accepted, missing, curve } = standing;
  const labelled = Object.values(state.entries).filter(([label, , isExcluded]) => label && !isExcluded);
  const rows = [["Labelled", `${whole(labelled.length)} of ${whole(state.images)} images`]];
  if (state.hasHead && checks !== undefined) {
    if (score) rows.push([`On your labels, ${measure}${isByGroup ? " for a new group" : ""}`, score]);
    if (error) {
      const interval = `${error.value.toFixed(1)}% (${Math.floor(error.low)} to ${Math.ceil(error.high)})`;
      rows.push([`Wrong among ${uncovered ? whole(covered) + " of " : ""}the rest`, `${interval}, by ${whole(checks)} check(s)`]);
    }
    if (uncovered) rows.push([`Wrong among ${error ? "the other " + whole(uncovered) : "the rest"}`, "Unknown, until you answer some random checks"]);
    const more = missing ? `It needs at least ${whole(missing)} more checks.` : "";
    if (covered || uncovered) rows.push(["Can be accepted at 5% error", accepted ? `${whole(accepted)}% of the rest` : `None yet. ${more}`]);
    if (curve) rows.push(["Twice as many labels", `would likely add ${curve.gain.toFixed(1)} points`]);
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
