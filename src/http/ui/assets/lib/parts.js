// The pieces that the views are made of.

import { Problem } from "./api.js";
import { fill, h } from "./dom.js";
import { ago, number, sentence } from "./format.js";
import { icon } from "./icons.js";
import { here, navigate, path, search } from "./router.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "bad" | "warn" | "busy" | "idle" | "off" | "changed"} Tone Both a colour and an icon. */

/** @type {[RegExp, Tone][]} */
const TONES = [
  [/^(succeeded|accepted|up|in_sync|CREATE_COMPLETE|UPDATE_COMPLETE|started|delivered)$/, "good"],
  [/^(failed|rejected|denied|down|refused|missed)$|_FAILED$/, "bad"],
  [/^(no_response|unknown|drifted|skipped|paused|awaiting_approval|rolling_back)$/, "warn"],
  [/^(running|previewing|starting)$|_IN_PROGRESS$/, "busy"],
  [/^(pending|scheduled)$/i, "idle"],
];

/** Worst first. */
export const RESULT_STATUSES = /** @type {const} */ (["failed", "no_response", "cancelled", "succeeded", "pending"]);

/** @param {string} status Of a job, a result, a key, a stack or a resource. */
export const toneOf = (status) => TONES.find(([pattern]) => pattern.test(status))?.[1] ?? "off";

/** @param {string} status */
export const labelOf = (status) => sentence(status.toLowerCase().replaceAll("_", " "));

/**
 * @param {string} status
 * @param {Tone} tone
 */
export const badge = (status, tone = toneOf(status)) =>
  h("span", { class: `badge ${tone}` }, icon(tone), labelOf(status));

/** A rollout's phase says more than `running`. */
export const jobBadge = (/** @type {import("./api.js").JobSummary} */ { status, phase }) =>
  badge(phase && phase !== "active" ? phase : status);

/**
 * A resource that never ran has not failed, whatever its stack has.
 * @param {import("./api.js").Resource} resource
 */
export const resourceStatus = ({ status, begun }) => (status === "CREATE_FAILED" && !begun ? "not_begun" : status);

/** @param {import("./api.js").Counts} counts */
export function progress(counts) {
  const done = counts.total - counts.pending - counts.no_response - counts.cancelled;
  const shares = RESULT_STATUSES.filter((status) => counts[status]).map((status) => {
    const share = h("span", { class: toneOf(status), title: `${labelOf(status)}: ${number(counts[status])}` });
    share.style.flexGrow = String(counts[status]);
    return share;
  });
  const range = { "aria-valuemax": counts.total, "aria-valuenow": done };
  return h("div", { class: "progress", role: "progressbar", "aria-label": "Returned", ...range }, shares);
}

/** @param {string | null} at */
export const time = (at) =>
  at ? h("time", { datetime: at, title: new Date(at).toLocaleString() }, ago(at)) : muted("never");

/** @param {Child[]} children */
export const muted = (...children) => h("span", { class: "muted" }, ...children);

/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, ...children);

/**
 * @param {string} jid
 * @param {string} text
 */
export const jobLink = (jid, text = jid) => h("a", { class: "mono", href: path`/ui/jobs/${jid}` }, text);

/**
 * @param {string} id
 * @param {string} [master] Several masters may have a minion with this id.
 */
export const minionLink = (id, master) =>
  h("a", { class: "mono", href: path`/ui/minions/${id}` + search({ master }) }, id);

/**
 * @param {string} label
 * @param {string} href
 * @param {"" | "primary"} kind
 */
export const linkButton = (label, href, kind = "") => h("a", { class: `button ${kind}`, href }, label);

/**
 * @param {string} label
 * @param {(event: Event) => unknown} onclick
 * @param {"" | "primary" | "danger" | "link"} kind
 */
export const button = (label, onclick, kind = "") =>
  h("button", { type: "button", class: kind === "link" ? kind : `button ${kind}`, onclick }, label);

/**
 * A view's title bar. It also sets the title of the browser's tab.
 * @param {string} title
 * @param {{ status?: Child, subtitle?: Child, actions?: Child }} parts
 */
export function heading(title, { status, subtitle, actions } = {}) {
  document.title = `${title} · saltgate`;
  const text = h(
    "div",
    {},
    row(h("h1", { tabindex: -1 }, title), status),
    subtitle && h("p", { class: "muted" }, subtitle),
  );
  return h("header", { class: "heading" }, text, row(actions));
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const section = (title, ...children) => h("section", { "aria-label": title }, h("h2", {}, title), ...children);

/** @param {Record<string, Child>} given A fact without a value is left out. */
export function facts(given) {
  const known = Object.entries(given).filter(([, value]) => value);
  const items = known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "facts card" }, items);
}

/**
 * @param {string} title
 * @param {Child} advice
 * @param {Child} [action]
 */
