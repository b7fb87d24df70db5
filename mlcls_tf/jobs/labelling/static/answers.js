// Answers on their way to the disk, and the history that Undo takes them back from.
// Both are kept in the tab's storage, so a reload loses neither.

import { toast } from "./dom.js";
import { call, shared } from "./server.js";

export const [ABSENT, PRESENT, UNKNOWN, UNSURE, UNTAGGED] = [0, 1, 2, 3, 4];
const MOST_UNDONE = 50;

/** `unsaved` are requests for the server. `error` is why the first of them is not saved yet. */
export const answers = { unsaved: [], history: [], error: "", onChange() {} };
let sending = null;

export function loadAnswers() {
  const stored = JSON.parse(sessionStorage.getItem(shared.status.project) ?? "{}");
  answers.unsaved = stored.unsaved ?? [];
  answers.history = stored.run === shared.status.run ? stored.history : [];
  send();
}

/**
 * Saves `changes`, each [photo's key, tag, mark before, mark now].
 * Undo hands `shown` back to the view named `view`.
 */
export function answer(view, shown, changes, reviewed = null) {
  answers.history = [...answers.history.slice(1 - MOST_UNDONE), { view, shown, changes, reviewed }];
  answers.unsaved.push({ changes, reviewed });
  send();
}

/** Reverses the last answer, and returns it. */
export function takeBack() {
  const last = answers.history.pop();
  if (!last) return null;
  const changes = last.changes.map(([key, tag, was, now]) => [key, tag, now, was]);
  answers.unsaved.push({ changes, reviewed: last.reviewed ? false : null });
  send();
  return last;
}

export function forgetHistory() {
  answers.history = [];
  changed();
}

/** Resolves once every answer is on the disk. */
export const allSaved = () => sending ?? Promise.resolve();

function changed() {
  const { unsaved, history } = answers;
  const { project, run } = shared.status;
  try {
    sessionStorage.setItem(project, JSON.stringify({ run, unsaved, history }));
  } catch {
    sessionStorage.removeItem(project); // It is full, and older content would be sent again.
  }
  answers.onChange();
}

function send() {
  changed();
  if (answers.unsaved.length) sending ??= sendInOrder();
}

async function sendInOrder() {
  while (answers.unsaved.length) {
    try {
      const { refused } = await call("answer", answers.unsaved[0]);
      if (refused.length) toast(`“${refused[0][1]}” was changed elsewhere meanwhile, and that answer stands.`);
      answers.unsaved.shift();
      answers.error = "";
      changed();
    } catch (error) {
      answers.error = error.code ? error.message : "The label command does not answer.";
      changed();
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
  sending = null;
}

addEventListener("beforeunload", (event) => {
  if (answers.error) event.preventDefault();
});
