// The estimate of accuracy, each tag's progress, and what the model is doing.

import { bar, byId, counted, el, fill, folded, number, points } from "./dom.js";

const ENOUGH = 20; // Photos with a tag. From about here, a tag can be learnt and judged.
const drawn = {};

/** Whether `value` differs from the last under that name. Redrawing would drop the focus. */
function isNew(name, value) {
  const before = drawn[name];
  drawn[name] = JSON.stringify(value);
  return drawn[name] !== before;
}

export function drawSidebar(status, { currentTag, onPick, onEdit }) {
  const { labelled, photos, estimate, tags } = status;
  if (isNew("estimate", [labelled, estimate])) fill(byId("estimate"), progressOf(labelled, photos), accuracyOf(estimate));
  byId("tag-search").hidden = tags.length <= 12;
  const wanted = folded(byId("tag-search").value);
  const listed = tags.filter((tag) => folded(tag.name).includes(wanted));
  const list = byId("tag-list");
  listed.forEach((tag, at) => {
    const look = JSON.stringify([tag, tag.name === currentTag]);
    if (list.children[at]?.look === look) return;
    const row = Object.assign(rowOf(tag, tag.name === currentTag, onPick, onEdit), { look });
    if (list.children[at]) list.children[at].replaceWith(row);
    else list.append(row);
  });
  while (list.children.length > listed.length) list.lastChild.remove();
  const { encoded, unreadable, round, error } = status;
  if (isNew("engine", [encoded, unreadable, round > 0, status.is_current, error, status.finish.state])) {
    fill(byId("engine"), engineOf(status));
  }
}

const progressOf = (labelled, photos) =>
  el("div", {}, el("h2", {}, "Labelled"),
    el("p.figure", {}, el("b", { id: "labelled" }, number(labelled)), `of ${counted(photos, "photo")}`));

function accuracyOf(estimate) {
  const [value, low, high] = estimate?.map ?? [];
  const figure = estimate?.map
    ? [el("p.figure", {}, el("b", {}, points(value)), `mAP, likely ${points(low)} to ${points(high)}`), bar(high, low)]
    : el("p.figure", {}, "Not known yet");
  return el("div", {}, el("h2", {}, "Accuracy"), figure,
    el("p.hint", {}, estimate?.note ?? "It is measured on photos that are picked at random."));
}

function rowOf({ name, present, absent, f1 }, isCurrent, onPick, onEdit) {
  const quality = f1 ? `F1 ${points(f1[0])}, likely ${points(f1[1])} to ${points(f1[2])}.` : "Too few random photos have it to measure it.";
  const title = `${name}: ${number(present)} with it, ${number(absent)} without. ${quality} Click to find more.`;
  return el("li", { "aria-current": isCurrent && "true", "data-enough": present >= ENOUGH },
    el("button.tag", { title, onclick: () => onPick(name) },
      el("span.name", { dir: "auto" }, name),
      el("span.numbers", {}, f1 && el("small", {}, `F1 ${points(f1[1])}–${points(f1[2])}`), number(present)),
      bar(present / ENOUGH)),
    el("button.quiet.small.edit", { "aria-label": `Rename or merge ${name}`, title: "Rename or merge", onclick: () => onEdit(name) }, "⋯"));
}

function engineOf({ photos, encoded, unreadable, round, is_current: isCurrent, error, finish }) {
  const skipped = unreadable > 0 && el("p.hint", {}, `${counted(unreadable, "file")} cannot be read.`);
  if (error) return [el("p.error", {}, `No new proposals. ${error}`), el("p.hint", {}, "Your answers are still saved.")];
  if (finish.state === "running") return el("p.hint", {}, "Encoding is paused while the model is written.");
  if (!round) return el("p.hint.working", {}, "Loading the model");
  if (encoded + unreadable < photos) {
    return [el("p.hint.working", {}, `Encoded ${number(encoded)} of ${number(photos)}`), bar(encoded / photos), skipped];
  }
  return [isCurrent ? el("p.hint.ready", {}, "Proposals are up to date") : el("p.hint.working", {}, "Learning from your answers"), skipped];
}
