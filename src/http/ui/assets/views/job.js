import { get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { argumentsOf, clip, hasEntries, outline, target, took } from "../lib/format.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  connectionNotice,
  facts,
  failure,
  heading,
  linkButton,
  muted,
  notice,
  row,
  slot,
} from "../lib/parts.js";
import { Results } from "../lib/results.js";
import { navigate, path, search } from "../lib/router.js";
import { GAP, follow } from "../lib/stream.js";

/** @typedef {import("../lib/api.js").Job} Job */

/** @type {Job | undefined} */
let handedOver;

/**
 * Goes to a job that has just been started. Its caller's copy may hold a secret that the stored one lacks.
 * @param {Job} job
 */
export function openJob(job) {
  handedOver = job;
  navigate(path`/ui/jobs/${job.jid}`);
}

/**
 * The result in a return's event. Of several functions, each has its own `retcode` and `success`.
 * @param {Record<string, any>} data
 * @returns {import("../lib/api.js").Result}
 */
function resultOf(data) {
  const each = (/** @type {unknown} */ value) => (value instanceof Object ? Object.values(value) : [value]);
  const retcode = each(data.retcode).find(Boolean) ?? Number(each(data.success).includes(false));
  return { status: retcode ? "failed" : "succeeded", return: data.return, retcode };
}

/** @param {Job} job */
const jobFacts = (job) =>
  facts({
    Target: job.tgt ? [h("code", {}, clip(target(job), 120)), " ", muted(job.tgt_type)] : `master (${job.client})`,
    User: job.user,
    Origin: job.origin,
    Started: new Date(job.started_at).toLocaleString(),
    Took: took(job),
    Jid: h("code", {}, job.jid),
    Metadata: hasEntries(job.metadata) && h("pre", {}, clip(outline(job.metadata), 1000)),
  });

/** @param {import("../lib/router.js").Visit} visit */
export async function jobView({ id, signal }) {
  const url = path`/v1/jobs/${id}`;
  /** @type {Job} */
  let job = handedOver?.jid === id ? handedOver : await get(url, signal);
  handedOver = undefined;

  const [message, connection, summary] = [slot(), slot(), slot()];
  const status = h("span", { role: "status" });
  const actions = row();
  const results = new Results(job.client === "local");

  const cancel = attempt(message, async () => {
    if (
      await confirmed(
        "Cancel this job?",
        "It is stopped wherever it still runs. What it has done stays done.",
        "Cancel the job",
      )
    ) {
      draw(await request("POST", `${url}/cancel`));
    }
  });

  /** @param {Job} latest */
  function draw(latest) {
    // Answers may overtake each other, and a job that has ended never runs again.
    if (job.ended_at && !latest.ended_at) return;
    job = latest;
    for (const [minion, result] of Object.entries(job.results)) {
      if (result.status === "pending") results.offer(minion, result);
      else results.set(minion, result);
    }
    results.draw();
    fill(status, badge(job.status));
    fill(summary, jobFacts(job));
    const again = linkButton("Run again", `/ui/run${search({ from: id })}`);
    fill(actions, !job.ended_at && button("Cancel", cancel, "danger"), again);
  }

  const refresh = async () => draw(await get(url, signal));
  const showFailure = (/** @type {unknown} */ error) => fill(message, failure(error));

  /** @param {import("../lib/stream.js").BusEvent} event */
  function onEvent({ tag, data }) {
    const returnOf = `salt/job/${id}/ret/`;
    if (tag.startsWith(returnOf) && "return" in data) {
      results.offer(tag.slice(returnOf.length), resultOf(data));
      results.drawSoon();
    } else if (tag === GAP) {
      fill(message, notice("warn", `The stream had a gap (${data.reason}), so the results were read anew.`));
      refresh().catch(showFailure);
    }
  }

  draw(job);
  if (!job.ended_at) {
    const isOver = () => refresh().then(() => Boolean(job.ended_at));
    follow(`${url}/events`, { signal, onEvent, onConnection: connectionNotice(connection), isOver }).catch(showFailure);
  }
  const given = argumentsOf(job);
  const below = given && h("code", { class: "arguments" }, given);
  return [
    heading(job.fun.toString(), { beside: status, below, actions }),
    message,
    connection,
    summary,
    results.element,
  ];
}
