import { download } from "../lib/api.js";
import { argumentsOf } from "../lib/arguments.js";
import { fill, h } from "../lib/dom.js";
import { clip, took } from "../lib/format.js";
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
  labelOf,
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
 * @property {{ changed?: Record<string, { old: unknown, new: unknown }> } & Record<string, unknown>} detail
 * @property {unknown[]} [arg] This and the rest are a call's.
 * @property {Record<string, unknown>} [kwarg]
 * @property {boolean} [arguments_cut]
 * @property {string} [asked_at]
 * @property {string | null} [started_at]
 * @property {string | null} [ended_at]
 * @property {string | null} [status]
 * @property {string} [phase]
 * @property {string} [reason]
 * @property {string} [result]
 */

const KINDS = [
  "login",
  "logout",
  "call",
  "refusal",
  "approved",
  "rejected",
  "cancel",
  "purge",
  "add user",
  "add key",
  "remove key",
  "replace rules",
  "save action",
];
const LEFT_OUT = ["client", "tgt_type"];
const MAX_SHOWN = 300;

/** @param {unknown} value */
const textOf = (value) => (typeof value === "string" ? value : writeJson(value));

/**
 * A long text, with its rest a click away.
 * @param {string} text
 * @param {string} [kind]
 */
function brief(text, kind) {
  const code = h("code", { class: kind }, clip(text, MAX_SHOWN));
  const showAll = () => fill(code, text);
  if (text.length > MAX_SHOWN) code.append(" ", button("Show all", showAll, "link"));
  return code;
}

/** @param {AuditRecord} record */
function subjectOf({ what, subject, jid, arg, kwarg, arguments_cut }) {
  if (!jid || what === "purge") return h("code", {}, clip(subject ?? "", 80));
  const link = jobLink(jid, subject ?? jid);
  if (what !== "call") return link;
  if (!arg || !kwarg) return h("div", {}, link, " ", muted("(its arguments are not kept)"));
  const given = argumentsOf({ fun: subject?.includes(",") ? subject.split(",") : undefined, arg, kwarg });
  return h("div", { class: "wraps" }, link, " ", brief(given), arguments_cut && muted(" (shortened)"));
}

/**
 * A call that has not started never gets the badge of one that has. With a minion's result, that comes first.
 * @param {AuditRecord} call
 * @returns {[HTMLElement, string?]} A badge, and what it needs beside it.
 */
function verdict({ status, phase, started_at, result }) {
  if (!status) return [badge("not_known")];
  if (!started_at && status !== "running") return [badge("never_ran"), status];
  if (!started_at) return [badge("not_started", "idle"), phase && labelOf(phase).toLowerCase()];
  const ofJob = phase && phase !== "active" ? phase : status;
  return result && result !== ofJob ? [badge(result), `job ${labelOf(ofJob).toLowerCase()}`] : [badge(ofJob)];
}

/** @param {AuditRecord} call */
function outcomeOf(call) {
  const { asked_at, started_at, ended_at, reason } = call;
  const [mark, remark] = verdict(call);
  const notes = [
    remark,
    reason && clip(reason, MAX_SHOWN),
    asked_at && `asked ${new Date(asked_at).toLocaleString()}`,
    started_at && ended_at && `took ${took({ started_at, ended_at })}`,
  ];
  return h(
    "div",
    {},
    mark,
    notes.map((note) => note && h("div", { class: "muted" }, note)),
  );
}

/** @param {AuditRecord["detail"]} detail */
function detailLines({ changed, ...rest }) {
  const side = (/** @type {unknown} */ value, /** @type {string} */ kind) =>
    value === null ? muted("not set") : brief(writeJson(value), kind);
  const changes = Object.entries(changed ?? {}).map(([name, { old, new: now }]) =>
    h("div", {}, muted(name, " "), side(old, "removed"), " → ", side(now, "added")),
  );
  const others = Object.entries(rest)
    .filter(([name]) => !LEFT_OUT.includes(name) && !Object.hasOwn(changed ?? {}, name))
    .map(([name, value]) => h("div", {}, muted(name, " "), clip(textOf(value), MAX_SHOWN)));
  return [...changes, ...others];
}

/** @param {AuditRecord} record */
function recordRow(record) {
  const { at, what, user, eauth, from, approved_by, detail } = record;
  const approval = approved_by && h("strong", {}, `approved by ${approved_by.join(", ")}`);
  return [
    h("span", { class: "whole", title: at }, new Date(at).toLocaleString()),
    h("span", {}, user, " ", muted(eauth)),
    what === "refusal" ? badge("refusal", "bad") : what,
    subjectOf(record),
    what === "call" && outcomeOf(record),
    h("div", { class: "wraps" }, detailLines(detail), approval),
    from,
  ];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function auditView(visit) {
  const { query } = visit;
  const list = await pagedList("/v1/audit", visit, (/** @type {AuditRecord[]} */ records) =>
    records.length
      ? table(["Time", "User", "What", "Subject", "Outcome", "Detail", "From"], records.map(recordRow))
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