export const empty = (title, advice, action) =>
  h("div", { class: "empty card" }, h("strong", {}, title), h("p", { class: "muted" }, advice), action);

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export const notice = (tone, ...children) =>
  h(
    "div",
    { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" },
    icon(tone),
    h("div", {}, ...children),
  );

/** @param {unknown} error */
export function failure(error) {
  const errors = error instanceof Problem ? error.errors : [];
  const items = errors.map(({ path, detail }) => h("li", {}, h("code", {}, path), path && ": ", detail));
  const message = error instanceof Error ? error.message : String(error);
  return notice("bad", items.length ? ["This needs correcting:", h("ul", {}, items)] : message);
}

/** A place for a notice, which takes no room while it is empty. */
export const slot = () => h("div", { class: "slot" });

/**
 * Shows in `place` that a stream has broken off, until it is back.
 * @param {Element} place
 */
export const connectionNotice = (place) => (/** @type {boolean} */ isConnected) =>
  fill(place, !isConnected && notice("warn", "The connection is lost. Trying again…"));

/**
 * A listener that does `work` once at a time, marks its control as busy meanwhile, and shows a failure in `place`.
 * @param {Element} place
 * @param {() => Promise<unknown>} work
 */
export const attempt = (place, work) => async (/** @type {Event} */ event) => {
  event.preventDefault();
  const control = /** @type {Element} */ (event.currentTarget);
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  fill(place);
  try {
    await work();
  } catch (error) {
    fill(place, failure(error));
    place.scrollIntoView({ block: "nearest" });
  } finally {
    control.ariaBusy = null;
  }
};

/**
 * Asks before something that cannot be undone. The safe button has the focus, and Escape cancels.
 * @param {string} question
 * @param {Child} consequence
 * @param {string} verb
 * @param {"danger" | "primary"} kind
 * @param {Promise<unknown>} [ready] Until it settles, there is no saying yes.
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb, kind = "danger", ready) {
  const dialog = h("dialog", { class: "card", "aria-label": question }, h("h2", {}, question), h("p", {}, consequence));
  const answer = (/** @type {string} */ value) => () => dialog.close(value);
  const yes = button(verb, answer("yes"), kind);
  yes.disabled = Boolean(ready);
  ready?.finally(() => (yes.disabled = false));
  dialog.append(row(button("Go back", answer("")), yes));
  addEventListener("popstate", answer(""), { once: true });
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

/**
 * On a narrow screen each row is a card, and each cell shows its column's name.
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const head = columns.map((name) => h("th", { scope: "col" }, name));
  const cells = (/** @type {Child[]} */ cells) => cells.map((cell, at) => h("td", { "data-label": columns[at] }, cell));
  const body = rows.map((given) => h("tr", {}, cells(given)));
  return h(
    "div",
    { class: "table card", tabindex: 0, role: "group", "aria-label": `${columns[0]} table` },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}

/**
 * @param {URLSearchParams} query
 * @param {string | null} next
 */
export function pager(query, next) {
  const at = (/** @type {string | null} */ cursor) => here() + search({ ...Object.fromEntries(query), cursor });
  const links = [query.has("cursor") && linkButton("First page", at(null)), next && linkButton("Next page", at(next))];
  return links.some(Boolean) && h("nav", { class: "row pager", "aria-label": "Pages" }, links);
}

/**
 * A `details` whose content is made when it first opens.
 * @param {string} kind
 * @param {Child} summary
 * @param {() => Child} content
 * @param {boolean} open
 */
export function disclosure(kind, summary, content, open = false) {
  const details = h("details", { class: kind, open }, h("summary", {}, summary));
  const complete = () => details.children.length === 1 && details.append(h("div", { class: "content" }, content()));
  if (open) complete();
  else details.addEventListener("toggle", complete);
  return details;
}

/**
 * @param {string} name
 * @param {import("./dom.js").Attributes} attributes
 */
export const input = (name, attributes = {}) =>
  h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/**
 * @param {string} name
 * @param {Record<string, string>} options Labels by value.
 * @param {string | null} [chosen]
 */
export function select(name, options, chosen) {
  const items = Object.entries(options).map(([value, label]) =>
    h("option", { value, selected: value === chosen }, label),
  );
  return h("select", { name }, items);
}

/**
 * Options for a filter's `select`.
 * @param {string[]} values
 */
export const anyOf = (...values) => ({
  "": "Any",
  ...Object.fromEntries(values.map((value) => [value, labelOf(value)])),
});

/**
 * @param {string} label
 * @param {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  control.id = `field-${control.name}`;
  if (hint) control.setAttribute("aria-describedby", `hint-${control.name}`);
  const help = hint && h("small", { id: `hint-${control.name}`, class: "muted" }, hint);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, help);
}

/**
 * A form whose fields become the view's query string.
 * @param {Child[]} fields
 */
export function filters(...fields) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const given = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    navigate(here() + search(Object.fromEntries(given)));
  };
  const actions = row(h("button", { class: "button" }, "Apply"), location.search && h("a", { href: here() }, "Reset"));
  const form = h("form", { class: "filters", role: "search", onsubmit }, ...fields, actions);
  for (const choice of form.querySelectorAll("select")) choice.addEventListener("change", onsubmit);
  return form;
}
