// The list of tags beside a photo. A few tags keep their keys; many are sorted by their scores.

import { ABSENT, PRESENT } from "./answers.js";
import { box, checked, firstChoice, toggled } from "./choices.js";
import { bar, el, fill, folded, key, number, points } from "./dom.js";
import { imageOf, mapsOf, thumbnailOf } from "./pictures.js";

const DIGITS = 9;
const MOST_MAPS = 6;
const MOST_LISTED = 60; // More would slow every photo down, and typing finds the rest.

/** The tags whose maps are shown in the list: the proposed ones, the surest first. */
export function mappedTags(item) {
  const columns = [...item.tags.keys()].filter((at) => item.scores[at] !== null && firstChoice(item, at) === PRESENT);
  return columns.sort((a, b) => item.scores[b] - item.scores[a]).slice(0, MOST_MAPS).map((at) => item.tags[at]);
}

export class TagChoices {
  /** The column under the pointer or the arrow keys, whose map is shown, or null. */
  pointed = null;
  #item;
  #listed = [];
  #rows = new Map();
  #showAll = false;

  constructor({ onChange, onPoint }) {
    Object.assign(this, { onChange, onPoint });
    this.search = el("input", {
      type: "search", id: "choice-search", placeholder: "Find a tag ( / )", "aria-label": "Find a tag", autocomplete: "off",
      oninput: () => this.#render(),
      onkeydown: (event) => this.#onSearchKey(event),
    });
    this.list = el("div.choices", { role: "group", "aria-label": "Tags", onpointerleave: () => this.#point(null) });
    this.root = el("div.chooser", {}, this.search, this.list);
  }

  show(item) {
    if (item.row !== this.#item?.row) this.search.value = "";
    this.#item = item;
    this.#showAll = false;
    this.search.hidden = item.tags.length <= DIGITS;
    this.#render();
  }

  onKey(event, name, digit) {
    if (digit >= 0) this.#toggle(this.#listed[digit], event.shiftKey);
    else if (name === " ") this.#toggle(this.pointed, event.shiftKey);
    else if (name === "arrowdown" || name === "arrowup") this.#move(name === "arrowdown" ? 1 : -1);
    else if (name === "escape") this.#point(null);
    else if (name === "/") this.search.focus();
    else return false;
    return true;
  }

  #render() {
    const { tags, scores, choices } = this.#item;
    const wanted = folded(this.search.value);
    const place = (at) => (wanted ? folded(tags[at]).indexOf(wanted) : 0);
    const columns = [...tags.keys()].filter((at) => place(at) >= 0);
    const isTicked = (at) => choices[at] !== ABSENT;
    if (wanted) columns.sort((a, b) => place(a) - place(b) || tags[a].length - tags[b].length);
    else if (tags.length > DIGITS) columns.sort((a, b) => isTicked(b) - isTicked(a) || scores[b] - scores[a]);
    this.#listed = columns.filter((at, rank) => this.#showAll || rank < MOST_LISTED || isTicked(at));
    this.#rows = new Map(this.#listed.map((at, rank) => [at, this.#rowOf(at, rank)]));
    const rest = columns.length - this.#listed.length;
    const showAll = () => {
      this.#showAll = true;
      this.#render();
    };
    fill(this.list, [...this.#rows.values()],
      rest > 0 && el("button.quiet", { onclick: showAll }, `Show the other ${number(rest)}`),
      !columns.length && el("p.hint", {}, "No tag has that name."));
    if (!this.#showAll) this.list.scrollTop = 0;
    this.pointed = null;
    if (wanted) this.#point(this.#listed[0] ?? null);
    this.#addThumbnails();
  }

  #rowOf(column, rank) {
    const { tags, scores, choices } = this.#item;
    const score = scores[column];
    const toggle = (event, unsure) => {
      event.stopPropagation();
      this.#toggle(column, unsure);
    };
    return el("div.choice", {
      role: "checkbox", "aria-checked": checked(choices[column]), "aria-label": tags[column],
      onclick: (event) => toggle(event, event.shiftKey),
      onpointermove: () => this.#point(column),
    },
      box(),
      el("span.text", {}, el("span.name", { title: tags[column], dir: "auto" }, tags[column]),
        score !== null && el("span.score", {}, bar(score), `${points(score)}%`)),
      el("button.quiet.small.maybe", { title: "Not sure of this tag", tabindex: -1, onclick: (event) => toggle(event, true) }, "?"),
      el("span.thumbnail"),
      rank < DIGITS ? key(String(rank + 1)) : el("span.no-key"));
  }

  async #addThumbnails() {
    const [item, rows] = [this.#item, this.#rows];
    const [tags, image] = [mappedTags(item), imageOf(item, "large")];
    const [grids, isLoaded] = await Promise.all([mapsOf(item, tags, item.round), image.loaded]);
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // The photo is painted first.
    grids.forEach((grid, at) => {
      const row = rows.get(item.tags.indexOf(tags[at]));
      if (grid && isLoaded && row?.isConnected) fill(row.querySelector(".thumbnail"), thumbnailOf(image, grid));
    });
  }

  #toggle(column, unsure) {
    if (column == null) return;
    const item = this.#item;
    item.choices[column] = toggled(item.choices[column], unsure);
    item.isEdited = true;
    this.#rows.get(column).setAttribute("aria-checked", checked(item.choices[column]));
    this.onChange();
    this.onPoint();
  }

  #point(column) {
    if (column === this.pointed) return;
    this.#rows.get(this.pointed)?.classList.remove("pointed");
    this.#rows.get(column)?.classList.add("pointed");
    this.pointed = column;
    this.onPoint();
  }

  #move(step) {
    const rank = Math.max(0, Math.min(this.#listed.indexOf(this.pointed) + step, this.#listed.length - 1));
    this.#point(this.#listed[rank] ?? null);
    this.#rows.get(this.pointed)?.scrollIntoView({ block: "nearest" });
  }

  #onSearchKey(event) {
    if (event.isComposing) return;
    if (event.key === "ArrowDown" || event.key === "ArrowUp") this.#move(event.key === "ArrowDown" ? 1 : -1);
    else if (event.key === "Enter" || event.key === "Escape") {
      if (event.key === "Enter") this.#toggle(this.pointed, event.shiftKey);
      this.search.value = "";
      this.search.blur();
      this.#render();
      this.onPoint();
    } else return;
    event.preventDefault();
  }
}
