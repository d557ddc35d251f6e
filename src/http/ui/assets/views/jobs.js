import { argumentsOf } from "../lib/arguments.js";
import { h } from "../lib/dom.js";
import { clip, number, target, took } from "../lib/format.js";
import {
  anyOf,
  empty,
  field,
  filters,
  heading,
  input,
  jobBadge,
  jobLink,
  linkButton,
  muted,
  progress,
  select,
  table,
  time,
} from "../lib/parts.js";
import { PAGE_SIZE, pagedList } from "../lib/paged.js";
import { mayCall } from "../lib/rights.js";

const ORIGINS = { "": "Any", api: "API", master: "Master", minion: 'Minion ("req")' };
const METADATA = { placeholder: "KEY:VALUE", pattern: ".*:.*", title: "KEY:VALUE, such as ticket:CHG-1042" };

/** @param {import("../lib/api.js").JobSummary} job */
const jobRow = (job) => [
  h(
    "div",
    { class: "call" },
    jobLink(job.jid, job.fun.toString()),
    job.purpose && ` (${job.purpose})`,
    " ",
    h("code", { class: "muted" }, clip(argumentsOf(job), 60)),
  ),
  jobBadge(job),
  job.tgt ? h("code", {}, clip(target(job), 32)) : muted(job.client),
  clip([job.master].flat().join(", "), 24),
  h("div", { class: "meter" }, progress(job.counts), `${number(job.counts.succeeded)}/${number(job.counts.total)}`),
  h("span", {}, job.user, " ", job.origin !== "api" && h("span", { class: "muted whole" }, `from ${job.origin}`)),
  time(job.started_at),
  job.ended_at && h("span", { class: "whole" }, took(job)),
];

/** @param {import("../lib/router.js").Visit} visit */
export async function jobsView(visit) {
  const { query } = visit;
  const run = () =>
    mayCall() ? linkButton("Run a job", "/ui/run", "primary") : linkButton("Run an action", "/ui/actions", "primary");
  const list = await pagedList(
    "/v1/jobs",
    visit,
    (/** @type {import("../lib/api.js").JobSummary[]} */ jobs, { next }) => {
      const columns = ["Function", "Status", "Target", "Master", "Succeeded", "User", "Started", "Took"];
      const further = "The next page searches further back.";
      const isShort = next && jobs.length < Number(query.get("limit") ?? PAGE_SIZE);
      if (jobs.length) return [table(columns, jobs.map(jobRow)), isShort && muted(`There may be more. ${further}`)];
      if (next) return empty(query.has("cursor") ? "None among these jobs" : "None among the newest jobs", further);
      if (query.has("cursor")) return empty("No older job matches", "The search has reached the oldest job.");
      if (query.size)
        return empty(
          "No job matches",
          "A function and a minion take a glob, such as state.* or web*. A user and a master take their whole name.",
        );
      return empty("No jobs yet", "Jobs show here whether the API, the master or a minion began them.", run());
    },
  );
  const text = (/** @type {string} */ name, more = {}) =>
    input(name, { value: query.get(name), placeholder: "Any", ...more });
  const choice = (/** @type {string} */ name, /** @type {Record<string, string>} */ options) =>
    select(name, options, query.get(name));
  /** @type {Record<string, string>} The gateway's default comes first. */
  const stepChoices = query.has("parent") ? { "": "Shown", false: "Left out" } : { "": "Left out", true: "Shown" };
  return [
    heading("Jobs", { actions: run() }),
    filters(
      field("Function", text("fun")),
      field("In the arguments", text("search", { placeholder: "Any text" })),
      field("Metadata", text("metadata", METADATA)),
      field("Minion", text("minion")),
      field("Its result", choice("result", anyOf("failed", "no_response", "succeeded", "cancelled", "pending"))),
      field("User", text("user")),
      field("Master", text("master")),
      field("Status", choice("status", anyOf("running", "succeeded", "failed", "cancelled"))),
      field("Client", choice("client", anyOf("local", "runner", "wheel"))),
      field("Origin", choice("origin", ORIGINS)),
      query.has("parent") && field("Started by job", text("parent")),
      field("Steps and check tries", choice("steps", stepChoices)),
    ),
    list,
  ];
}
