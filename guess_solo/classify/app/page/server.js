"use strict";
// Talks to the server. The page keeps nothing of its own: it shows what the labels file says.

const TOKEN = new URLSearchParams(location.search).get("token");
const GONE = "The server is gone, so nothing more is saved. Start guess-solo label again.";
const SILENT = "The server does not answer, so your last answers may not be saved. Is its command suspended?";
const PATIENCE_MILLISECONDS = 4000;
const NO_ENTRY = ["", false, false, false, ""];
const server = { isReady: false };
const byId = (id) => document.getElementById(id);

let state = { version: -1, epoch: 0, images: 0, classes: [], entries: {} };
let changes = Promise.resolve();
let unsaved = 0;

// Names come from users' files, so they only ever enter the page as text.
function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function address(path, query = {}) {
  return `${path}?${new URLSearchParams({ ...query, token: TOKEN })}`;
}

async function request(path, query, body) {
  const sent = body && { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(address(path, query), sent).catch(() => null);
  if (!response) throw new Error(GONE);
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.error ?? "The server has failed. Its terminal says why.");
  return content;
}

function showFault(text) {
  Object.assign(byId("fault"), { textContent: text, hidden: !text });
}

function take(fresh) {
  if (!(fresh.version > state.version)) return;
  state = fresh;
  document.dispatchEvent(new Event("state"));
}

// Changes go out one after the other. Resolves to the new state, or to null if it was not saved.
function change(path, makeBody = () => ({})) {
  unsaved += 1;
  byId("saved").textContent = "Saving…";
  changes = changes.then(async () => {
    let fresh = null;
    try {
      take((fresh = await request(path, {}, makeBody())));
      if (unsaved === 1 && !change.hasFailed) showFault("");
    } catch (error) {
      change.hasFailed = true;
      showFault(`Not saved. ${error.message}`);
      await request("state").then(take, () => {});
    }
    unsaved -= 1;
    if (!unsaved) {
      byId("saved").textContent = change.hasFailed ? "Not saved" : "Saved";
      change.hasFailed = false;
    }
    return fresh;
  });
  return changes;
}

// The server answers this at once, however busy it is.
async function ping(lastFault = "") {
  let fault = GONE;
  try {
    const response = await fetch(address("ping"), { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    const { isReady, progress, failure, error } = await response.json();
    [server.isReady, fault] = [isReady, error ?? failure];
    byId("progress").textContent = progress ?? "";
    if (!isReady) byId("title").textContent = progress || "One moment";
  } catch (error) {
    if (error.name === "TimeoutError") fault = SILENT;
  }
  if (fault || lastFault) showFault(fault);
  setTimeout(ping, server.isReady ? 1000 : 250, fault);
}

// Another tab or a spreadsheet may change the labels.
async function watch(lastFault = "") {
  let fault = "";
  try {
    if (server.isReady && !unsaved) take(await request("state", { version: state.version }));
  } catch (error) {
    fault = error.message;
  }
  if (fault || lastFault) showFault(fault);
  setTimeout(watch, state.version < 0 ? 50 : 1000, fault);
}

const entryOf = (image) => state.entries[image] ?? NO_ENTRY;
const hueOf = (name) => 255 + 137.5 * state.classes.findIndex((own) => own.name === name);

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
