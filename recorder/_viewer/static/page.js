// Small helpers for the page. Text from a run only ever becomes a text node, never markup.

import { choose, link } from "./address.js";

/** @returns {any} an element of index.html, of whatever kind */
export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Show a message, or hide the node if there is none.
export function say(node, text) {
  if (node.textContent !== (text ?? "")) node.textContent = text ?? "";
  node.hidden = !text;
}

export function listFacts(list, pairs) {
  const row = ([name, ...value]) => element("div", {}, element("dt", {}, name), element("dd", {}, ...value));
  list.replaceChildren(...pairs.map(row));
}

export function episodeLink(episode, text = episode, frame = 0) {
  const node = element("a", { href: link({ episode, frame }) }, text);
  node.dataset.frame = frame;
  return node;
}

const madeFrom = new WeakMap();

// Give `parent` a child for each item. The child of an unchanged item is neither made again nor
// moved without need, so it keeps the focus while a live run grows.
export function reconcile(parent, items, make) {
  const old = new Map([...parent.children].map((child) => [madeFrom.get(child), child]));
  const children = items.map((item) => {
    const key = JSON.stringify(item);
    const child = old.get(key) ?? make(item);
    old.delete(key);
    madeFrom.set(child, key);
    return child;
  });
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

// A row of buttons, of which one is pressed. Each choice is `[value, label]`.
export function showChips(parent, choices, chosen, choose) {
  reconcile(parent, choices, ([, label]) => element("button", {}, label));
  choices.forEach(([value], index) => {
    parent.children[index].ariaPressed = value === chosen;
    parent.children[index].onclick = () => choose(value);
  });
}

// A menu that sets `key` in the address, with `none` for no choice. It is hidden if that is all.
export function showMenu(menu, key, none, names, chosen) {
  reconcile(menu, [...new Set(["", ...names, chosen ?? ""])], (value) => element("option", { value }, value || none));
  Object.assign(menu, { value: chosen ?? "", onchange: () => choose({ [key]: menu.value }) });
  menu.parentElement.hidden = !names.length && !chosen;
}

let pressed = null;
let release = null;
addEventListener("pointerdown", () => {
  pressed ??= new Promise((resolve) => { release = resolve; });
});
for (const type of ["pointerup", "pointercancel", "blur", "contextmenu"]) {
  addEventListener(type, () => {
    pressed = null;
    if (release) setTimeout(release); // after the click that follows
  });
}

// Wait for the end of a click: it would be lost if its link moved in the middle of it.
export const noClickUnderWay = () => pressed;

export const themeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
