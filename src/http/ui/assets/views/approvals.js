import { argumentsOf } from "../lib/arguments.js";
import { turnList } from "../lib/deploy.js";
import { h } from "../lib/dom.js";
import { clip, number, target } from "../lib/format.js";
import { pagedList } from "../lib/paged.js";
import { empty, heading, jobLink, muted, section, table, time } from "../lib/parts.js";

/** @param {import("../lib/api.js").JobSummary} job */
const requestRow = (job) => [
  h("div", { class: "call" }, jobLink(job.jid, job.fun.toString()), " ", h("code", {}, clip(argumentsOf(job), 60))),
  job.tgt ? h("code", {}, clip(target(job), 32)) : muted(job.client),
  job.tgt && number(job.counts.total),
  job.user,
  job.approvals?.rule ?? muted("your own preview"),
  time(job.started_at),
];

/** @param {import("../lib/api.js").JobSummary} job */
function turnSection(job) {
  const turn = turnList(job);
  return (
    turn && section(`Each minion's turn in job ${job.jid}`, turn, h("p", {}, jobLink(job.jid, "Open this request")))
  );
}

/** @param {import("../lib/router.js").Visit} visit */
export async function approvalsView(visit) {
  const list = await pagedList("/v1/approvals", visit, (/** @type {import("../lib/api.js").JobSummary[]} */ jobs) =>
    jobs.length
      ? [
          table(["Function", "Target", "Minions", "Requester", "Rule", "Asked"], jobs.map(requestRow)),
          ...jobs.map(turnSection),
        ]
      : empty(
          "Nothing waits for you",
          "A call shows here when a rule asks for an approval that you may give, or when your own preview is ready.",
        ),
  );
  return [heading("Approvals", { subtitle: "Open a request to read its call, its minions and its plan." }), list];
}
