import { changeTables, changesOf, incompleteNotice } from "../lib/changes.js";
import { fill, h } from "../lib/dom.js";
import { exactly, listText, listOf, minionBadge } from "../lib/fleet.js";
import { byName, clip, hasEntries, number, outline } from "../lib/format.js";
import { liveView } from "../lib/paged.js";
import {
  badge,
  empty,
  facts,
  failure,
  heading,
  jobLink,
  linkButton,
  muted,
  notice,
  row,
  section,
  slot,
  table,
  time,
} from "../lib/parts.js";
import { path, search } from "../lib/router.js";

/** @typedef {import("../lib/api.js").Minion} Minion */

const LATEST_CHANGES = "10";

/** @param {Minion} minion */
function minionFacts(minion) {
  const { presence_since, last_state_run: run } = minion;
  return facts({
    Presence: row(minionBadge(minion.presence), presence_since && muted("since ", time(presence_since))),
    "Last heard": time(minion.last_heard),
    Health: minionBadge(minion.health),
    "Last highstate":
      run &&
      row(
        jobLink(run.jid, run.test ? "test run" : "run"),
        time(run.ended_at),
        muted(`${number(run.failed)} failed, ${number(run.changed)} ${run.test ? "would change" : "changed"}`),
      ),
    "Packages listed": minion.packages_listed_at ? time(minion.packages_listed_at) : muted("not known"),
    Master: minion.master,
    Key: badge(minion.accepted ? "accepted" : "not_accepted"),
  });
}

/** @param {import("../lib/api.js").StateFault} state */
const stateRow = ({ id, sls, status }) => [
  h("a", { class: "mono", href: listOf({ state: id, sls }) }, id),
  h("code", {}, sls),
  minionBadge(status),
];

/** @param {Minion} minion */
function grainTable({ grains, grains_cut }) {
  if (!grains) return empty("No grains", "The master has none cached, or you may not run grains.items here.");
  const rows = Object.entries(grains)
    .sort(([a], [b]) => byName(a, b))
    .map(([name, value]) => [h("code", {}, name), h("pre", {}, clip(listText(value) ?? outline(value), 2000))]);
  return [grains_cut && notice("warn", "The largest grains are too large to keep."), table(["Grain", "Value"], rows)];
}

/**
 * @param {Record<string, string>} filter
 * @param {AbortSignal} signal
 */
function latestChanges(filter, signal) {
  const changeTable = changeTables();
  const draw = (/** @type {import("../lib/changes.js").ChangePage} */ page) => [
    incompleteNotice(page),
    page.items.length ? changeTable(page.items) : muted("It has had no change that you may see."),
    row(h("a", { href: changesOf(filter) }, "All its changes")),
  ];
  // The rest of the page is in memory, and shows while the database is down.
  return liveView(`/v1/changes${search({ ...filter, limit: LATEST_CHANGES })}`, signal, draw).catch(failure);
}

/**
 * @param {Minion} minion
 * @param {HTMLElement} changes
 */
function minionParts(minion, changes) {
  const { error, states = [] } = minion.last_state_run ?? {};
  const rows = Object.entries(minion.last_jobs)
    .sort(([, a], [, b]) => byName(b.ended_at, a.ended_at))
    .map(([fun, job]) => [jobLink(job.jid, fun), badge(job.status), time(job.ended_at)]);

  const none = empty("No jobs", "This minion has had no job that you may see.");
  return [
    minionFacts(minion),
    error && notice("bad", `The last highstate did not run: ${error}`),
    hasEntries(states) && section("States that fail or drift", table(["State", "SLS", "Status"], states.map(stateRow))),
    section("Latest changes", changes),
    section("Last job of each function", rows.length ? table(["Function", "Result", "Ended"], rows) : none),
    section("Grains", grainTable(minion)),
  ];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function minionView({ id, query, signal }) {
  let master = "";
  const changes = slot();
  const parts = await liveView(
    path`/v1/minions/${id}` + search({ master: query.get("master") }),
    signal,
    (/** @type {Minion} */ minion) => {
      master = minion.master;
      return minionParts(minion, changes);
    },
  );
  // Without a master in the URL, the id is that of one minion, which may have several masters.
  const filter = { minion: exactly(id), master: query.get("master") ?? "" };
  latestChanges(filter, signal).then((latest) => fill(changes, latest));
  const actions = [
    linkButton("All its jobs", `/ui/jobs${search({ minion: id })}`),
    linkButton("Run on it", `/ui/run${search({ tgt: id, tgt_type: "list", master })}`, "primary"),
  ];
  return [heading(id, { actions }), parts];
}
