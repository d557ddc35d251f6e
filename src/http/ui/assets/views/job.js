import { JobStarter, get, request, send, session } from "../lib/api.js";
import { argumentsOf } from "../lib/arguments.js";
import { turnList } from "../lib/deploy.js";
import { fill, h } from "../lib/dom.js";
import { clip, counted, hasEntries, outline, splitOptions, target, took } from "../lib/format.js";
import { isCollection } from "../lib/json.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  connectionNotice,
  facts,
  failure,
  heading,
  jobBadge,
  jobLink,
  linkButton,
  muted,
  notice,
  row,
  section,
  slot,
} from "../lib/parts.js";
import { resultPages, returnedResult } from "../lib/result-pages.js";
import { Results } from "../lib/results.js";
import { isAdmin, mayCall } from "../lib/rights.js";
import { rolloutParts } from "../lib/rollout.js";
import { navigate, path, reload, search } from "../lib/router.js";
import { GAP, follow, poll } from "../lib/stream.js";

/** @typedef {import("../lib/api.js").JobSummary & Partial<import("../lib/api.js").Job>} Job */

/** A job on more minions is polled, since its stream would bring every return to the browser. */
const MAX_STREAMED = 200;

/** @type {Job | undefined} */
let justStarted;
/** @typedef {{ purged: string[], stacks: string[] }} Purge */
/** @type {Purge | undefined} What a purge has just removed. */
let justPurged;

/**
 * Goes to a job that has just been started. Of a wheel call the reply is shown, since it may hold a secret that is not stored.
 * @param {Job} job
 */
export function openJob(job) {
  justStarted = job;
  navigate(path`/ui/jobs/${job.jid}`);
}

/**
 * The result in a return's event. In a job with several functions, each has its own `retcode` and `success`.
 * @param {Record<string, any>} data
 * @returns {import("../lib/api.js").Result}
 */
function resultOf(data) {
  const each = (/** @type {unknown} */ value) => (value instanceof Object ? Object.values(value) : [value]);
  const retcode = each(data.retcode).find(Boolean) ?? Number(each(data.success).includes(false));
  return { status: retcode || data._failure ? "failed" : "succeeded", return: data.return, retcode };
}

/** @param {NonNullable<Job["masters"]>} masters */
const partsOf = (masters) =>
  Object.entries(masters).map(([name, { status, reason, jid }]) =>
    row(name, badge(status), jid && jobLink(jid), reason && muted(reason)),
  );

/** @param {string[] | undefined} jids */
const jobLinks = (jids) =>
  hasEntries(jids) &&
  h(
    "div",
    { class: "names" },
    jids?.map((jid) => jobLink(jid)),
  );

/**
 * Without those that the list of each minion's turn has.
 * @param {Job} job
 */
function optionsLine(job) {
  const { others } = splitOptions(job);
  delete others.check;
  return hasEntries(others) && h("code", {}, argumentsOf({ arg: [], kwarg: others }));
}

/** @param {Job} job */
const jobFacts = (job) =>
  facts({
    Target: job.tgt ? [h("code", {}, clip(target(job), 120)), " ", muted(job.tgt_type)] : `master (${job.client})`,
    Master: job.masters ? partsOf(job.masters) : job.master,
    Through: job.ssh && "salt-ssh",
    User: job.user,
    Action: job.action && h("a", { class: "mono", href: path`/ui/actions/${job.action}` }, job.action),
    Origin: job.origin,
    Started: new Date(job.started_at).toLocaleString(),
    Took: took(job),
    Jid: h("code", {}, job.jid),
    Options: optionsLine(job),
    "Under the rules":
      job.rules &&
      h(
        "div",
        { class: "names" },
        job.rules.map((name) => h("a", { class: "mono", href: "/ui/rules" }, name)),
      ),
    "Started by": job.parent && [jobLink(job.parent), job.purpose && muted(` as its ${job.purpose} job`)],
    "A retry of": job.retry_of && jobLink(job.retry_of),
    "A rollback of": job.rollback_of && jobLink(job.rollback_of),
    Retries: jobLinks(job.retries),
    Rollbacks: jobLinks(job.rollbacks),
    "Jobs it started": jobLinks(job.children),
    "Steps and check tries":
      (job.before ?? job.after ?? job.check) &&
      h("a", { href: `/ui/jobs${search({ parent: job.jid })}` }, "List their jobs"),
    Metadata: hasEntries(job.metadata) && h("pre", {}, clip(outline(job.metadata), 1000)),
  });

