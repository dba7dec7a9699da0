// Asking the viewer's server, and saying so when it does not answer.

import { state } from "./address.js";
import { $, say } from "./page.js";

const RETRY_MS = 1000;
const PATIENCE_MS = 4000;
const OFFLINE = "The viewer does not answer. Is `recorder view` busy, or has it stopped?";

const identities = new Map(); // by the name of a run, what the server first said it is

export class Offline extends Error {}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const episodePath = (id, ...rest) => ["episodes", encodeURIComponent(id), ...rest].join("/");

// The JSON answer of a route, about the current run unless `query` names another.
export async function ask(path, query = {}, { isSlow = false } = {}) {
  const given = new URLSearchParams(Object.entries({ run: state.run, ...query }).filter(([, value]) => (value ?? "") !== ""));
  const overdue = setTimeout(() => isSlow || offline(OFFLINE), PATIENCE_MS);
  let response, text;
  try {
    response = await fetch(`api/${path}?${given}`).finally(() => clearTimeout(overdue));
    text = await response.text();
  } catch {
    throw offline(OFFLINE);
  }
  if (response.status === 403) throw offline(text); // restarted, with another secret
  // All that the viewer itself sends has this header. JupyterHub's proxy sends a 500 of its own.
  if (response.status >= 500 && response.headers.get("Viewer") === null) throw offline(OFFLINE);
  // If another run has taken this one's place, nothing that the page holds is true any more.
  const [name, identity] = [given.get("run"), response.headers.get("Run")];
  if (!identities.get(name)) identities.set(name, identity);
  if (identity && identity !== identities.get(name)) return new Promise(() => location.reload());
  say($("offline"), null);
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = isJson ? JSON.parse(text) : { error: `The viewer failed (${response.status}). Its terminal says why.` };
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// A function that asks one route only for what has changed since its last answer.
// Whatever has not changed stays the same object, so `===` tells what to draw again.
export function follow(path) {
  let last = {};
  return async (query) => {
    const base = last;
    const { version, is_patch: isPatch, ...changes } = await ask(path, { ...query, since: base.version });
    last = { version, answer: isPatch ? patched(base.answer, changes) : changes };
    return last.answer;
  };
}

function patched(old, patch) {
  if (!(old instanceof Object) || !(patch instanceof Object) || Array.isArray(patch)) return patch;
  const changes = Object.entries(patch).map(([key, each]) => [key, patched(old[key], each)]);
  return changes.length ? Object.assign(Array.isArray(old) ? [...old] : { ...old }, Object.fromEntries(changes)) : old;
}

// Like `ask`, but waits for a lost connection to come back. Gives null once `isWanted()` is false.
export async function insist(path, query, isWanted) {
  const run = state.run;
  while (isWanted()) {
    try {
      const answer = await ask(path, { run, ...query });
      return isWanted() ? answer : null;
    } catch (error) {
      if (error instanceof Offline) await sleep(RETRY_MS);
      else if (isWanted()) throw error;
    }
  }
  return null;
}

function offline(message) {
  say($("offline"), message);
  return new Offline(message);
}
