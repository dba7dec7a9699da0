// Asking the viewer's server, and saying so when it does not answer.

import { state } from "./address.js";
import { $, say } from "./page.js";

const RETRY_MS = 1000;
const OFFLINE = "The viewer does not answer. Is `recorder view` still running?";

export class Offline extends Error {}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const episodePath = (id, ...rest) => ["episodes", encodeURIComponent(id), ...rest].join("/");

// The JSON answer of a route, about the current run unless `query` names another.
export async function ask(path, query = {}) {
  const given = Object.entries({ run: state.run, ...query }).filter(([, value]) => (value ?? "") !== "");
  let response, text;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(given)}`);
    text = await response.text();
  } catch {
    throw offline(OFFLINE);
  }
  if (response.status === 403) throw offline(text); // restarted, with another token
  say($("offline"), null);
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = isJson ? JSON.parse(text) : { error: `The viewer failed (${response.status}). Its terminal says why.` };
  if (answer.error) throw new Error(answer.error);
  return answer;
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
