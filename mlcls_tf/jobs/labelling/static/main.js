// Starts the page, switches between its views, and hands out the keys.

import { answers, loadAnswers, takeBack } from "./answers.js";
import { byId, fill, number, toast } from "./dom.js";
import { doubtsView } from "./doubts_view.js";
import { drawFinish, openFinish } from "./finish_dialog.js";
import { gridView } from "./grid_view.js";
import { photoView } from "./photo_view.js";
import { onStatus, refreshStatus, shared } from "./server.js";
import { drawSidebar } from "./sidebar.js";
import { addTag, editTag } from "./tag_dialogs.js";

const POLL_MS = 500;
// Each has `root`, `enter`, `restore`, `onStatus`, `drawMaps`, and `onKey`, which says if it acted.
const VIEWS = { photo: photoView, grid: gridView, doubts: doubtsView };
let view = null;
let isDown = false;

function open(name, tag) {
  view = VIEWS[name];
  fill(byId("view"), view.root);
  for (const button of document.querySelectorAll("nav button")) {
    button.setAttribute("aria-current", button.dataset.view === name);
  }
  history.replaceState(null, "", `#${name}`);
  view.enter(tag);
  sidebar();
}

function sidebar() {
  drawSidebar(shared.status, {
    currentTag: view === gridView ? gridView.tag : null,
    onPick: (tag) => open("grid", tag),
    onEdit: (tag) => editTag(tag, (name) => (view === photoView ? null : open(location.hash.slice(1), name))),
  });
}

function undo() {
  const last = takeBack();
  if (!last) return toast("There is nothing to undo.");
  if (view !== VIEWS[last.view]) open(last.view);
  view.restore(last.shown);
  sidebar();
}

function toggleMaps() {
  shared.showMaps = !shared.showMaps;
  view.drawMaps();
}

function drawSaving() {
  const { unsaved, error } = answers;
  const state = error ? "failed" : unsaved.length ? "working" : "ready";
  byId("saved").className = state;
  fill(byId("saved"), { failed: "Not saved", working: "Saving", ready: "Saved" }[state]);
  byId("undo").disabled = !answers.history.length;
  const waiting = `${unsaved.length === 1 ? "One answer is" : `${unsaved.length} answers are`} not saved yet. Keep this tab open.`;
  const cause = isDown ? "The label command has stopped. Run it again to go on." : error;
  fill(byId("banner"), cause, error && ` ${waiting}`);
  byId("banner").hidden = !cause;
}

const newTag = () => addTag((name) => open("grid", name));
const help = () => byId("help").showModal();
const KEYS = {
  p: () => open("photo"), g: () => open("grid"), d: () => open("doubts"),
  z: undo, m: toggleMaps, t: newTag, "?": help,
};

function onKey(event) {
  const name = event.key.toLowerCase();
  const isPressingButton = event.target.matches("button") && (name === "enter" || name === " ");
  if (event.defaultPrevented || isPressingButton || event.target.matches("input") || document.querySelector("dialog[open]")) return;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && name !== "z")) return;
  // On some keyboards / is Shift+7, which must not mark the seventh tag.
  const taken = name === "/" ? view.onKey({ code: "" }, name) : view.onKey(event, name);
  if (!taken && !event.repeat) KEYS[name]?.();
  if (taken || name in KEYS) event.preventDefault();
}

function begin(status) {
  document.title = `${status.name}: label photos`;
  fill(byId("project"), status.name);
  fill(byId("labels-path"), status.labels_path);
  answers.onChange = drawSaving;
  loadAnswers();
  const isLabelled = status.labelled === status.photos;
  open(location.hash.slice(1) in VIEWS ? location.hash.slice(1) : isLabelled ? "doubts" : "photo");

  for (const button of document.querySelectorAll("nav button")) button.onclick = () => open(button.dataset.view);
  byId("undo").onclick = undo;
  byId("open-help").onclick = help;
  byId("open-add").onclick = newTag;
  byId("open-finish").onclick = openFinish;
  byId("tag-search").oninput = sidebar;
  addEventListener("togglemaps", toggleMaps);
  addEventListener("keydown", onKey);
  addEventListener("click", (event) => event.target.closest("[data-close]")?.closest("dialog").close());
  // A button that took the focus with a click would take the next Enter too.
  addEventListener("mousedown", (event) => {
    if (!event.target.closest("button") || event.target.closest("dialog")) return;
    event.preventDefault();
    document.activeElement.blur();
  });
}

onStatus((status) => {
  if (view) view.onStatus(status);
  else begin(status);
  fill(byId("doubt-count"), number(status.doubts));
  byId("doubt-count").hidden = !status.doubts;
  sidebar();
  drawFinish(status);
});

while (true) {
  isDown = await refreshStatus().then(() => false, () => true);
  drawSaving();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
