// One photo at a time, with every tag. The next few photos are loaded ahead.

import { PRESENT, UNKNOWN, UNSURE, allSaved, answer } from "./answers.js";
import { digitOf, firstChoice } from "./choices.js";
import { el, fill, key, notice, oneAtATime } from "./dom.js";
import { imageOf, isShown, mapsOf, showMaps } from "./pictures.js";
import { call, shared } from "./server.js";
import { TagChoices, mappedTags } from "./tag_choices.js";

const AHEAD = 4;
// A key pressed this soon after proposals appear was meant for what was there before.
const SETTLE_MS = 500;

/** Each has a card's fields, its `tags` and `round`, and the person's `choices` once shown. */
let queue = [];
let changedRows = new Set();
let isExhausted = false;
let settledAt = 0;

const frame = el("div.frame");
const caption = el("p.caption");
const hint = el("p.hint");
const summary = el("p.summary");
const list = new TagChoices({ onChange: describe, onPoint: drawMaps });
const panel = el("section.panel", {},
  el("div", {}, el("h2", {}, "What is in this photo?"), hint),
  list.root,
  el("footer", {}, summary,
    el("div.actions", {},
      el("button", { id: "unsure", onclick: () => submit(true) }, "Not sure", key("S")),
      el("button.strong", { id: "confirm", onclick: () => submit(false) }, "Confirm", key("Enter")))));
const root = el("div.single", {}, el("section.stage", {}, frame, caption), panel);

const refill = oneAtATime(async () => {
  await allSaved();
  changedRows = new Set();
  const asked = queue;
  const keep = queue.map((item) => item.row);
  const { cards, tags, round } = await call("photos", { keep, count: Math.max(AHEAD, keep.length) });
  if (asked !== queue || !root.isConnected) return;
  const shown = queue[0];
  for (const card of cards.filter((each) => !changedRows.has(each.row))) {
    const item = { ...card, tags, round };
    const at = queue.findIndex((each) => each.row === card.row);
    if (at < 0) queue.push(item);
    else queue[at] = updated(queue[at], item);
  }
  isExhausted = !cards.length;
  if (!shown || queue[0] !== shown) show();
  if (shown && queue[0] !== shown) settledAt = performance.now() + SETTLE_MS;
  queue.forEach(preload);
});

/** Ticks that the person has seen change only for the first proposals, or for other tags. */
function updated(old, fresh) {
  if (!old.choices) return fresh;
  const sameTags = JSON.stringify(old.tags) === JSON.stringify(fresh.tags);
  if (sameTags) return !hasScores(old) && hasScores(fresh) && !old.isEdited ? fresh : old;
  const isRenamed = old.tags.length === fresh.tags.length;
  const choices = fresh.tags.map((tag, column) =>
    old.choices[isRenamed ? column : old.tags.indexOf(tag)] ?? firstChoice(fresh, column));
  return { ...fresh, choices, isEdited: old.isEdited };
}

const hasScores = (item) => item.scores.some((score) => score !== null);

async function preload(item) {
  mapsOf(item, mappedTags(item), item.round);
  if (await imageOf(item, "large").loaded) return;
  const at = queue.indexOf(item); // The server reports the unreadable file, and offers it no more.
  if (at >= 0) queue.splice(at, 1);
  if (at === 0) show();
}

function show() {
  const item = queue[0];
  panel.hidden = !item;
  fill(caption, item?.name);
  if (!item) {
    const done = notice("No photos are left to label", "Check the doubts, or press Finish to write the model.");
    return fill(frame, isExhausted ? done : el("span.spinner"));
  }
  item.choices ??= item.tags.map((_, column) => firstChoice(item, column));
  fill(frame, imageOf(item, "large"));
  list.show(item);
  describe();
  drawMaps();
}

function describe() {
  const { choices, marks } = queue[0];
  const count = (mark) => choices.filter((each) => each === mark).length;
  const [yes, unsure] = [count(PRESENT), count(UNSURE)];
  fill(summary, `Saves ${yes} as present, ${choices.length - yes - unsure} as absent`,
    unsure > 0 && `, ${unsure} as not sure`);
  const waiting = shared.status.error ? "Tick the tags that apply." : "Proposals are on their way. You can tick tags now.";
  const proposed = marks.every((mark) => mark === UNKNOWN) ? "The model's proposals" : "Your earlier answers and the proposals";
  fill(hint, hasScores(queue[0]) ? `${proposed} are ticked.` : waiting);
}

function drawMaps() {
  const item = queue[0];
  if (!item) return;
  const ticked = item.tags.filter((_, column) => item.choices[column] === PRESENT);
  const tags = list.pointed !== null ? [item.tags[list.pointed]] : shared.showMaps ? ticked : [];
  showMaps(frame, imageOf(item, "large"), item, tags, item.round);
}

function submit(unsure) {
  const item = queue[0];
  if (!item || !isShown(imageOf(item, "large")) || performance.now() < settledAt) return;
  const cells = item.tags.map((tag, at) => [item.key, tag, item.marks[at], unsure ? UNSURE : item.choices[at]]);
  answer("photo", item, cells.filter(([, , was]) => !unsure || was === UNKNOWN));
  changedRows.add(queue.shift().row);
  show();
  refill();
}

export const photoView = {
  root,
  drawMaps,
  enter() {
    queue = [];
    isExhausted = false;
    show();
    refill();
  },
  restore(item) {
    queue = [{ ...item, isEdited: true }, ...queue.filter((each) => each.row !== item.row)];
    show();
    refill();
  },
  onStatus(status) {
    const tags = JSON.stringify(status.tags.map((tag) => tag.name));
    const isStale = queue.at(-1)?.round !== status.round || JSON.stringify(queue[0]?.tags) !== tags;
    if (isStale || queue.length < AHEAD) refill();
    if (queue.length) describe();
  },
  onKey(event, name) {
    if (!queue.length) return false;
    if (name !== "enter" && name !== "s") return list.onKey(event, name, digitOf(event));
    if (!event.repeat) submit(name === "s");
    return true;
  },
};
