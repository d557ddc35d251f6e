// A job's results, with equal ones grouped. Only the visible groups are built, so large fleets stay fast.

import { arrange, throttled, fill, h } from "./dom.js";
import { byName, clip, counted, number, outline } from "./format.js";
import { icon } from "./icons.js";
import { writeJson } from "./json.js";
import { output } from "./output.js";
import {
  RESULT_STATUSES,
  badge,
  button,
  disclosure,
  empty,
  input,
  jobLink,
  labelOf,
  minionLink,
  muted,
  progress,
  row,
  slot,
  toneOf,
} from "./parts.js";
import { escapeGlob } from "./result-pages.js";
import { noteInUrl } from "./router.js";
import { comparableParts, countOutcomes, partList } from "./states.js";
import { comparableTurn, lastAnswer, turnMarks, turnSteps } from "./turns.js";

/** @typedef {import("./api.js").Result} Result */

const GROUPS_PER_PAGE = 50;
const INITIALLY_OPEN_GROUPS = 10;
const NAMES_IN_SUMMARY = 3;
const INITIAL_NAMES = 12;
const NAMES_PER_PAGE = 500;

/** @type {Record<string, string>} */
const NO_RETURN_TEXT = {
  pending: "No return yet.",
  no_response: "No return came. The minion may be down, or cut off from the master.",
  cancelled: "The job was cancelled before a return came.",
};

/** @param {Result} result */
const statesRun = ({ progress }) => (progress ? `${number(progress.done)} of ${counted(progress.total, "state")}` : "");

/** The minions that have the same result. */
class Group {
  /** @type {string[]} Those that pass the filter. */
  minions = [];
  /** @type {Map<string, import("./api.js").TurnStep[]>} By minion, since each has jobs of its own for them. */
  steps = new Map();
  /** @type {{ element: HTMLElement, title: HTMLElement, names: HTMLElement, steps: HTMLElement } | undefined} */
  #shown;
  #drawn = "";
  #maxNames = INITIAL_NAMES;

  /**
   * @param {string} first The minion that had this result first.
   * @param {Result} result
   */
  constructor(first, result) {
    this.first = first;
    this.result = result;
  }

