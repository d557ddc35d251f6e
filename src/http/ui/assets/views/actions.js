import { JobStarter, get, request } from "../lib/api.js";
import { refusePlaceholders } from "../lib/arguments.js";
import { h } from "../lib/dom.js";
import { keepDraft } from "../lib/drafts.js";
import { clip, hasEntries, optionsOf } from "../lib/format.js";
import { NAME, textArea } from "../lib/forms.js";
import { writeJson } from "../lib/json.js";
import { output } from "../lib/output.js";
import { pagedList } from "../lib/paged.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  disclosure,
  empty,
  facts,
  field,
  heading,
  input,
  jobLink,
  linkButton,
  muted,
  notice,
  row,
  section,
  select,
  slot,
  table,
  time,
} from "../lib/parts.js";
import { isAdmin } from "../lib/rights.js";
import { navigate, path, search } from "../lib/router.js";
import { openJob } from "./job.js";

/** @typedef {{ type?: string, default?: unknown, allowed_values?: unknown[], pattern?: string, min?: number, max?: number, hidden?: boolean, description?: string }} Parameter */
/** @typedef {{ due_at: string, until?: string, outcome: string, jid?: string, reason?: string }} Run */

/**
 * @typedef {object} Action
 * @property {string} name
 * @property {string} [description]
 * @property {Record<string, Parameter>} parameters
 * @property {object} call
 * @property {{ cron: string, timezone?: string, paused?: boolean }} [schedule]
 * @property {string[]} [next_runs]
 * @property {Run} [last_run]
 * @property {string} user
 * @property {boolean} may_run
 */

const EXAMPLE = `description: Restart nginx on one web server
parameters:
  host: {pattern: "web[0-9]+"}
call: {tgt: {get_param: host}, fun: service.restart, arg: [nginx]}
`;

/** @param {Action} action */
const nextRun = ({ schedule, next_runs }) => schedule && (next_runs?.[0] ? time(next_runs[0]) : badge("paused"));

/** @param {import("../lib/router.js").Visit} visit */
export async function actionsView(visit) {
  const add = () => isAdmin() && linkButton("New action", "/ui/new-action", "primary");
  const actionRow = (/** @type {Action} */ action) => [
    h("a", { class: "mono", href: path`/ui/actions/${action.name}` }, action.name),
    clip(action.description ?? "", 160),
    nextRun(action),
    action.last_run && badge(action.last_run.outcome),
  ];
  const advice = isAdmin()
    ? "An action is a saved call that others may run, or that runs on a schedule."
    : "None that you may run is saved yet. Ask an admin.";
  const list = await pagedList("/v1/actions", visit, (/** @type {Action[]} */ actions) =>
    actions.length
      ? table(["Action", "Description", "Next run", "Last scheduled run"], actions.map(actionRow))
      : empty("No actions", advice, add()),
  );
  return [heading("Actions", { actions: add() }), list];
}

/** @param {unknown} value */
const textOf = (value) => (typeof value === "string" ? value : writeJson(value));

/**
 * The gateway reads each text by the parameter's type, and gives an empty one its default.
 * @param {[string, Parameter]} entry
 * @param {number} index
 */
function parameterField(
  [name, { type = "string", allowed_values, pattern, min, max, hidden, description, ...rest }],
  index,
) {
  const [id, fallback] = [`parameter${index}`, rest.default == null ? null : textOf(rest.default)];
  const choices = hidden
    ? undefined
    : (allowed_values ?? (type === "boolean" ? [true, false] : undefined))?.map(textOf);
  const control = choices
    ? select(
        id,
        { ...(fallback === null && { "": "Choose" }), ...Object.fromEntries(choices.map((text) => [text, text])) },
        fallback ?? "",
      )
    : input(id, {
        class: "mono",
        type: hidden ? "password" : "text",
        placeholder: hidden && fallback !== null ? "Its default" : fallback,
      });
  control.required = fallback === null;
  const hints = [
    description,
    !choices && type !== "string" && `A value of the type ${type}`,
    pattern && `Must match ${pattern}`,
    min != null && `At least ${min}`,
    max != null && `At most ${max}`,
  ];
  return { name, control, hidden, element: field(name, control, hints.filter(Boolean).join(". ")) };
}

/**
 * @param {Action} action
 * @param {AbortSignal} signal
 */
function runForm({ name, parameters }, signal) {
  const [fields, message, starter] = [Object.entries(parameters).map(parameterField), slot(), new JobStarter()];
  keepDraft(
    fields.filter(({ hidden }) => !hidden).map(({ control }) => control),
    signal,
    [starter],
  );
  const run = async () => {
    const given = fields.filter(({ control }) => control.value).map(({ name, control }) => [name, control.value]);
    const job = await starter.start(path`/v1/actions/${name}/run`, { parameters: Object.fromEntries(given), wait: 0 });
    if (!signal.aborted) openJob(job);
  };
  const controls =
    fields.length > 0 &&
    h(
      "div",
      { class: "columns" },
      fields.map(({ element }) => element),
    );
  return h(
    "form",
    { class: "card form", oninput: starter.renew, onsubmit: attempt(message, run) },
    controls,
    message,
    row(h("button", { class: "button primary" }, "Run")),
  );
}

