// What an episode's screen shows: the game as its replay proceeds, or the agent's cameras.

import { Feed } from "./feed.js";
import { format } from "./numbers.js";
import { $, say, showChips } from "./page.js";
import { Pane } from "./pane.js";

const SIDE_BY_SIDE = 6;

// Cameras' names without the first levels that all share, such as `observations/`.
function shortName(name, names) {
  const levels = name.split("/");
  const isShared = (depth) => names.every((other) => other.startsWith(`${levels.slice(0, depth).join("/")}/`));
  return levels.slice(levels.findIndex((_, depth) => !isShared(depth + 1))).join("/");
}

export class Screen {
  // The view and camera on show, which differ from the chosen ones if those have nothing.
  view;
  camera;
  #episode;
  #events;
  #panes = [];
  #standIn = null;
  #note = null;
  #step;

  // `events` has `changed()`, for new frames, and `choose({ view, camera })`, for a click.
  constructor(episode, { view = null, camera = undefined, frame = 0 }, events) {
    [this.#episode, this.#events, this.#step] = [episode, events, frame];
    if (this.#hasAgentView && (view === "agent" || camera || !episode.has_game)) this.#openAgentView(camera);
    else this.#openGame();
  }

  get last() {
    const totals = this.#panes.map(({ feed }) => (feed.failure ? this.#episode.length + 1 : feed.total));
    return Math.max(...totals) - 1;
  }

  // What a download must ask for, to get what is on show.
  get download() {
    const { feed } = this.#panes[0];
    const view = this.view === "game" ? feed.latest?.view ?? "auto" : this.view;
    return { view, camera: this.camera, stop: feed.failure ? feed.total : undefined };
  }

  get hasFrames() {
    return this.#panes.some(({ feed }) => feed.total > 0);
  }

  // Whether playing may go on to this step.
  has(step) {
    return this.#panes.every(({ feed }) => step >= feed.total || feed.frame(step) || this.#standInFrame(step));
  }

  show(step) {
    this.#step = step;
    if (this.#isStandingIn) this.#standIn.moveTo(step);
    for (const { pane, feed, name } of this.#panes) {
      feed.moveTo(step);
      const [own, standIn] = [feed.frame(step), this.#standInFrame(step)];
      pane.show(step, own ?? standIn, this.#caption(feed, name, !own && standIn));
    }
    this.#showControls();
  }

  close() {
    this.#standIn?.close();
    this.#standIn = null;
    for (const { feed } of this.#panes.splice(0)) feed.close();
    $("screen").replaceChildren();
  }

  get #hasAgentView() {
    return this.#episode.cameras.length > 0 || this.#episode.replays_cameras;
  }

  // Stored frames stand in for those of the game that the replay has not drawn yet.
  get #isStandingIn() {
    return this.#standIn && this.#panes[0].feed.isReplaying;
  }

  #standInFrame(step) {
    return this.#isStandingIn ? this.#standIn.frame(step) : undefined;
  }

  #feed(source) {
    return new Feed(this.#episode.id, { total: this.#episode.length + 1, step: this.#step, ...source }, () => this.#changed());
  }

  #storedFeed({ name, frames }) {
    return this.#feed({ view: "stored", camera: name, total: frames });
  }

  #openGame() {
    [this.view, this.camera] = ["game", undefined];
    const [camera] = this.#episode.cameras;
    const standIn = camera && this.#storedFeed(camera);
    // Making the env keeps the server busy, so the stored frame goes first.
    this.#setPanes([{ feed: this.#feed({ view: "game", after: standIn?.answered }) }]);
    this.#standIn = standIn;
  }

  #openAgentView(camera) {
    const { cameras } = this.#episode;
    const chosen = [cameras.find(({ name }) => name === camera) ?? cameras.find(({ name }) => `/${name}/`.includes(`/${camera}/`))].filter(Boolean);
    [this.view, this.camera] = ["agent", cameras.length ? chosen[0]?.name : camera];
    if (!cameras.length) return this.#setPanes([{ feed: this.#feed({ view: "agent", camera }) }]);
    const shown = chosen.length ? chosen : cameras.slice(0, SIDE_BY_SIDE);
    this.#setPanes(shown.map((each) => ({ name: each.name, feed: this.#storedFeed(each) })));
  }

  #setPanes(sources) {
    this.close();
    this.#panes = sources.map((source) => ({ ...source, pane: new Pane() }));
    $("screen").replaceChildren(...this.#panes.map(({ pane }) => pane.node));
    $("screen").dataset.panes = this.#panes.length;
  }

  #changed() {
    const { failure } = this.#panes[0].feed;
    if (failure && this.view === "game" && this.#episode.cameras.length) {
      this.#note = `These are the stored frames. ${failure}`;
      this.#openAgentView();
    }
    this.#events.changed();
  }

  get #cameraNames() {
    const stored = this.#episode.cameras.map(({ name }) => name);
    return stored.length ? stored : this.#panes[0].feed.latest?.cameras ?? [];
  }

  #caption(feed, name, isStandIn) {
    if (this.#step >= feed.total) return feed.failure ?? "This column has no frame after the last step.";
    if (feed.frame(this.#step)?.blank) return feed.frame(this.#step).blank;
    if (feed.isReplaying) {
      const { drawn = 0, replayed_to: reached = 0, waiting_for: other } = feed.latest ?? {};
      const doing = ["film", "scene"].includes(feed.latest?.view) ? "Drawing" : "Replaying";
      const progress = other ? `Waiting for ${other}` : `${doing}: at step ${format(reached)}, ${format(drawn)} of ${format(feed.total)} frames drawn`;
      return isStandIn ? `Stored frame. ${progress}` : progress;
    }
    return name && this.#cameraNames.length > 1 ? shortName(name, this.#cameraNames) : null;
  }

  #showControls() {
    $("screen").hidden = $("download").hidden = !this.hasFrames;
    say($("screen-message"), this.hasFrames ? null : this.#panes[0].feed.failure);
    say($("view-note"), this.#note ?? (this.hasFrames ? this.#panes[0].feed.failure : null));
    say($("view-source"), this.hasFrames ? this.#panes[0].feed.latest?.caption : null);
    $("views").hidden = !this.#hasAgentView || !this.#episode.has_game;
    for (const button of $("views").children) button.ariaPressed = button.dataset.view === this.view;
    const names = this.#cameraNames;
    $("cameras").hidden = this.view !== "agent" || names.length < 2;
    const all = names.length > SIDE_BY_SIDE ? `first ${SIDE_BY_SIDE}` : "all";
    const choices = [...(this.#episode.cameras.length ? [["", all]] : []), ...names.map((name) => [name, shortName(name, names)])];
    const chosen = this.#panes[0].feed.latest?.camera ?? this.camera ?? "";
    showChips($("cameras"), choices, chosen, (camera) => this.#events.choose({ view: "agent", camera }));
  }
}
