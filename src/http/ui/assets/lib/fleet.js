// What the views of the fleet share: its filter, and how a minion's presence and health are shown.

import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { isCollection, writeJson } from "./json.js";
import { badge, labelOf, linkButton, notice, toneOf } from "./parts.js";
import { search } from "./router.js";

/**
 * @typedef {object} Summary
 * @property {number} total
 * @property {number} undecided
 * @property {Record<string, number>} presence
 * @property {Record<string, number>} health
 * @property {{ value: unknown, count: number }[]} groups
 * @property {number} total_groups
 */

export const PRESENCES = ["up", "down", "unknown"];
export const HEALTHS = ["in_sync", "drifted", "failed", "unknown"];
export const TARGET_TYPES = Object.fromEntries(
  "glob list compound pcre grain grain_pcre pillar pillar_pcre pillar_exact nodegroup ipcidr range"
    .split(" ")
    .map((type) => [type, type]),
);

/** The gateway takes a longer filter for a plain name. */
const MAX_GLOB_BYTES = 1024;
const FILTERS = "tgt tgt_type master presence health seen_before search grain value state sls package below".split(" ");

/**
 * The part of a view's query that picks minions.
 * @param {URLSearchParams} query
 */
export const filterOf = (query) =>
  Object.fromEntries(
    [...query].filter(([name]) => FILTERS.includes(name) && (name !== "tgt_type" || query.has("tgt"))),
  );

/** @param {Record<string, string | null | undefined>} filter */
export const listOf = (filter) => `/ui/minions${search(filter)}`;

/**
 * The glob that matches only this name.
 * @param {string} name
 */
export function exactly(name) {
  const glob = name.replace(/[*?[]/g, "[$&]");
  return new Blob([glob]).size > MAX_GLOB_BYTES ? name : glob;
}

/**
 * A grain's value, as the filter `value` takes it.
 * @param {unknown} value
 */
export const grainText = (value) => (typeof value === "string" ? value : writeJson(value));

/**
 * A list of plain values on one line, since a grain such as `cpu_flags` has hundreds. Nothing for any other value.
 * @param {unknown} value
 */
export const listText = (value) =>
  Array.isArray(value) && value.length > 0 && !value.some(isCollection) ? value.map(grainText).join(", ") : undefined;

/**
 * Not knowing is the usual state of a quiet minion, and no warning.
 * @param {string} status
 */
export const minionTone = (status) => (status === "unknown" ? "off" : toneOf(status));

/** @param {string} status A presence or a health. */
export const minionBadge = (status) => badge(status, minionTone(status));

/**
 * @param {number} count
 * @param {Record<string, string>} filter
 */
export function undecidedNotice(count, filter) {
  const more = counted(count, "more minion");
  const doubt = filter.package
    ? `${more} may match, whose ${filter.tgt ? "packages or grains" : "packages"}`
    : `The target may mean ${more}, whose grains`;
  return count > 0 && notice("warn", `${doubt} are not known or not yours to see.`);
}

/** @param {number} count */
export const higherEpochNotice = (count) =>
  count > 0 &&
  notice(
    "warn",
    `This leaves out ${counted(count, "minion")} only because the version there has an epoch (the 1: in 1:3.0), and yours has none. `,
    "Put the epoch before your version to compare with it.",
  );

export const noMinions = /** @type {const} */ (["No minions", "A minion shows here once its key is accepted."]);
export const keysLink = () => linkButton("See the keys", "/ui/keys");

/** @typedef {{ label: string, count: number, href?: string, tone?: string }} Bar */

/**
 * A bar chart. A bar with an `href` is a link.
 * @param {Bar[]} bars
 * @param {number} whole The count of a full bar.
 */
export function barChart(bars, whole) {
  const items = bars.map(({ label, count, href, tone = "busy" }) => {
    const fill = h("span", { class: tone, hidden: !count });
    fill.style.width = `${(100 * count) / (whole || 1)}%`;
    const parts = [
      h("span", { title: label }, label),
      " ",
      h("span", { class: "track" }, fill),
      h("b", {}, number(count)),
    ];
    return h("li", {}, href && count ? h("a", { class: "bar", href }, parts) : h("div", { class: "bar" }, parts));
  });
  return h("ul", { class: "chart card" }, items);
}

/**
 * @param {Summary} summary
 * @param {"presence" | "health"} name
 * @param {Record<string, string>} filter
 */
export function statusChart(summary, name, filter) {
  const bars = (name === "presence" ? PRESENCES : HEALTHS).map((status) => ({
    label: labelOf(status),
    count: summary[name][status] ?? 0,
    href: listOf({ ...filter, [name]: status }),
    tone: minionTone(status),
  }));
  return barChart(bars, summary.total);
}