/** @param {Run} run */
const runRow = ({ due_at, until, outcome, jid, reason }) => [
  [due_at, until].flatMap((at) => (at ? new Date(at).toLocaleString() : [])).join(" to "),
  badge(outcome),
  jid && jobLink(jid),
  reason && muted(reason),
];

/** @param {import("../lib/router.js").Visit} visit */
export async function actionView(visit) {
  const [{ id: name, signal }, url, message] = [visit, path`/v1/actions/${visit.id}`, slot()];
  /** @type {Action} */
  const action = await get(url, signal);
  const { description, schedule, call } = action;
  const drawRuns = (/** @type {Run[]} */ runs) =>
    runs.length
      ? table(["Due", "Outcome", "Job", "Reason"], runs.map(runRow))
      : empty("No runs yet", "Each due time shows here, whether it ran or not.");
  const runs = schedule && (await pagedList(`${url}/runs`, visit, drawRuns));
  const remove = attempt(message, async () => {
    if (!(await confirmed(`Remove the action ${name}?`, "Its schedule ends. Its jobs stay.", "Remove the action")))
      return;
    await request("DELETE", url);
    navigate("/ui/actions");
  });
  const actions =
    isAdmin() && row(linkButton("Edit", `/ui/new-action${search({ edit: name })}`), button("Remove", remove, "danger"));
  return [
    heading(name, { subtitle: description, actions }),
    message,
    action.may_run
      ? runForm(action, signal)
      : notice("idle", "To run it you need the right ", h("code", {}, `run.${name}`), "."),
    disclosure("more", `What it runs, as saved by ${action.user}`, () => output(call)),
    schedule &&
      section(
        "Schedule",
        facts({
          Cron: h("code", {}, schedule.cron),
          "Time zone": schedule.timezone ?? "UTC",
          "Next run": nextRun(action),
        }),
        runs,
      ),
  ];
}

/** @param {import("../lib/api.js").JobSummary} job */
function callOf(job) {
  const { client, master, tgt, tgt_type, fun, arg, kwarg } = job;
  const { failhard, not_before, not_after, ...options } = optionsOf(job);
  const budget = failhard ? { max_failures: 0 } : {};
  const call = {
    client,
    master: master ?? undefined,
    ...(tgt && { tgt, tgt_type }),
    fun,
    ...(hasEntries(arg) && { arg }),
    ...(hasEntries(kwarg) && { kwarg }),
  };
  return { call: { ...call, ...budget, ...options }, hadTimes: Boolean(not_before ?? not_after) };
}

/** @param {import("../lib/router.js").Visit} visit */
export async function actionEditor({ query, signal }) {
  const [edited, from, message] = [query.get("edit"), query.get("from"), slot()];
  const copied = from ? callOf(await get(path`/v1/jobs/${from}?results=false`, signal)) : null;
  /** @type {Partial<Action> | null} */
  const source = edited ? await get(path`/v1/actions/${edited}`, signal) : copied;
  const { description, parameters, call, schedule } = source ?? {};
  const name = input("name", { ...NAME, required: true, value: edited, autofocus: !edited });
  const text = textArea("action", source ? writeJson({ description, parameters, call, schedule }, "\n") : EXAMPLE, {
    required: true,
  });
  keepDraft([name, text], signal);
  const save = async () => {
    refusePlaceholders(text.value);
    const url = path`/v1/actions/${name.value}`;
    /** @type {import("../lib/api.js").Page<Action>} */
    const { items } = await get(`/v1/actions${search({ cursor: name.value.slice(0, -1), limit: "1000" })}`);
    if (!edited && items.some((other) => other.name === name.value))
      throw new Error(`There is an action ${name.value} already.`);
    await request("PUT", url, { body: text.value, headers: { "Content-Type": "application/yaml" } });
    if (!signal.aborted) navigate(path`/ui/actions/${name.value}`);
  };
  return [
    heading(edited ? `Edit ${edited}` : "New action", {
      subtitle: "It keeps the rights that you have now, whoever runs it.",
    }),
    from &&
      notice(
        "idle",
        "Copied from job ",
        jobLink(from),
        copied?.hadTimes ? ", without its not_before and not_after." : ".",
      ),
    h(
      "form",
      { class: "card form", onsubmit: attempt(message, save) },
      !edited && field("Name", name),
      field("Description, parameters, call and schedule", text, "YAML or JSON"),
      message,
      row(h("button", { class: "button primary" }, "Save"), linkButton("Go back", "/ui/actions")),
    ),
  ];
}
