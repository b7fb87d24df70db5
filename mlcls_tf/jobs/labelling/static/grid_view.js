// Nine candidates for one tag at a time. The next nine are loaded ahead.

import { ABSENT, PRESENT, UNSURE, allSaved, answer } from "./answers.js";
import { box, checked, digitOf, firstChoice, toggled } from "./choices.js";
import { counted, el, fill, key, notice, oneAtATime, points } from "./dom.js";
import { imageOf, isShown, showMaps } from "./pictures.js";
import { call, shared } from "./server.js";

const [COLUMNS, COUNT] = [3, 9];
const MOVES = { arrowleft: -1, arrowright: 1, arrowup: -COLUMNS, arrowdown: COLUMNS };

let tag = null;
let page = [];
let next = [];
let pointed = -1;
let left = null;
let fetchedRound = -1;

const title = el("h2");
const summary = el("p.summary");
const tiles = el("div.tiles", { role: "group", "aria-label": "Photos" });
const footer = el("footer", {}, summary,
  el("div.actions", {},
    el("button", { onclick: toggleAll }, "All or none", key("A")),
    el("button.strong", { id: "confirm", onclick: submit }, "Confirm", key("Enter"))));
const root = el("div.grid", {},
  el("div.title", {}, title, el("p.hint", {}, "The likeliest photos come first. Pick another tag on the left.")),
  tiles, footer);

const refill = oneAtATime(async () => {
  await allSaved();
  const asked = page;
  const skip = page.map((item) => item.row);
  const result = await call("candidates", { tag, skip, count: page.length ? COUNT : 2 * COUNT });
  if (asked !== page || !root.isConnected) return;
  const column = result.tags.indexOf(tag);
  if (column < 0) return; // It has been renamed, and the next status says to what.
  next = result.cards.map((card) => ({
    row: card.row, key: card.key, name: card.name, round: result.round,
    was: card.marks[column], score: card.scores[column], choice: firstChoice(card, column),
  }));
  [left, fetchedRound] = [result.left, result.round];
  next.forEach((item) => imageOf(item, "small"));
  if (!page.length) turn(next.splice(0, COUNT));
});

function turn(items) {
  page = items;
  pointed = -1;
  fill(title, "Which of these show ", el("bdi", {}, tag), "?");
  footer.hidden = !page.length;
  const empty = left === 0
    ? notice("Every photo has an answer for this tag", "Pick another tag on the left.")
    : notice("Looking for likely photos", "They appear as soon as the model has seen some.", el("span.spinner"));
  fill(tiles, page.length ? page.map(tileOf) : empty);
  paint();
  drawMaps();
}

function tileOf(item, at) {
  return el("div.tile", { role: "checkbox", "aria-label": item.name, title: item.name, onclick: (event) => toggle(at, event.shiftKey) },
    el("div.frame", {}, imageOf(item, "small")), box(), key(String(at + 1)),
    item.score !== null && el("span.score", {}, `${points(item.score)}%`));
}

function paint() {
  page.forEach((item, at) => {
    tiles.children[at].setAttribute("aria-checked", checked(item.choice));
    tiles.children[at].classList.toggle("pointed", at === pointed);
  });
  const count = (mark) => page.filter((item) => item.choice === mark).length;
  fill(summary, `Saves ${counted(count(PRESENT), "photo")} with the tag, ${count(ABSENT)} without`,
    count(UNSURE) > 0 && `, ${count(UNSURE)} as not sure`);
}

function drawMaps() {
  page.forEach((item, at) =>
    showMaps(tiles.children[at].firstChild, imageOf(item, "small"), item, shared.showMaps ? [tag] : [], item.round));
}

function toggle(at, unsure) {
  if (page[at]) page[at].choice = toggled(page[at].choice, unsure);
  paint();
}

function toggleAll() {
  const choice = page.every((item) => item.choice === PRESENT) ? ABSENT : PRESENT;
  page.forEach((item) => (item.choice = choice));
  paint();
}

function submit() {
  const images = [...tiles.querySelectorAll("img")];
  if (!page.length || images.some((image) => !image.complete)) return;
  const seen = page.filter((_, at) => isShown(images[at]));
  answer("grid", { tag, page: seen }, seen.map((item) => [item.key, tag, item.was, item.choice]));
  turn(next.splice(0));
  refill();
}

function open(name, items = []) {
  [tag, next, left] = [name, [], null];
  turn(items);
  refill();
}

export const gridView = {
  root,
  drawMaps,
  get tag() {
    return tag;
  },
  /** Without a name, it goes on with its last tag, or else takes the one with the fewest photos. */
  enter(name) {
    const { tags } = shared.status;
    const rarest = tags.reduce((best, each) => (each.present < best.present ? each : best));
    open(name ?? tags.find((each) => each.name === tag)?.name ?? rarest.name);
  },
  restore: (shown) => open(shown.tag, shown.page),
  onStatus(status) {
    if (!status.tags.some((each) => each.name === tag)) this.enter();
    else if (status.round !== fetchedRound || !page.length) refill();
  },
  onKey(event, name) {
    const digit = digitOf(event);
    if (digit >= 0) toggle(digit, event.shiftKey);
    else if (name === " " || name === "s") toggle(pointed, event.shiftKey || name === "s");
    else if (name === "a") toggleAll();
    else if (name === "enter") event.repeat || submit();
    else if (name in MOVES) {
      const to = pointed < 0 ? 0 : pointed + MOVES[name];
      if (page[to]) pointed = to;
      paint();
    } else return false;
    return true;
  },
};
