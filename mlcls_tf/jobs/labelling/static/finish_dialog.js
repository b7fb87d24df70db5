// Writing the finished model: the button, the progress, and then the score and the paths.

import { allSaved } from "./answers.js";
import { bar, byId, counted, el, fill, points } from "./dom.js";
import { call, refreshStatus, shared } from "./server.js";

const dialog = byId("finish");
let drawn = "";
let wasRunning = false;

async function act(action) {
  try {
    await allSaved();
    await call(action);
    await refreshStatus();
    if (!dialog.open) dialog.showModal();
  } catch (error) {
    draw({ state: "failed", error: error.message });
    if (!dialog.open) dialog.showModal();
  }
}

/** The first press begins at once, unless that replaces a model. Later ones show how it went. */
export function openFinish() {
  const { finish } = shared.status;
  if (finish.state === "idle" && !finish.replaces) return act("finish");
  draw(finish);
  dialog.showModal();
}

export function drawFinish({ finish }) {
  const isRunning = finish.state === "running";
  fill(byId("open-finish"), isRunning ? "Finishing…" : "Finish");
  if (wasRunning && finish.state === "idle") dialog.close();
  if (wasRunning && !isRunning && !dialog.open) byId("open-finish").classList.add("news");
  if (dialog.open) byId("open-finish").classList.remove("news");
  wasRunning = isRunning;
  if (drawn !== JSON.stringify(finish)) draw(finish);
  drawn = JSON.stringify(finish);
}

const close = (text) => el("button", { "data-close": true, autofocus: true }, text);
const again = (text) => el("button.strong", { onclick: () => act("finish") }, text);
// Its buttons stay in place while the progress is redrawn, so that no click is lost.
const runningFooter = el("footer", {}, el("button", { onclick: () => act("cancel") }, "Stop"), close("Keep labelling"));
const progress = el("div");

function draw(finish) {
  if (finish.state === "running") {
    fill(progress, stepsOf(finish));
    if (!runningFooter.isConnected) {
      fill(dialog, el("h2", {}, "Writing the model"), progress,
        el("p", {}, "Answers that you give from now on are saved, and count the next time you finish."), runningFooter);
    }
  } else if (finish.state === "done") {
    fill(dialog, el("h2", {}, "The model is ready"), resultOf(finish), el("footer", {}, close("Close"), again("Train again")));
  } else if (finish.state === "failed") {
    fill(dialog, el("h2", {}, "The model was not written"), el("p.error", {}, finish.error),
      el("p", {}, "Your labels are saved."), el("footer", {}, close("Close"), again("Try again")));
  } else {
    fill(dialog, el("h2", {}, "Replace the model in this folder?"),
      el("p", {}, "It was trained outside this page. Finish trains a new one with the default settings, and keeps the last model in the folder named previous."),
      el("footer", {}, close("Cancel"), again("Train")));
  }
}

function stepsOf({ steps, step, detail, percent }) {
  const state = (at) => (at < step ? "ready" : at === step ? "working" : "waiting");
  return el("ol.steps", {}, (steps.length ? steps : ["Getting ready"]).map((title, at) =>
    el("li", {}, el(`p.${state(at)}`, {}, title),
      at === step && percent !== undefined && [bar(percent / 100), el("p.hint", {}, detail)])));
}

function resultOf({ map, judged, images, is_test: isTest, findings, paths, errors }) {
  const where = isTest ? `the ${counted(images, "test photo")}` : counted(images, "held-out photo");
  const advice = shared.status.estimate?.map ? "go by the estimate on the page" : "label more, until the page shows its own estimate";
  const chosen = `Photos that were picked for being hard count in this figure. For ordinary photos, ${advice}.`;
  return el("div.result", {},
    map && el("p.figure", {}, el("b", {}, (100 * map[0]).toFixed(1)), `mAP on ${where}, likely ${points(map[1])} to ${points(map[2])}`),
    map && judged[0] < judged[1] && el("p", {}, `That is for ${judged[0]} of the ${judged[1]} tags. The others have too few photos to judge.`),
    map && !isTest && shared.status.labelled < shared.status.photos && el("p", {}, chosen),
    el("dl.paths", {}, paths.flatMap(([name, path]) => [el("dt", {}, name), el("dd", {}, el("code", {}, path))])),
    errors.map((error) => el("p.error", {}, error)),
    el("details", { open: !map }, el("summary", {}, "What the evaluation found"), findings.map((line) => el("p", {}, line))));
}
