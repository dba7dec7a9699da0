// Small helpers for the page. Text from a run only ever becomes a text node, never markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function say(node, text) {
  node.textContent = text ?? "";
  node.hidden = !text;
}

export function listFacts(list, pairs) {
  const rows = pairs.map(([name, ...value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, ...value)));
  list.replaceChildren(...rows);
}

export function episodeLink(id, text = id, frame = null) {
  return element("a", { href: frame === null ? `#${id}` : `#${id}@${frame}` }, text);
}

export function format(value, digits = 4) {
  if (typeof value !== "number") return value ?? "–";
  if (value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e15)) return value.toExponential(2);
  const whole = Number.isInteger(value) || Math.abs(value) >= 1000;
  return value.toLocaleString("en", whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

export async function ask(path) {
  const response = await fetch(`api/${path}`).catch(() => {
    throw new Error("The viewer does not answer. Is `recorder view` still running?");
  });
  const answer = await response.json().catch(() => ({ error: `The viewer answered ${response.status}.` }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}
