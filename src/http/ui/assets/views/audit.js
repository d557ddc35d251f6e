import { download } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { pagedList } from "../lib/paged.js";
import {
  attempt,
  badge,
  button,
  empty,
  field,
  filters,
  heading,
  input,
  jobLink,
  muted,
  slot,
  table,
} from "../lib/parts.js";
import { search } from "../lib/router.js";

/**
 * @typedef {object} AuditRecord
 * @property {string} at
 * @property {string} what
 * @property {string | null} user
 * @property {string | null} eauth
 * @property {string | null} from
 * @property {string | null} subject
 * @property {string} [jid]
 * @property {string[]} [approved_by]
 * @property {Record<string, unknown>} detail
 */

const KINDS = [
  "login",
  "logout",
  "call",
  "refusal",
  "approved",
  "rejected",
  "cancel",
  "add user",
  "add key",
  "remove key",
  "replace rules",
  "save action",
];
const LEFT_OUT = ["client", "tgt_type"];

/** @param {AuditRecord} record */
function recordRow({ at, what, user, eauth, from, subject, jid, approved_by, detail }) {
  const shown = Object.entries(detail).filter(([name]) => !LEFT_OUT.includes(name));
  const lines = shown.map(([name, value]) =>
    h("div", {}, muted(name, " "), clip(typeof value === "string" ? value : writeJson(value), 300)),
  );
  return [
    h("span", { class: "whole", title: at }, new Date(at).toLocaleString()),
    h("span", {}, user, " ", muted(eauth)),
    what === "refusal" ? badge("refusal", "bad") : what,
    jid ? jobLink(jid, subject ?? jid) : h("code", {}, clip(subject ?? "", 80)),
    h("div", {}, lines, approved_by && h("strong", {}, `approved by ${approved_by.join(", ")}`)),
    from,
  ];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function auditView(visit) {
  const { query } = visit;
  const list = await pagedList("/v1/audit", visit, (/** @type {AuditRecord[]} */ records) =>
    records.length
      ? table(["Time", "User", "What", "Subject", "Detail", "From"], records.map(recordRow))
      : empty("No record matches", "Each filter takes a whole name. Try a wider one."),
  );
  const [message, filter] = [slot(), search({ ...Object.fromEntries(query), cursor: null })];
  const text = (/** @type {string} */ name, placeholder = "Any", more = {}) =>
    input(name, { value: query.get(name), placeholder, ...more });
  const actions = button(
    "Export CSV",
    attempt(message, () => download(`/v1/audit${filter}`, "audit.csv")),
  );
  return [
    heading("Audit", { subtitle: "Who did what, newest first.", actions }),
    filters(
      field("User", text("user")),
      field("What", text("what", "Any", { list: "kinds" })),
      h(
        "datalist",
        { id: "kinds" },
        KINDS.map((value) => h("option", { value })),
      ),
      field("Minion", text("minion")),
      field("Since (UTC)", text("since", "2026-12-22")),
      field("Before (UTC)", text("until", "2026-12-23")),
    ),
    message,
    list,
  ];
}
