// A job's results, with equal ones grouped. Only what is on show is in the page, so a fleet's size hardly matters.

import { arrange, coalesced, fill, h } from "./dom.js";
import { byName, clip, counted, number, outline } from "./format.js";
import { icon } from "./icons.js";
import { output } from "./output.js";
import {
  RESULT_STATUSES,
  badge,
  button,
  disclosure,
  empty,
  input,
  labelOf,
  minionLink,
  muted,
  progress,
  row,
  toneOf,
} from "./parts.js";
import { stateList, statesOf, tally, essence } from "./states.js";

/** @typedef {import("./api.js").Result} Result */

const GROUPS_AT_A_TIME = 50;
const GROUPS_OPEN_AT_FIRST = 10;
const NAMES_IN_SUMMARY = 3;
const NAMES_AT_FIRST = 12;
const NAMES_AT_A_TIME = 500;

/** @type {Record<string, string>} */
const SILENCE = {
  pending: "No return yet.",
  no_response: "No return came. The minion may be down, or cut off from the master.",
  cancelled: "The job was cancelled before a return came.",
};

/** The minions that have one result. */
class Group {
  /** @type {string[]} Those that pass the filter. */
  minions = [];
  /** @type {{ element: HTMLElement, title: HTMLElement, names: HTMLElement } | undefined} */
  #shown;
  #drawn = "";
  #mostNames = NAMES_AT_FIRST;

  /**
   * @param {string} first The minion that had this result first.
   * @param {Result} result
   * @param {import("./states.js").State[] | null} states
   */
  constructor(first, result, states) {
    this.first = first;
    this.result = result;
    this.states = states;
  }