/** @param {Purge} purge */
const purgedParts = ({ purged: jids, stacks }) => [
  heading("Purged", { actions: linkButton("All jobs", "/ui/jobs") }),
  notice(
    "good",
    `${counted(jids.length, "job")} ${jids.length === 1 ? "is" : "are"} gone for good: `,
    h("code", {}, jids.join(", ")),
  ),
  stacks.length > 0 &&
    notice("warn", "These stacks no longer have what it returned: ", h("code", {}, stacks.join(", "))),
];

/** @param {import("../lib/router.js").Visit} visit */
export async function jobView({ id, query, signal }) {
  const lastPurge = justPurged;
  justPurged = undefined;
  if (lastPurge?.purged.includes(id)) return purgedParts(lastPurge);

  const url = path`/v1/jobs/${id}`;
  /** @type {Job} */
  let job = justStarted?.jid === id ? justStarted : await get(`${url}?results=false`, signal);
  justStarted = undefined;

  const [message, connection, summary] = [slot(), slot(), slot()];
  const status = h("span", { role: "status" });
  const actions = row();
  const showFailure = (/** @type {unknown} */ error) => fill(message, failure(error));
  const results = new Results(
    job.client === "local" || Boolean(job.masters),
    () => {
      if (results.counts) readResults().catch(showFailure);
    },
    query,
  );

  const cancel = attempt(message, async () => {
    if (
      await confirmed(
        "Cancel this job?",
        "It is stopped wherever it still runs. What it has done stays done.",
        "Cancel the job",
      )
    ) {
      await (await send("POST", `${url}/cancel`)).body?.cancel();
      await refresh();
    }
  });

  const purge = attempt(message, async () => {
    const consequence =
      "Its arguments, returns, events and changes go for good, and so do the jobs that it started or that looked it up. A stack loses what it took from them. The audit trail keeps who called which function. Nothing is undone on the minions.";
    if (!(await confirmed("Purge this job?", consequence, "Purge for good"))) return;
    const done = await request("DELETE", url);
    if (signal.aborted) return;
    justPurged = done;
    reload();
  });

  const rollout = job.rollout ? rolloutParts(url, () => refresh(), signal) : null;
  const steer = (/** @type {string} */ verb) =>
    attempt(message, async () => {
      await (await send("POST", `${url}/${verb}`)).body?.cancel();
      await refresh();
    });
  const takeOver = attempt(message, async () => {
    const consequence = "Its further waves go by your rights. Do this when its requester is gone.";
    if (!(await confirmed("Take this rollout over?", consequence, "Take it over", "primary"))) return;
    await (await send("POST", `${url}/take-over`)).body?.cancel();
    await refresh();
  });
  const starter = new JobStarter();
  const retry = attempt(message, async () => {
    const minions = counted(job.counts.total - job.counts.succeeded, "minion");
    const warning = "A new job runs the same call, in your name. A minion that did not answer may have run it already.";
    if (await confirmed("Retry where it did not succeed?", warning, `Retry on ${minions}`, "primary")) {
      openJob(await starter.start(`${url}/retry`));
    }
  });

  const rollbackStarter = new JobStarter();
  const rollBack = attempt(message, async () => {
    const consequence = `A new job runs ${job.rollback?.fun}, in your name, on each minion that was sent this job and is not rolled back yet. It goes latest first, with the same steps and check.`;
    if (await confirmed("Roll this job back?", consequence, "Roll it back")) {
      openJob(await rollbackStarter.start(`${url}/rollback`));
    }
  });

  /** @param {[string, import("../lib/api.js").Result][]} read */
  function take(read) {
    for (const [minion, result] of read) {
      if (result.status !== "pending") results.set(minion, result);
      else if (!job.ended_at) results.setIfPending(minion, result);
    }
  }

  /** Reads for one turn. */
  async function readResults(pages = resultPages(url, results.filter, job.counts, signal), isFirst = true) {
    const { value, done } = await pages.next();
    if (job.counts.total > MAX_STREAMED && isFirst) results.dropPending();
    take(value.map((result) => [result.minion, result]));
    const isPartial = results.size < job.counts.total || (job.counts.total > MAX_STREAMED && !job.ended_at);
    results.counts = isPartial ? job.counts : null;
    results.readMore = done ? null : attempt(message, () => readResults(pages, false));
    results.draw();
  }

  /** @param {Job} latest */
  async function draw(latest) {
    // Answers may overtake each other, and a job that has ended never runs again.
    if (job.ended_at && !latest.ended_at) return;
    if (latest.ended_at && !job.ended_at) results.dropPending();
    job = latest;
    if (job.client === "wheel" && job.results) {
      take(Object.entries(job.results));
      results.draw();
    } else await readResults();
    await rollout?.draw(job);
    fill(status, jobBadge(job));
    fill(summary, job.reason && notice("warn", job.reason), jobFacts(job));
    const again = linkButton("Run again", `/ui/run${search({ from: id })}`);
    const mayRetry =
      job.ended_at && job.status !== "succeeded" && job.client === "local" && job.origin === "api" && !job.ssh;
    fill(
      actions,
      (job.phase === "active" || job.phase === "scheduled") && button("Pause", steer("pause")),
      job.phase === "paused" && button("Resume", steer("resume"), "primary"),
      !job.ended_at && button("Cancel", cancel, "danger"),
      job.rollout && !job.ended_at && isAdmin() && job.user !== session()?.user && button("Take over", takeOver),
      mayRetry && mayCall() && button("Retry the failed", retry),
      job.ended_at && job.rollback && mayCall() && button("Roll back", rollBack, "danger"),
      job.ended_at &&
        isAdmin() &&
        !job.ssh &&
        !job.action &&
        linkButton("Save as an action", `/ui/new-action${search({ from: id })}`),
      job.action ? linkButton("Run again", path`/ui/actions/${job.action}`) : mayCall() && again,
      job.ended_at && isAdmin() && button("Purge", purge, "danger"),
    );
  }

  const refresh = async () => draw(await get(`${url}?results=false`, signal));

  /**
   * A map or a list may be a state run, which the gateway reads. If that fails, the job's end brings the result.
   * @param {string} minion
   * @param {Record<string, any>} data Of the return's event.
   */
  async function takeReturn(minion, data) {
    if (!results.isPending(minion)) return;
    const result = isCollection(data.return) ? await returnedResult(url, minion, signal) : resultOf(data);
    if (result) results.setIfPending(minion, result);
    results.drawSoon();
  }

  /** @param {import("../lib/stream.js").BusEvent} event */
  function onEvent({ tag, data }) {
    const returnOf = `salt/job/${id}/ret/`;
    // On several masters, only the job tells under which name a return stands.
    if (tag.startsWith(returnOf) && "return" in data && !job.masters) {
      takeReturn(tag.slice(returnOf.length), data).catch(() => {});
    } else if (tag.startsWith(`salt/job/${id}/prog/${data?.id}/`) && !job.masters) {
      const progress = { done: Number(tag.split("/").pop()) + 1, total: Number(data.data?.len) };
      if (results.has(data.id)) results.setIfPending(data.id, { status: "pending", progress });
      results.drawSoon();
    } else if (tag === GAP) {
      fill(message, notice("warn", `The stream had a gap (${data.reason}), so the results were read anew.`));
      refresh().catch(showFailure);
    }
  }

  await draw(job);
  // Only the job tells what a rollout has made of a return.
  if (!job.ended_at && (job.counts.total > MAX_STREAMED || rollout)) {
    poll(
      signal,
      () => job.ended_at ?? refresh().catch(showFailure),
      job.counts.total > MAX_STREAMED ? undefined : 1000,
    );
  } else if (!job.ended_at) {
    // A runner's stream does not have the events of the jobs that it starts.
    if (job.client === "runner" || job.masters) poll(signal, () => job.ended_at ?? refresh().catch(() => {}));
    const isOver = () => refresh().then(() => Boolean(job.ended_at));
    follow(`${url}/events`, { signal, onEvent, onConnection: connectionNotice(connection), isOver }).catch(showFailure);
  }
  // A job that has ended still changes: by a late return, a retry, a rollback, or an admin who frees a minion.
  const newsOf = (/** @type {Job} */ own) => [own.counts.no_response, own.retries, own.rollbacks, own.reason].join();
  const readAgain = async () => {
    /** @type {Job} */
    const latest = await get(`${url}?results=false`, signal);
    if (newsOf(latest) !== newsOf(job)) await draw(latest);
    else if (results.hasOpenMarks && job.counts.total <= MAX_STREAMED) await readResults();
  };
  poll(signal, () => job.ended_at && (job.counts.no_response > 0 || rollout) && readAgain().catch(() => {}));
  const turn = turnList(job);
  const given = argumentsOf(job);
  const subtitle = given && h("code", { class: "arguments" }, given);
  return [
    heading(job.fun.toString(), { status, subtitle, actions }),
    message,
    connection,
    summary,
    turn && section("Each minion's turn", turn),
    rollout?.elements,
    results.element,
  ];
}
