// What a call does in each minion's turn: its steps, its check, its rollback and its order. Nothing here is cut short,
// since this is what an approver approves.

import { argumentsOf, writeKeywords } from "./arguments.js";
import { h } from "./dom.js";
import { hasEntries } from "./format.js";
import { muted } from "./parts.js";

/** @typedef {import("./api.js").SideCall} SideCall */
/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} name
 * @param {Child[]} children
 */
const line = (name, ...children) => h("li", {}, h("strong", {}, name), h("div", {}, ...children));

/**
 * @param {string} name
 * @param {SideCall} call
 * @param {string} [remark]
 */
function callLine(name, { fun, arg = [], kwarg = {}, ...others }, remark) {
  const isElsewhere = others.tgt !== undefined || (others.client ?? "local") !== "local";
  return line(
    name,
    h("code", {}, `${fun} ${argumentsOf({ arg, kwarg })}`.trim()),
    hasEntries(others) &&
      h("div", {}, muted(isElsewhere ? "Runs with " : "With "), h("code", {}, writeKeywords(others))),
    remark && h("div", {}, muted(remark)),
  );
}

/**
 * Null for a call that has none of these.
 * @param {import("./api.js").JobSummary} job
 */
export function turnList(job) {
  const { before = [], after = [], check, rollback, order = [], one_per } = job;
  if (!(before.length || after.length || check || rollback || order.length || one_per)) return null;
  const targets = order.flatMap((tgt) => [h("code", {}, tgt), muted(", then ")]);
  return h(
    "ol",
    { class: "turn card" },
    before.map((step, at) => callLine(`before[${at}]`, step)),
    line("The job", h("code", {}, `${job.fun} ${argumentsOf(job)}`.trim())),
    check && callLine("Check", check),
    after.map((step, at) => callLine(`after[${at}]`, step)),
    rollback && callLine("Rollback", rollback, "In the place of the job, once too many have failed or someone asks."),
    order.length > 0 && line("Order", targets, muted("the others")),
    one_per && line("One per", h("code", {}, one_per), muted(": no two with the same value are at work together")),
  );
}