  /** @param {boolean} open */
  #build(open) {
    const { result, states } = this;
    const title = h("strong", { class: "mono" });
    const names = h("div", { class: "names" });
    const returned = "return" in result;
    const gist = states ? tally(states) : returned && clip(outline(result.return), 160);
    const summary = [
      badge(result.status),
      title,
      h("span", { class: states ? "grow muted" : "gist muted mono" }, gist),
      Boolean(result.retcode) && muted(`retcode ${result.retcode}`),
    ];
    const body = () => (returned ? output(result.return) : muted(SILENCE[result.status]));
    const content = () => [names, states ? stateList(states, this.first) : body()];
    return { element: disclosure("group card", summary, content, open), title, names };
  }

  /**
   * @param {boolean} open Whether it starts open.
   * @param {boolean} areMinions
   */
  draw(open, areMinions) {
    const { element, title, names } = (this.#shown ??= this.#build(open));
    const { minions } = this;
    const listed = minions.slice(0, this.#mostNames);
    const drawn = JSON.stringify([minions.length, listed]);
    if (drawn === this.#drawn) return element;
    this.#drawn = drawn;
    const showMore = () => {
      this.#mostNames += NAMES_AT_A_TIME;
      this.draw(open, areMinions);
    };
    const hidden = minions.length - listed.length;
    const more = hidden > 0 && button(`and ${number(hidden)} more`, showMore, "link");
    if (more) more.dataset.key = "more";
    const isFew = minions.length <= NAMES_IN_SUMMARY;
    const few = minions.slice(0, NAMES_IN_SUMMARY).map((id) => (areMinions ? minionLink(id) : h("span", {}, id)));
    fill(title, isFew ? few : counted(minions.length, "minion"));
    fill(names, !isFew && listed.map(minionLink), more);
    return element;
  }
}

export class Results {
  /** @type {Map<string, Group>} */
  #byMinion = new Map();
  /** @type {Map<string, Group>} */
  #byContent = new Map();
  /** @type {string[]} */
  #sorted = [];
  #status = "";
  #mostGroups = GROUPS_AT_A_TIME;
  #areMinions;

  #bar = h("div", { class: "meter" });
  #tabs = h("div", { class: "row", role: "group", "aria-label": "Show by status" });
  #search = input("minion", { type: "search", placeholder: "Find a minion", "aria-label": "Find a minion" });
  #list = h("div", { class: "groups" });
  #foot = h("div", { class: "slot" });
  element = h(
    "section",
    { "aria-label": "Results" },
    this.#bar,
    h("div", { class: "toolbar" }, this.#tabs, this.#search),
    this.#list,
    this.#foot,
  );
  drawSoon = coalesced(() => this.draw());

  /** @param {boolean} areMinions False where the result is the master's. */
  constructor(areMinions) {
    this.#areMinions = areMinions;
    this.#search.addEventListener("input", this.drawSoon);
  }

  /**
   * @param {string} minion
   * @param {Result} result
   */
  set(minion, result) {
    const states = statesOf(result.return);
    const content = JSON.stringify([result.status, result.retcode, states ? essence(states) : result.return]);
    const group = this.#byContent.get(content) ?? new Group(minion, result, states);
    this.#byContent.set(content, group);
    this.#byMinion.set(minion, group);
  }

  /**
   * Like `set`, but a return that is known stands: streams repeat events, and outrun the job's document.
   * @param {string} minion
   * @param {Result} result
   */
  offer(minion, result) {
    if ((this.#byMinion.get(minion)?.result.status ?? "pending") === "pending") this.set(minion, result);
  }

  draw() {
    if (this.#sorted.length !== this.#byMinion.size) this.#sorted = [...this.#byMinion.keys()].sort(byName);
    const counts = { total: this.#sorted.length, pending: 0, succeeded: 0, failed: 0, no_response: 0, cancelled: 0 };
    const sought = this.#search.value.trim().toLowerCase();
    /** @type {Set<Group>} */
    const found = new Set();
    for (const minion of this.#sorted) {
      const group = /** @type {Group} */ (this.#byMinion.get(minion));
      const { status } = group.result;
      counts[status] += 1;
      if ((this.#status && status !== this.#status) || !minion.toLowerCase().includes(sought)) continue;
      if (!found.has(group)) group.minions = [];
      found.add(group);
      group.minions.push(minion);
    }
    this.#drawCounts(counts);
    this.#drawGroups([...found], counts.total);
  }

  /** @param {import("./api.js").Counts} counts */
  #drawCounts(counts) {
    const returned = `${number(counts.succeeded + counts.failed)} of ${number(counts.total)} returned`;
    fill(this.#bar, progress(counts), h("strong", {}, returned));
    const tab = (/** @type {string} */ status, /** @type {number} */ count) => {
      const onclick = () => {
        this.#status = status;
        this.draw();
      };
      const state = { "data-key": status || "all", "aria-pressed": String(status === this.#status) };
      const label = status ? [icon(toneOf(status)), labelOf(status)] : "All";
      return h("button", { class: `chip ${toneOf(status)}`, onclick, ...state }, label, " ", h("b", {}, number(count)));
    };
    const offered = RESULT_STATUSES.filter((status) => counts[status] || status === this.#status);
    fill(
      this.#tabs,
      counts.total > 1 && [tab("", counts.total), ...offered.map((status) => tab(status, counts[status]))],
    );
    this.#search.hidden = counts.total < 2;
  }

  /**
   * @param {Group[]} groups
   * @param {number} total
   */
  #drawGroups(groups, total) {
    const rank = (/** @type {Group} */ group) => RESULT_STATUSES.indexOf(group.result.status);
    const shown = groups
      .sort((a, b) => rank(a) - rank(b) || b.minions.length - a.minions.length)
      .slice(0, this.#mostGroups);
    const elements = shown.map((group, index) => group.draw(index < GROUPS_OPEN_AT_FIRST, this.#areMinions));
    arrange(this.#list, elements);
    const showMore = () => {
      this.#mostGroups += GROUPS_AT_A_TIME;
      this.draw();
    };
    const advice = total ? "No minion of this job passes the filter." : "No minion has been sent this job.";
    fill(
      this.#foot,
      groups.length === 0 && empty("No results", advice),
      groups.length > shown.length &&
        row(
          button("Show more", showMore),
          muted(`${number(shown.length)} of ${number(groups.length)} different results`),
        ),
    );
  }
}
