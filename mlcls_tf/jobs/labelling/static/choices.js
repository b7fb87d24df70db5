// What the photo view and the grid share: a yes, no or not-sure choice that starts as the proposal.

import { ABSENT, PRESENT, UNKNOWN, UNSURE, UNTAGGED } from "./answers.js";
import { el } from "./dom.js";

/** The saved mark if there is one, else the model's proposal. */
export function firstChoice(card, column) {
  if (card.marks[column] === UNTAGGED) return ABSENT;
  if (card.marks[column] !== UNKNOWN) return card.marks[column];
  return card.proposed[column] ? PRESENT : ABSENT;
}

export function toggled(choice, unsure) {
  const mark = unsure ? UNSURE : PRESENT;
  return choice === mark ? ABSENT : mark;
}

export const checked = (choice) => ({ [PRESENT]: "true", [ABSENT]: "false", [UNSURE]: "mixed" })[choice];

export const box = () => el("span.box", { "aria-hidden": "true" });

/** The place that a digit key stands for, from 0, or -1. The code is the same with Shift held. */
export const digitOf = (event) => "123456789".indexOf(event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1]);
