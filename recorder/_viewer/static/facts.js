// What is written beside an episode's screen: its summary and info, and its columns of text.

import { counted, format } from "./numbers.js";
import { $, element, episodeLink, listFacts } from "./page.js";
import { Rows } from "./rows.js";

function roomLinks({ id, entries, rooms }) {
  const links = entries.map(([room, frame]) =>
    (frame === null ? element("span", {}, `${room} (step unknown)`) : episodeLink(id, `${room} at step ${format(frame)}`, frame)));
  const more = rooms.length - entries.length;
  return element("span", { className: "links" }, ...links, ...(more ? [`and ${format(more)} more`] : []));
}

export function showFacts(episode) {
  const hasSteps = episode.job_step !== null;
  const facts = [
    ["score", format(episode.score)],
    ...Object.entries(episode.stats).map(([name, value]) => [name, format(value)]),
    ["length", [counted(episode.length, "step"), episode.ending].filter(Boolean).join(", ")],
    ["rooms", episode.rooms.length ? roomLinks(episode) : null],
    ["kept for", episode.reason],
    ["played by", `rank ${episode.rank}, env ${episode.env}${hasSteps ? `, from its step ${format(episode.start_step)}` : ""}`],
    ["ended", `at ${hasSteps ? `step ${format(episode.job_step)}` : "an unknown step"} of the job, ${episode.ended}`],
    ["last mark", episode.mark && `${episode.mark.text}, at step ${format(episode.mark.step)}`],
    ["seed", episode.seed],
    ...episode.info,
  ];
  listFacts($("facts"), facts.filter(([, value]) => value !== null));
}

// The text of each such column at the cursor.
export class Texts {
  #columns;
  #step = 0;

  constructor(episode) {
    this.#columns = episode.texts.map((name) => ({
      name,
      output: element("output", {}),
      rows: new Rows(episode, { column: name }, () => this.show(this.#step)),
    }));
    $("texts-card").hidden = !this.#columns.length;
    listFacts($("texts"), this.#columns.map(({ name, output }) => [name, output]));
  }

  show(step) {
    this.#step = step;
    for (const { output, rows } of this.#columns) {
      const text = rows.at(step);
      output.textContent = text === undefined ? "…" : text ?? "–";
    }
  }

  remove() {
    for (const { rows } of this.#columns) rows.close();
  }
}
