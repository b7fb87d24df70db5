// The labels that the model disagrees with, one at a time, the likeliest error first.

import { ABSENT, PRESENT, UNSURE, allSaved, answer } from "./answers.js";
import { bar, el, fill, key, notice, oneAtATime, points } from "./dom.js";
import { imageOf, isShown, showMaps } from "./pictures.js";
import { call, shared } from "./server.js";

const AHEAD = 3;
const KEYS = { y: PRESENT, n: ABSENT, s: UNSURE };

let shown = null;
let next = [];
let isLoaded = false;

const frame = el("div.frame");
const caption = el("p.caption");
const panel = el("section.panel");
const root = el("div.single", {}, el("section.stage", {}, frame, caption), panel);

const refill = oneAtATime(async () => {
  await allSaved();
  const asked = shown;
  const { doubts } = await call("doubts", { skip: shown ? [[shown.row, shown.tag]] : [], count: AHEAD });
  if (asked !== shown || !root.isConnected) return;
  [next, isLoaded] = [doubts, true];
  next.forEach((doubt) => imageOf(doubt, "large"));
  if (!shown) show(next.shift());
  else if (!frame.querySelector(".veil")) drawMaps();
});

function show(doubt) {
  shown = doubt ?? null;
  panel.hidden = !shown;
  fill(caption, shown?.name);
  if (!shown) return fill(frame, isLoaded ? nothingToCheck() : el("span.spinner"));
  const image = imageOf(shown, "large");
  image.loaded.then((isReadable) => !isReadable && shown === doubt && show(next.shift()));
  fill(frame, image);
  const choice = (mark, word, name) =>
    el("button.verdict", { onclick: () => submit(mark) }, el("b", {}, word),
      el("span", {}, mark === UNSURE ? "Leave it out of training" : mark === doubt.label ? "Keep the label" : "Correct the label"),
      key(name));
  fill(panel,
    el("div", {}, el("h2", {}, "Does this photo show ", el("bdi", {}, doubt.tag), "?"),
      el("p.hint", {}, "The model scored it without having learnt its label.")),
    el("dl.sides", {},
      el("div", {}, el("dt", {}, "The label says"), el("dd", {}, doubt.label === PRESENT ? "Yes" : "No")),
      el("div", {}, el("dt", {}, "The model gives it"), el("dd", {}, `${points(doubt.score)}%`, bar(doubt.score)))),
    el("div.verdicts", {}, choice(PRESENT, "Yes", "Y"), choice(ABSENT, "No", "N"), choice(UNSURE, "Not sure", "S")),
    el("button.quiet", { onclick: () => dispatchEvent(new Event("togglemaps")) }, "Show or hide the map", key("M")));
  drawMaps();
}

function nothingToCheck() {
  const { labelled, encoded, unreadable, photos, error } = shared.status;
  if (!labelled) return notice("No labels to check yet", "Labels that the model disagrees with appear here.");
  const isBusy = !error && encoded + unreadable < photos;
  return notice("No doubts", isBusy ? "More may appear as the photos are encoded." : "Every disagreement of label and model has been checked.");
}

function drawMaps() {
  if (shown) showMaps(frame, imageOf(shown, "large"), shown, shared.showMaps ? [shown.tag] : [], shared.status.round);
}

function submit(mark) {
  if (!shown || !isShown(imageOf(shown, "large"))) return;
  answer("doubts", shown, [[shown.key, shown.tag, shown.mark, mark]], true);
  isLoaded = false;
  show(next.shift());
  refill();
}

function open(doubt) {
  [next, isLoaded] = [[], false];
  show(doubt);
  refill();
}

export const doubtsView = {
  root,
  drawMaps,
  enter: () => open(null),
  restore: open,
  onStatus: refill,
  onKey(event, name) {
    if (!(name in KEYS)) return false;
    if (!event.repeat) submit(KEYS[name]);
    return true;
  },
};
