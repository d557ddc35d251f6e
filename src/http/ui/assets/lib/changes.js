// Shows what has changed on minions.

import { h } from "./dom.js";
import { clip, hasEntries } from "./format.js";
import { exactly, grainText } from "./fleet.js";
import { writeJson } from "./json.js";
import { changesOutput, output } from "./output.js";
import { badge, jobLink, minionLink, muted, notice, table } from "./parts.js";
import { search } from "./router.js";

/** @typedef {{ at: string, minion: string, master: string, name: string }} Place */
/** @typedef {Place & { kind: "state", id: string, fun: string, sls: string, outcome: "changed" | "failed", changes: unknown, comment: string, jid: string, user: string | null, cut?: boolean }} StateChange */
/** @typedef {Place & { kind: "grain", old: unknown, new: unknown }} GrainChange */
/** @typedef {StateChange | GrainChange} Change */
/** @typedef {import("./api.js").Page<Change> & { incomplete?: boolean }} ChangePage */

const COLUMNS = ["Time", "Minion", "What", "Outcome", "User", "Job"];

/** @param {Record<string, string>} filter */
export const changesOf = (filter) => `/ui/changes${search(filter)}`;

/** @param {ChangePage} page */
export const incompleteNotice = ({ incomplete }) =>
  incomplete && notice("warn", "The jobs from before the upgrade are still being read, so changes may be missing.");

/** @param {unknown} value */
const grainBrief = (value) => (value === null ? muted("not set") : h("code", {}, clip(grainText(value) || '""', 30)));

/** @param {Change} change */
function cells(change) {
  const { name } = change;
  const elsewhere = { class: "mono", href: changesOf({ name: exactly(name) }), title: "Where else has this changed?" };
  const what = h(
    "span",
    { class: "wraps mono" },
    h("code", { class: "muted" }, change.kind === "state" ? clip(change.fun, 40) : "grain"),
    " ",
    h("a", elsewhere, clip(name, 80)),
  );
  const rest =
    change.kind === "state"
      ? [
          badge(change.outcome, change.outcome === "failed" ? "bad" : "changed"),
          change.user ?? muted("the minion itself"),
          jobLink(change.jid),
        ]
      : [h("span", {}, grainBrief(change.old), " → ", grainBrief(change.new)), null, null];
  return [minionLink(change.minion, change.master), what, ...rest];
}

/**
 * @param {string} label
 * @param {unknown} value
 */
const grainValue = (label, value) => [h("strong", {}, label), value === null ? muted("not set") : output(value)];

/** @param {Change} change */
function details(change) {
  if (change.kind === "grain") return [...grainValue("Old", change.old), ...grainValue("New", change.new)];
  const { name, id, sls, master, comment, changes, cut, jid } = change;
  const source = [name, id !== name && `id: ${id}`, sls && `sls: ${sls}`, `master: ${master}`].filter(Boolean);
  return [
    h("code", { class: "muted" }, source.join(" · ")),
    cut && notice("warn", "This was too long, and is shortened here. ", jobLink(jid, "Its job"), " has all of it."),
    comment && h("p", { class: "comment" }, comment),
    hasEntries(changes) && changesOutput(changes),
  ];
}

/** Gives a function that draws a table of changes. The rows that are open stay so when it draws the next. */
export function changeTables() {
  /** @type {Map<string, HTMLElement>} The row with the details, for each change that is open. */
  const open = new Map();

  /** @param {Change} change */
  function opener(change) {
    const key = writeJson({ ...change, changes: null, comment: null });
    const detailsRow = () =>
      h(
        "tr",
        { class: "opened" },
        h("td", { colspan: COLUMNS.length }, h("div", { class: "content" }, details(change))),
      );
    const draw = () => {
      const shown = open.get(key);
      control.ariaExpanded = String(Boolean(shown));
      if (shown) control.closest("tr")?.after(shown);
    };
    const onclick = () => {
      open.get(key)?.remove();
      if (!open.delete(key)) open.set(key, detailsRow());
      draw();
    };
    const attributes = { type: "button", class: "opener whole", title: change.at, "data-key": key, onclick };
    const control = h("button", attributes, new Date(change.at).toLocaleString());
    return { change, control, draw };
  }

  return (/** @type {Change[]} */ changes) => {
    const openers = changes.map(opener);
    const rows = openers.map(({ change, control }) => [control, ...cells(change)]);
    const element = table(COLUMNS, rows);
    for (const { draw } of openers) draw();
    return element;
  };
}
