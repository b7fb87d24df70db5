// Building the page. Strings only ever become text nodes, so a user's text is never markup.

export const byId = (id) => document.getElementById(id);

/** An element from "tag.class.class", its attributes and `on...` handlers, and its children. */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  fill(node, ...children);
  return node;
}

/** Replaces the children. Those that are false, null or "" are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter(Boolean));
}

export const key = (name) => el("kbd", {}, name);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const points = (fraction) => (100 * fraction).toFixed(0);
export const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();

/** A bar that is filled between two fractions. */
export function bar(to, from = 0) {
  const part = el("i");
  part.style.left = `${100 * from}%`;
  part.style.width = `${100 * (Math.min(to, 1) - from)}%`;
  return el("span.bar", {}, part);
}

/** A message in place of photos. */
export const notice = (title, text, ...rest) =>
  el("div.notice", {}, el("h2", {}, title), text && el("p", {}, text), ...rest);

let toastTimer;
export function toast(text) {
  fill(byId("toast"), text);
  byId("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 5000);
}

/** Wraps an async function so that calls never overlap. One made meanwhile runs afterwards. */
export function oneAtATime(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await work().catch(() => {}); // The banner reports it, and the next status tries again.
    }
    running = false;
  };
}
