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
import { pagedList } from "../lib/paged.js";
import { mayCall } from "../lib/rights.js";

const ORIGINS = { "": "Any", api: "API", master: "Master", minion: 'Minion ("req")' };

/** @param {import("../lib/api.js").JobSummary} job */
const jobRow = (job) => [
  h(
    "div",
    { class: "call" },
    jobLink(job.jid, job.fun.toString()),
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
      if (jobs.length)
        return table(
          ["Function", "Status", "Target", "Master", "Succeeded", "User", "Started", "Took"],
          jobs.map(jobRow),
        );
      if (next) return empty("None among the newest jobs", "The next page searches further back.");
      if (query.size)
        return empty(
          "No job matches",
          "A function and a minion take a glob, such as state.* or web*. A user and a master take their whole name.",
        );
      return empty("No jobs yet", "Jobs show here whether the API, the master or a minion began them.", run());
    },
  );
  const text = (/** @type {string} */ name) => input(name, { value: query.get(name), placeholder: "Any" });
  const choice = (/** @type {string} */ name, /** @type {Record<string, string>} */ options) =>
    select(name, options, query.get(name));
  return [
    heading("Jobs", { actions: run() }),
    filters(
      field("Function", text("fun")),
      field("Minion", text("minion")),
      field("Its result", choice("result", anyOf("failed", "no_response", "succeeded", "cancelled", "pending"))),
      field("User", text("user")),
      field("Master", text("master")),
      field("Status", choice("status", anyOf("running", "succeeded", "failed", "cancelled"))),
      field("Client", choice("client", anyOf("local", "runner", "wheel"))),
      field("Origin", choice("origin", ORIGINS)),
    ),
    list,
  ];
}
