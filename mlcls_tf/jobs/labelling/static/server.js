// Talking to the label command, and what it last said.

const tab = crypto.randomUUID();

/** `status` is the server's last. `showMaps` is the person's choice. */
export const shared = { status: null, showMaps: false };

/** Posts to /api/ACTION. An error has the server's message and `code`, or no code if it is down. */
export async function call(action, body = {}) {
  const { run, project } = shared.status ?? {};
  const response = await fetch(`/api/${action}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ tab, run, project, ...body }),
    keepalive: action === "release",
  });
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.error), { code: response.status });
  return result;
}

const listeners = [];
export const onStatus = (listener) => listeners.push(listener);

let asked = 0;
let heard = 0;
export async function refreshStatus() {
  const number = ++asked;
  const status = await call("status");
  if (number < heard) return;
  heard = number;
  // After a restart, the rows that this page holds may stand for other photos.
  if (shared.status && shared.status.run !== status.run) return location.reload();
  shared.status = status;
  listeners.forEach((listener) => listener(status));
}

addEventListener("pagehide", () => call("release").catch(() => {}));