  /** @param {boolean} open */
  #build(open) {
    const { result } = this;
    const title = h("strong", { class: "mono" });
    const names = h("div", { class: "names" });
    const steps = slot();
    const { parts } = result;
    const returned = "return" in result || Boolean(parts);
    const waitsFor = result.status === "pending" && result.reason;
    const excerpt = parts
      ? countOutcomes(parts.flatMap((part) => part.states ?? []))
      : clip(returned && !waitsFor ? outline(result.return) : (result.reason ?? statesRun(result)), 160);
    const summary = [
      badge(result.status),
      title,
      ...turnMarks(result),
      h("span", { class: parts ? "grow muted" : "excerpt muted mono" }, excerpt),
      Boolean(result.retcode) && muted(`retcode ${result.retcode}`),
    ];
    const reason = result.reason ?? (!returned && (statesRun(result) || NO_RETURN_TEXT[result.status]));
    const content = () => [
      names,
      reason &&
        h(
          "p",
          { class: "reason muted" },
          reason,
          result.decided_by && [" ", jobLink(result.decided_by, `See ${this.first}'s`)],
        ),
      lastAnswer(result),
      steps,
      ...(parts ? partList(parts, this.first) : [returned && output(result.return)]),
    ];
    return { element: disclosure("group card", summary, content, open), title, names, steps };
  }

  /**
   * @param {boolean} open Whether it starts open.
   * @param {boolean} areMinions
   */
  draw(open, areMinions) {
    const { element, title, names, steps } = (this.#shown ??= this.#build(open));
    const { minions } = this;
    const listed = minions.slice(0, this.#maxNames);
    const turns = listed.map((minion) => ({ minion, steps: this.steps.get(minion) ?? [] }));
    const drawn = JSON.stringify([minions.length, turns]);
    if (drawn === this.#drawn) return element;
    this.#drawn = drawn;
    const showMore = () => {
      this.#maxNames += NAMES_PER_PAGE;
      this.draw(open, areMinions);
    };
    const hidden = minions.length - listed.length;
    const more = hidden > 0 && button(`and ${number(hidden)} more`, showMore, "link");
    if (more) more.dataset.key = "more";
    const isFew = minions.length <= NAMES_IN_SUMMARY;
    const few = minions.slice(0, NAMES_IN_SUMMARY).map((id) => h("span", {}, id));
    fill(title, isFew ? few : counted(minions.length, "minion"));
    // A link inside of a summary could not be reached by a screen reader.
    fill(names, areMinions && listed.map((id) => minionLink(id)), more);
    fill(steps, turnSteps(turns));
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
  #maxGroups = GROUPS_PER_PAGE;
  #areMinions;
  #onFilter;
  /** @type {import("./api.js").Counts | null} The job's own, while not all of its results are here. */
  counts = null;
  /** @type {((event: Event) => unknown) | null} Reads more results that pass the filter. */
  readMore = null;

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
  drawSoon = throttled(() => this.draw());

  /**
   * @param {boolean} areMinions False where the result is the master's.
   * @param {() => unknown} onFilter
   * @param {URLSearchParams} query
   */
  constructor(areMinions, onFilter, query) {
    this.#status = RESULT_STATUSES.find((status) => status === query.get("status")) ?? "";
    this.#search.value = query.get("minion") ?? "";
    this.#search.addEventListener("input", () => noteInUrl({ minion: this.#search.value }));
    this.#areMinions = areMinions;
    this.#onFilter = throttled(onFilter);
    this.#search.addEventListener("input", this.drawSoon);
    this.#search.addEventListener("input", this.#onFilter);
  }

  get size() {
    return this.#byMinion.size;
  }

  /** @param {string} minion */
  has(minion) {
    return this.#byMinion.has(minion);
  }

  /** @param {string} minion */
  isPending(minion) {
    return (this.#byMinion.get(minion)?.result.status ?? "pending") === "pending";
  }

  /** Whether a later job or an admin may still change a mark, after this job has ended. */
  get hasOpenMarks() {
    return [...this.#byMinion.values()].some(({ result }) => result.drained || result.rolled_back === false);
  }

  /** As the route of a job's results takes it. */
  get filter() {
    const text = escapeGlob(this.#search.value.trim());
    return { status: this.#status, minion: text && `*${text}*` };
  }

  /** Forgets the results that are pending, since some of them no longer are. */
  dropPending() {
    for (const [minion, group] of this.#byMinion) if (group.result.status === "pending") this.#byMinion.delete(minion);
    this.#sorted = [];
  }

  /**
   * @param {string} minion
   * @param {Result} result
   */
  set(minion, result) {
    const { status, retcode, reason, progress, parts } = result;
    const returned = [result.return, parts && comparableParts(parts)];
    const content = writeJson([status, retcode, reason, progress, returned, comparableTurn(result)]);
    const group = this.#byContent.get(content) ?? new Group(minion, result);
    this.#byContent.set(content, group);
    this.#byMinion.get(minion)?.steps.delete(minion);
    if (result.steps) group.steps.set(minion, result.steps);
    this.#byMinion.set(minion, group);
  }

  /**
   * Like `set`, but never replaces a return: a stream may repeat events, or be ahead of the job's document.
   * @param {string} minion
   * @param {Result} result
   */
  setIfPending(minion, result) {
    if (this.isPending(minion)) this.set(minion, result);
  }

  draw() {
    if (this.#sorted.length !== this.#byMinion.size) this.#sorted = [...this.#byMinion.keys()].sort(byName);
    const counts = { total: this.#sorted.length, pending: 0, succeeded: 0, failed: 0, no_response: 0, cancelled: 0 };
    const searchText = this.#search.value.trim().toLowerCase();
    /** @type {Set<Group>} */
    const found = new Set();
    for (const minion of this.#sorted) {
      const group = /** @type {Group} */ (this.#byMinion.get(minion));
      const { status } = group.result;
      counts[status] += 1;
      if ((this.#status && status !== this.#status) || !minion.toLowerCase().includes(searchText)) continue;
      if (!found.has(group)) group.minions = [];
      found.add(group);
      group.minions.push(minion);
    }
    this.#drawCounts(this.counts ?? counts);
    this.#drawGroups([...found], (this.counts ?? counts).total);
  }

  /** @param {import("./api.js").Counts} counts */
  #drawCounts(counts) {
    const returned = `${number(counts.succeeded + counts.failed)} of ${number(counts.total)} returned`;
    fill(this.#bar, progress(counts), h("strong", {}, returned));
    const tab = (/** @type {string} */ status, /** @type {number} */ count) => {
      const onclick = () => {
        this.#status = status;
        noteInUrl({ status });
        this.#onFilter();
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
      .slice(0, this.#maxGroups);
    const elements = shown.map((group, index) => group.draw(index < INITIALLY_OPEN_GROUPS, this.#areMinions));
    arrange(this.#list, elements);
    const showMore = () => {
      this.#maxGroups += GROUPS_PER_PAGE;
      this.draw();
    };
    const advice = total ? "No minion of this job passes the filter." : "No minion has been sent this job.";
    fill(
      this.#foot,
      groups.length === 0 && empty("No results", advice),
      this.readMore &&
        row(button("Read more results", this.readMore), muted(`${number(this.size)} of ${number(total)} are read`)),
      groups.length > shown.length &&
        row(
          button("Show more", showMore),
          muted(`${number(shown.length)} of ${number(groups.length)} different results`),
        ),
    );
  }
}
