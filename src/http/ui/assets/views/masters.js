import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { liveView } from "../lib/paged.js";
import { badge, heading, linkButton, muted, row, table } from "../lib/parts.js";
import { search } from "../lib/router.js";

/**
 * @typedef {object} Master
 * @property {string} name
 * @property {string} status
 * @property {string} [reason]
 * @property {string | null} salt_version
 * @property {number} replicas
 * @property {number | null} minions
 */

/** @param {Master} master */
function masterRow({ name, status, reason, salt_version, replicas, minions }) {
  const link = (/** @type {string} */ view, /** @type {string} */ text) =>
    h("a", { href: `/ui/${view}${search({ master: name })}` }, text);
  return [
    h("strong", { class: "mono" }, name),
    row(badge(status), reason && muted(reason)),
    salt_version,
    number(replicas),
    minions === null ? muted("not known") : link("minions", number(minions)),
    row(link("jobs", "Jobs"), link("events", "Events"), link("run", "Run")),
  ];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function mastersView({ signal }) {
  const columns = ["Master", "Status", "Salt", "Replicas", "Minions", "Go to"];
  const list = await liveView("/v1/masters", signal, (/** @type {{ items: Master[] }} */ { items }) =>
    table(columns, items.map(masterRow)),
  );
  const actions = linkButton("Run on all", `/ui/run${search({ master: "*" })}`, "primary");
  return [heading("Masters", { subtitle: "Each has one or more replicas of saltgate beside it.", actions }), list];
}
