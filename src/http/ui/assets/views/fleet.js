import { Problem, get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import {
  barChart,
  filterOf,
  grainText,
  keysLink,
  listOf,
  minionBadge,
  noMinions,
  statusChart,
  undecidedNotice,
} from "../lib/fleet.js";
import { clip, counted, number, target } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import {
  empty,
  failure,
  field,
  filters,
  heading,
  input,
  jobLink,
  linkButton,
  muted,
  section,
  slot,
  table,
  time,
} from "../lib/parts.js";
import { search } from "../lib/router.js";
import { poll } from "../lib/stream.js";

/** @typedef {import("../lib/fleet.js").Summary} Summary */
/** @typedef {Record<string, string>} Filter */

const DEFAULT_GRAIN = "osfinger";
const GROUPS = "12";
const STATES = "10";

/** @param {import("../lib/dom.js").Child} text */
const note = (text) => h("p", { class: "card note muted" }, text);

/**
 * @param {Summary} summary
 * @param {string} grain
 * @param {Filter} filter
 */
function grainChart({ groups, total_groups }, grain, filter) {
  const bars = groups.map(({ value, count }) =>
    value === null
      ? { label: "Not known", count, tone: "off" }
      : {
          label: grainText(value) || '""',
          count,
          href: grainText(value) && listOf({ ...filter, grain, value: grainText(value), grains: grain }),
        },
  );
  const rest = total_groups > groups.length && muted(`The largest of ${counted(total_groups, "group")}.`);
  return [barChart(bars, groups[0]?.count ?? 0), rest];
}

/**
 * @param {(import("../lib/api.js").StateFault & { count: number })[]} states
 * @param {Filter} filter
 */
function stateTable(states, filter) {
  const rows = states.map(({ id, sls, status, count }) => [
    h("a", { class: "mono", href: listOf({ ...filter, state: id, sls }) }, clip(id, 60)),
    h("code", {}, clip(sls, 40)),
    minionBadge(status),
    number(count),
  ]);
  const none = "No state fails or drifts in the highstates that you may see.";
  return rows.length ? table(["State", "SLS", "Status", "Minions"], rows) : note(none);
}

/** @param {import("../lib/api.js").JobSummary[]} jobs */
function failedJobs(jobs) {
  const rows = jobs.map((job) => [
    jobLink(job.jid, job.fun.toString()),
    job.tgt ? h("code", {}, clip(target(job), 24)) : muted(job.client),
    `${number(job.counts.total - job.counts.succeeded)} of ${number(job.counts.total)}`,
    time(job.started_at),
  ]);
  return rows.length ? table(["Function", "Target", "Failed", "Started"], rows) : note("No job has failed.");
}

/** @param {import("../lib/router.js").Visit} visit */
export async function fleetView({ query, signal }) {
  const filter = filterOf(query);
  /** @type {string | null} */
  let grain = query.get("by") ?? DEFAULT_GRAIN;
  const [message, content, total] = [slot(), slot(), h("span")];
  let drawn = "";

  /** @returns {Promise<Summary>} */
  const count = () =>
    get(`/v1/fleet${search({ ...filter, by: grain, limit: GROUPS })}`, signal).catch((error) => {
      if (!(grain && error instanceof Problem && error.status === 403)) throw error;
      grain = null;
      return count();
    });

  const refresh = async () => {
    const [summary, states, jobs] = await Promise.all([
      count(),
      get(`/v1/fleet/states${search({ ...filter, limit: STATES })}`, signal),
      // The fleet is in memory, and shows while the job store is down.
      get(`/v1/jobs${search({ status: "failed", master: filter.master, limit: "5" })}`, signal).catch((error) => error),
    ]);
    fill(message);
    const latest = writeJson([summary, states, jobs.items ?? null]);
    if (latest === drawn) return;
    drawn = latest;
    fill(total, counted(summary.total, "minion"));
    const panels = [
      section("Presence", statusChart(summary, "presence", filter)),
      section("Health", statusChart(summary, "health", filter)),
      grain
        ? section(`By ${grain}`, ...grainChart(summary, grain, filter))
        : section("By a grain", note("This takes the right to run grains.items.")),
      section("States that fail most", stateTable(states.items, filter)),
      section("Recent failed jobs", jobs.items ? failedJobs(jobs.items) : failure(jobs)),
    ];
    const none = query.size ? empty("No minion matches", "Try a wider filter.") : empty(...noMinions, keysLink());
    fill(
      content,
      undecidedNotice(summary.undecided, filter),
      summary.total ? h("div", { class: "panels" }, panels) : none,
    );
  };
  await refresh();
  poll(signal, () => refresh().catch((error) => fill(message, failure(error))));

  const text = (/** @type {string} */ name, /** @type {string} */ placeholder) =>
    input(name, { value: query.get(name), placeholder });
  return [
    heading("Fleet", { subtitle: total, actions: linkButton("List them", listOf(filter)) }),
    filters(
      field("Target", text("tgt", "web* and G@os:Debian")),
      h("input", { type: "hidden", name: "tgt_type", value: query.get("tgt_type") ?? "compound" }),
      field("Master", text("master", "Any")),
      field("Count by grain", text("by", DEFAULT_GRAIN)),
    ),
    message,
    content,
  ];
}
