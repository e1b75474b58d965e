"use strict";
// Names come from users' files, so they only ever enter the page as text.
const content = JSON.parse(document.getElementById("content").textContent);
const pictures = new Map(content.pictures);
const given = new Map(content.labels);
const KEY = `guess-solo review ${content.key}`;
const answers = new Map(); // By path: the label that the user chose.
const refreshers = [];
let current = null;
let isKept = true;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// An answer is kept with the label that it replaced, and lapses when that label has changed.
function recall() {
  try {
    const kept = JSON.parse(localStorage.getItem(KEY) ?? "[]");
    answers.clear();
    for (const [path, label, before] of kept) {
      if (before === (given.get(path) ?? "")) answers.set(path, label);
    }
  } catch {
    isKept = false;
  }
}

function answer(path, label) {
  if (isKept) recall(); // Another tab may have answered meanwhile.
  if (label) answers.set(path, label);
  else answers.delete(path);
  try {
    const kept = [...answers].map((pair) => [...pair, given.get(pair[0]) ?? ""]);
    localStorage.setItem(KEY, JSON.stringify(kept));
  } catch {
    isKept = false;
  }
  refresh();
}

function classes() {
  return [...new Set([...content.classes, ...answers.values()])].sort();
}

function refresh() {
  refreshers.forEach((own) => own());
  const warning = isKept ? "" : " This browser cannot keep them, so save before you leave.";
  document.getElementById("status").textContent = `${answers.size} answered.${warning}`;
  const [bar, list] = ["classes", "known"].map((id) => document.getElementById(id));
  const names = classes();
  if (bar.dataset.names === JSON.stringify(names)) return;
  bar.dataset.names = JSON.stringify(names);
  bar.replaceChildren();
  list.replaceChildren();
  for (const name of names) {
    add(list, "option", { value: name });
    add(bar, "button", { textContent: name, onclick: () => choose(current, name) });
  }
}

function choose(card, label) {
  if (!card) return;
  answer(card.path, label);
  select(card.nextElementSibling ?? card);
}

function select(card) {
  current?.classList.remove("current");
  (current = card).classList.add("current");
  (card.querySelector("input") ?? card).focus();
}

function addCard(list, row, note = "") {
  const card = add(document.getElementById(list), "div", { className: "card", path: row.path });
  add(card, "img", { src: pictures.get(row.path), alt: "", title: row.path });
  add(card, "p", { className: "blank", textContent: row.path.split("/").slice(-2).join("/") });
  if (note) add(card, "p", { textContent: note });
  return card;
}

function makeAnswerable(card, refresher) {
  card.addEventListener("focusin", () => card === current || select(card));
  card.tabIndex = -1;
  refreshers.push(() => card.classList.toggle("done", answers.has(card.path)), refresher);
}

for (const row of content.lists.to_label) {
  const card = addCard("to_label", row, row.random ? "A check: do not skip it." : "");
  const input = add(card, "input", { ariaLabel: "Class", autocomplete: "off" });
  input.setAttribute("list", "known");
  const typed = () => {
    const text = input.value.trim();
    return classes().find((name) => name.toLowerCase() === text.toLowerCase()) ?? text;
  };
  input.oninput = () => {
    input.isTyping = true;
    answers.delete(row.path); // What is half typed is no class to match.
    answer(row.path, typed());
    input.isTyping = false;
  };
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) choose(card, typed());
  };
  makeAnswerable(card, () => {
    if (!input.isTyping) input.value = answers.get(row.path) ?? "";
  });
}

for (const row of content.lists.suspect_labels) {
  const card = addCard("suspect_labels", row, `Labelled ${row.label}. Is it ${row.suggested}?`);
  const buttons = [["Accept", row.suggested], ["Reject", row.label]].map(([text, label]) =>
    add(card, "button", { textContent: text, label, onclick: () => choose(card, label) }),
  );
  card.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    const next = { arrowright: card.nextElementSibling, arrowleft: card.previousElementSibling };
    if (next[key]) select(next[key]);
    else ({ a: buttons[0], r: buttons[1] })[key]?.click();
  };
  makeAnswerable(card, () => {
    for (const button of buttons) button.ariaPressed = answers.get(row.path) === button.label;
  });
}

content.lists.duplicates.forEach((row, index, rows) => {
  const marks = [row.keep && "Keep this one.", row.across_splits && `In two splits: ${row.split}.`];
  marks.push(row.labels_differ && `Labels differ: ${row.label}.`);
  const card = addCard("duplicates", row, marks.filter(Boolean).join(" "));
  card.classList.toggle("first", rows[index - 1]?.group !== row.group);
});

for (const row of content.lists.outliers) addCard("outliers", row);

function cell(text) {
  const guarded = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text; // A spreadsheet would run it.
  return `"${guarded.replaceAll('"', '""')}"`;
}

document.getElementById("save").onclick = () => {
  const drawn = content.lists.to_label.filter((row) => row.random).map((row) => row.path);
  const checks = new Set([...content.checks, ...drawn]);
  const labels = [...new Map([...given, ...answers])];
  const rows = [["path", "label", "random"], ...labels.map((r) => [...r, `${checks.has(r[0])}`])];
  const text = rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
  // Python hands over a byte that is not UTF-8 as a lone surrogate.
  const parts = text
    .split(/([\udc80-\udcff])/u)
    .map((part, index) => (index % 2 ? Uint8Array.of(part.charCodeAt(0) & 0xff) : part));
  const href = URL.createObjectURL(new Blob(["\ufeff", ...parts], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "labels.csv" }).click();
};

recall();
refresh();
const open = [...document.getElementById("to_label").children].find((c) => !answers.has(c.path));
if (open) select(open);
